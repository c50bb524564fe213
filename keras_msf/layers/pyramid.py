"""MSFNet's multiple pyramid module."""

from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_msf.layers.base import Layer, Shape, Tensor, register
from keras_msf.layers.convolution import ConvBlock
from keras_msf.layers.fusion import channel_means


@register
class ASPP(Layer):
    """Atrous spatial pyramid pooling: a 1x1 convolution and dilated 3x3 convolutions, concatenated.

    As in the MSFNet paper, the global average is added to the 1x1 branch.

    Args:
        filters: Each branch's channels.
        rates: The dilation rates.
        **kwargs: The arguments of any Keras layer.

    Returns:
        [B, H, W, (1 + len(rates)) * filters].

    Example:
        >>> x = np.ones((1, 8, 12, 16), "float32")
        >>> layer = msf.layers.ASPP(8, rates=(1, 2))
        >>> tuple(layer(x).shape)
        (1, 8, 12, 24)
    """

    def __init__(self, filters: int, rates: Sequence[int] = (6, 12, 18), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filters = filters
        self.rates = tuple(rates)

    def build(self, input_shape: Shape) -> None:
        dtype = self.dtype_policy
        self.pointwise = ConvBlock(self.filters, 1, dtype=dtype)
        # No batch norm: at batch size 1, a single value has no variance.
        self.pooled = ConvBlock(self.filters, 1, use_norm=False, dtype=dtype)
        self.dilated = [ConvBlock(self.filters, dilation_rate=rate, dtype=dtype) for rate in self.rates]
        for block in (self.pointwise, self.pooled, *self.dilated):
            block.build(input_shape)

    def call(self, x: Tensor, training: bool | None = None) -> Tensor:
        merged = self.pointwise(x, training=training) + self.pooled(channel_means(x))
        return ops.concatenate([merged, *(block(x, training=training) for block in self.dilated)], axis=-1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:3], (1 + len(self.rates)) * self.filters)


@register
class MPM(Layer):
    """MSFNet's multiple pyramid module.

    It splits the channels into parts, runs an `ASPP` on each, and projects their outputs and the input together.

    Args:
        filters: Output channels.
        parts: The number of parts, which differ by one channel at most. One part is a plain ASPP head.
        rates: The dilation rates.
        **kwargs: The arguments of any Keras layer.

    Returns:
        [B, H, W, filters].

    Example:
        >>> x = np.ones((1, 8, 12, 16), "float32")
        >>> layer = msf.layers.MPM(32, parts=2, rates=(1, 2))
        >>> tuple(layer(x).shape)
        (1, 8, 12, 32)
    """

    def __init__(self, filters: int = 512, parts: int = 6, rates: Sequence[int] = (6, 12, 18), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filters = filters
        self.parts = parts
        self.rates = tuple(rates)

    def build(self, input_shape: Shape) -> None:
        channels = input_shape[-1]
        if not 1 <= self.parts <= channels:
            raise ValueError(f"parts must be from 1 to the {channels} input channels; got {self.parts}.")
        self._edges = tuple(channels * part // self.parts for part in range(self.parts + 1))
        # Multiples of 8 fill the vector registers.
        branch_width = 8 * max(1, round(self.filters / self.parts / 16))
        self.pyramids = [ASPP(branch_width, self.rates, dtype=self.dtype_policy) for _ in range(self.parts)]
        for pyramid, start, end in zip(self.pyramids, self._edges, self._edges[1:], strict=False):
            pyramid.build((*input_shape[:3], end - start))
        self.project = ConvBlock(self.filters, 1, dtype=self.dtype_policy)
        self.project.build((*input_shape[:3], channels + self.parts * (1 + len(self.rates)) * branch_width))

    def call(self, x: Tensor, training: bool | None = None) -> Tensor:
        joined = x
        for pyramid, start, end in zip(self.pyramids, self._edges, self._edges[1:], strict=False):
            # In pairs, because XNNPACK concatenates at most five maps at once.
            joined = ops.concatenate([joined, pyramid(x[:, :, :, start:end], training=training)], axis=-1)
        return self.project(joined, training=training)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:3], self.filters)
