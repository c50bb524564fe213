"""Convolution with batch norm, the unit that every network here is made of, and its variants."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_msf.layers.base import Layer, Shape, Tensor, register
from keras_msf.layers.normalisation import NORM_EPSILON, Norm


def build_chain(layers: list[keras.Layer], shape: Shape) -> Shape:
    """Build layers that feed one another, and return the last one's output shape."""
    for layer in layers:
        layer.build(shape)
        shape = layer.compute_output_shape(shape)
    return shape


def call_chain(layers: list[keras.Layer], x: Tensor, training: bool | None) -> Tensor:
    for layer in layers:
        x = layer(x, training=training)
    return x


def _identity_kernel(shape: Shape, dtype: str | None = None) -> Tensor:
    """An identity kernel. A random one would scramble each channel differently."""
    kernel = np.zeros(shape)
    kernel[shape[0] // 2, shape[1] // 2] = 1
    return ops.convert_to_tensor(kernel, dtype)


@register
class ConvBlock(Layer):
    """Convolution, batch norm and activation on [B, H, W, C].

    Padding is equal on both sides, as in PyTorch, so that ported weights see the pixels they were trained on.

    Args:
        filters: Output channels.
        kernel_size: An odd length, or (height, width).
        strides: The stride in both directions.
        dilation_rate: The spacing of the kernel's taps.
        activation: A Keras activation's name, or None.
        separable: Use a depthwise convolution followed by a 1x1 one.
        use_norm: Use batch norm. Without it, the convolution has a bias.
        norm_scale: The initial gain of the batch norm.
        kernel_initializer: A Keras initialiser, or its name.
        **kwargs: The arguments of any Keras layer.

    Returns:
        [B, H/strides, W/strides, filters], rounded up.

    Example:
        >>> x = np.ones((1, 8, 12, 16), "float32")
        >>> layer = msf.layers.ConvBlock(32, strides=2)
        >>> tuple(layer(x).shape)
        (1, 4, 6, 32)
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int | tuple[int, int] = 3,
        strides: int = 1,
        dilation_rate: int = 1,
        activation: str | None = "relu",
        separable: bool = False,
        use_norm: bool = True,
        norm_scale: float = 1.0,
        kernel_initializer: Any = "he_normal",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters = filters
        self.kernel_size = (kernel_size, kernel_size) if isinstance(kernel_size, int) else tuple(kernel_size)
        if any(length % 2 == 0 for length in self.kernel_size):
            raise ValueError(f"kernel_size must be odd, so that it has a centre; got {kernel_size}.")
        self.strides = strides
        self.dilation_rate = dilation_rate
        self.activation = activation
        self.separable = separable
        self.use_norm = use_norm
        self.norm_scale = norm_scale
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.folded = False

    def build(self, input_shape: Shape) -> None:
        window = {
            "kernel_size": self.kernel_size,
            "strides": self.strides,
            "dilation_rate": self.dilation_rate,
            "padding": "same" if self.strides == 1 else "valid",
        }
        if self.separable:
            self.depthwise = keras.layers.DepthwiseConv2D(
                use_bias=False,
                depthwise_initializer=_identity_kernel,
                dtype=self.dtype_policy,
                name="depthwise",
                **window,
            )
            self.depthwise.build(input_shape)
            window = {"kernel_size": 1}
        # A shared initialiser would give every block the same random values.
        initializer = type(self.kernel_initializer).from_config(self.kernel_initializer.get_config())
        self.conv = keras.layers.Conv2D(
            self.filters,
            use_bias=not self.use_norm,
            kernel_initializer=initializer,
            dtype=self.dtype_policy,
            name="conv",
            **window,
        )
        self.conv.build((None, None, None, input_shape[-1]))
        if self.use_norm:
            self.norm = Norm(
                gamma_initializer=keras.initializers.Constant(self.norm_scale),
                dtype=self.dtype_policy,
                name="norm",
            )
            self.norm.build((None, None, None, self.filters))

    def call(self, x: Tensor, training: bool | None = None) -> Tensor:
        if self.strides > 1 and self.kernel_size != (1, 1):
            rows, columns = (length // 2 for length in self.kernel_size)
            x = ops.pad(x, [[0, 0], [rows, rows], [columns, columns], [0, 0]])
        if self.separable:
            x = self.depthwise(x)
        x = self.conv(x)
        if self.folded:
            x = x + ops.cast(self.norm.beta, x.dtype)
        elif self.use_norm and not self.norm.trainable:
            # A frozen norm is a fixed gain and bias, and needs no float32 copy of the map.
            gain, bias = self._gain_and_bias()
            x = x * ops.cast(gain, x.dtype) + ops.cast(bias, x.dtype)
        elif self.use_norm:
            x = self.norm(x, training=training)
        return keras.activations.get(self.activation)(x)

    def _gain_and_bias(self) -> tuple[Tensor, Tensor]:
        gain = self.norm.gamma * ops.rsqrt(self.norm.moving_variance + NORM_EPSILON)
        return gain, self.norm.beta - self.norm.moving_mean * gain

    def fold(self) -> None:
        """Move the batch norm into the kernel and a bias. The block is then for inference only."""
        if not self.use_norm:
            return
        gain, bias = self._gain_and_bias()
        self.conv.kernel.assign(self.conv.kernel * gain)
        # What is left of the norm only adds the bias, so a folded block also saves and reloads.
        zeros = ops.zeros_like(gain)
        self.norm.set_weights([zeros + 1, bias, zeros, zeros + (1 - NORM_EPSILON)])
        self.folded = True

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        size = (length and -(-length // self.strides) for length in input_shape[1:3])
        return (input_shape[0], *size, self.filters)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"kernel_initializer": keras.initializers.serialize(self.kernel_initializer)}


@register
class AsymmetricConv(Layer):
    """RT-SegNet's Nx1 convolution followed by a 1xN one: the receptive field of NxN with 2/N of the weights.

    Args:
        filters: Output channels.
        kernel_size: N, which must be odd.
        **kwargs: The arguments of any Keras layer.

    Returns:
        [B, H, W, filters].

    Example:
        >>> x = np.ones((1, 8, 12, 16), "float32")
        >>> layer = msf.layers.AsymmetricConv(32)
        >>> tuple(layer(x).shape)
        (1, 8, 12, 32)
    """

    def __init__(self, filters: int, kernel_size: int = 5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filters = filters
        self.kernel_size = kernel_size

    def build(self, input_shape: Shape) -> None:
        self.blocks = [
            ConvBlock(self.filters, size, dtype=self.dtype_policy)
            for size in ((self.kernel_size, 1), (1, self.kernel_size))
        ]
        build_chain(self.blocks, input_shape)

    def call(self, x: Tensor, training: bool | None = None) -> Tensor:
        return call_chain(self.blocks, x, training)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:3], self.filters)
