"""A vision transformer's parts (Dosovitskiy et al., 2021), in the form that DINOv2 uses.

Departure: norms have no gain or bias and branches no layer scale. Each of those is linear and next to
a dense layer, so loading folds it into that layer.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import cv2
import keras
import numpy as np
from keras import ops
from PIL import Image

from keras_msf.layers.base import Layer, Shape, Tensor, register
from keras_msf.layers.low_rank import TunableDense

NORM_EPSILON = 1e-6


def standardise(x: Tensor) -> Tensor:
    """Layer norm without its gain and bias. In float32, because a few channels hold values in the hundreds."""
    wide = ops.cast(x, "float32")
    centred = wide - ops.mean(wide, axis=-1, keepdims=True)
    variance = ops.mean(ops.square(centred), axis=-1, keepdims=True)
    return ops.cast(centred * ops.rsqrt(variance + NORM_EPSILON), x.dtype)


def _resize_rows(table: Tensor, rows: int, antialias: bool) -> Tensor:
    """Resize [A, B, C] to [B, rows, C] as PyTorch's bicubic does: like Pillow with antialiasing, else like OpenCV."""
    length, across, channels = table.shape
    identity = np.eye(length, dtype=np.float32)
    if antialias:
        mixing = np.asarray(Image.fromarray(identity).resize((length, rows), Image.Resampling.BICUBIC))
    else:
        mixing = cv2.resize(identity, (length, rows), interpolation=cv2.INTER_CUBIC)
    resized = ops.matmul(ops.convert_to_tensor(mixing, table.dtype), ops.reshape(table, (length, -1)))
    return ops.transpose(ops.reshape(resized, (rows, across, channels)), (1, 0, 2))


def _erf_gelu(x: Tensor) -> Tensor:
    """Not Keras's, which uses erfc: TensorFlow takes three times as long over that, and ONNX lacks it."""
    # The converters to TFLite and ONNX recognise this order of operations.
    return (x * 0.5) * (ops.erf(x * math.sqrt(0.5)) + 1)


def _tanh_gelu(x: Tensor) -> Tensor:
    """The approximation's error is too small for 16 bits to show, and it is much quicker on a CPU."""
    return 0.5 * x * (1 + ops.tanh(x * (0.7978846 + 0.0356774 * ops.square(x))))


def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """All are [B, tokens, heads, head width], and the query is already scaled."""
    if keras.config.backend() != "tensorflow":
        return ops.dot_product_attention(query, key, value, scale=1.0)
    # TensorFlow has no fused kernel to gain, and these operations convert to what XNNPACK runs.
    query, key, value = (ops.transpose(part, (0, 2, 1, 3)) for part in (query, key, value))
    attention = ops.softmax(ops.matmul(query, ops.transpose(key, (0, 1, 3, 2))))
    return ops.transpose(ops.matmul(attention, value), (0, 2, 1, 3))


@register
class PatchEmbedding(Layer):
    """Turns images [B, H, W, C] of a fixed size into a vision transformer's tokens.

    Args:
        width: Each token's channels.
        patch_size: A patch's side in pixels, which must divide H and W.
        grid: The side of the stored grid of position embeddings, which is resized to fit any image.
        registers: The number of register tokens.
        antialias: Antialias that resizing, as DINOv2 with registers does.
        **kwargs: The arguments of any Keras layer.

    Returns:
        [B, 1 + registers + patches, width]: the class token, any register tokens, then the patches row by row.

    Example:
        >>> x = np.ones((1, 28, 42, 3), "float32")
        >>> layer = msf.layers.PatchEmbedding(32, patch_size=14)
        >>> tuple(layer(x).shape)
        (1, 7, 32)
    """

    def __init__(
        self,
        width: int,
        patch_size: int = 14,
        grid: int = 37,
        registers: int = 0,
        antialias: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.width = width
        self.patch_size = patch_size
        self.grid = grid
        self.registers = registers
        self.antialias = antialias

    def build(self, input_shape: Shape) -> None:
        side = self.patch_size
        if any(length is None or length % side for length in input_shape[1:3]):
            raise ValueError(f"The height and width must be fixed multiples of {side}; got {input_shape[1:3]}.")
        self.kernel = self.add_weight((side * side * input_shape[-1], self.width), "glorot_uniform", name="kernel")
        self.positions = self.add_weight((self.grid, self.grid, self.width), "random_normal", name="positions")
        self.class_token = self.add_weight((1 + self.registers, self.width), "random_normal", name="class_token")

    def call(self, images: Tensor) -> Tensor:
        side, (_, height, width, channels) = self.patch_size, images.shape
        rows, columns = height // side, width // side
        strips = ops.reshape(images, (-1, side, columns, side * channels))
        patches = ops.reshape(ops.transpose(strips, (0, 2, 1, 3)), (-1, side * side * channels))
        tokens = ops.reshape(ops.matmul(patches, self.kernel), (-1, rows * columns, self.width))
        positions = _resize_rows(ops.convert_to_tensor(self.positions), rows, self.antialias)
        positions = _resize_rows(positions, columns, self.antialias)
        offsets = ops.concatenate([self.class_token, ops.reshape(positions, (-1, self.width))])
        return ops.pad(tokens, [[0, 0], [1 + self.registers, 0], [0, 0]]) + offsets

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], 1 + self.registers + input_shape[1] * input_shape[2] // self.patch_size**2, self.width)


@register
class TransformerBlock(Layer):
    """Self-attention and then a GELU MLP of four times the width, each after a norm, on [B, tokens, width].

    Args:
        heads: The number of attention heads, which must divide the width.
        **kwargs: The arguments of any Keras layer.

    Returns:
        Tokens of the same shape.

    Example:
        >>> x = np.ones((1, 7, 32), "float32")
        >>> layer = msf.layers.TransformerBlock(heads=2)
        >>> tuple(layer(x).shape)
        (1, 7, 32)
    """

    fuse: ClassVar[Callable[..., Callable[[Tensor], Tensor]] | None] = None
    """Compiles an element-wise function into one kernel, for training in 16 bits on a back end that would not."""

    def __init__(self, heads: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads = heads

    def build(self, input_shape: Shape) -> None:
        width = input_shape[-1]
        if width % self.heads:
            raise ValueError(f"The width {width} must divide by the {self.heads} heads.")

        def dense(name: str, inputs: int, units: int) -> keras.Layer:
            layer = TunableDense(units, dtype=self.dtype_policy, name=name)
            layer.build((None, inputs))
            return layer

        # The query's weights include attention's scale, 1 / sqrt(head width).
        self.query, self.key, self.value, self.merge = (
            dense(name, width, width) for name in ("query", "key", "value", "merge")
        )
        self.widen = dense("widen", width, 4 * width)
        self.narrow = dense("narrow", 4 * width, width)

    def call(self, tokens: Tensor, training: bool | None = None) -> Tensor:
        _, count, width = tokens.shape
        norm: Callable[[Tensor], Tensor] = standardise
        gelu: Callable[[Tensor], Tensor] = _tanh_gelu
        if self.compute_dtype == "float32":
            gelu = _erf_gelu
        elif training and (fuse := TransformerBlock.fuse):
            norm, gelu = fuse(norm), fuse(gelu)
        x = ops.reshape(tokens, (-1, width))
        normalised, by_head = norm(x), (-1, count, self.heads, width // self.heads)
        attended = _attend(*(ops.reshape(part(normalised), by_head) for part in (self.query, self.key, self.value)))
        x = x + self.merge(ops.reshape(attended, (-1, width)))
        x = x + self.narrow(gelu(self.widen(norm(x))))
        return ops.reshape(x, (-1, count, width))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@register
class TokenDropout(Layer):
    """Zeroes whole cells of a map during training, so that classes are also inferred from their neighbours.

    The other cells are not scaled up, so that they look as they will after training.

    Args:
        rate: The fraction of cells to zero.
        **kwargs: The arguments of any Keras layer.

    Returns:
        A map of the same shape. Outside training, the input.

    Example:
        >>> x = np.ones((1, 8, 12, 16), "float32")
        >>> layer = msf.layers.TokenDropout(0.25)
        >>> tuple(layer(x).shape)
        (1, 8, 12, 16)
    """

    def __init__(self, rate: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rate = rate
        self.seeds = keras.random.SeedGenerator()

    def call(self, x: Tensor, training: bool | None = None) -> Tensor:
        if not (training and self.rate):
            return x
        draws = keras.random.uniform((*ops.shape(x)[:-1], 1), dtype="float32", seed=self.seeds)
        return x * ops.cast(draws >= self.rate, x.dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@register
class TokenGrid(Layer):
    """Turns a transformer's tokens into a map: drops the class and register tokens, and standardises the rest.

    Args:
        rows: Patches down the image.
        columns: Patches across it.
        **kwargs: The arguments of any Keras layer.

    Returns:
        [B, rows, columns, width].

    Example:
        >>> x = np.ones((1, 7, 32), "float32")
        >>> layer = msf.layers.TokenGrid(2, 3)
        >>> tuple(layer(x).shape)
        (1, 2, 3, 32)
    """

    def __init__(self, rows: int, columns: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rows = rows
        self.columns = columns

    def call(self, tokens: Tensor) -> Tensor:
        _, patches = ops.split(tokens, [tokens.shape[1] - self.rows * self.columns], 1)
        return ops.reshape(standardise(patches), (-1, self.rows, self.columns, tokens.shape[-1]))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], self.rows, self.columns, input_shape[-1])
