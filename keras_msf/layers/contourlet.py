"""The nonsubsampled contourlet transform, its inverse, and MSFNet's pooling built on it."""

from typing import Any

import numpy as np
from keras import ops
from scipy.signal import convolve2d

from keras_msf.layers.base import Layer, Shape, Tensor, register
from keras_msf.layers.contourlet_filters import FAN, PYRAMID, Kernel, directional_filters, stack_centred
from keras_msf.layers.convolution import ConvBlock
from keras_msf.layers.initializers import LeadingIdentity
from keras_msf.layers.resampling import halved_shape


def _per_channel(kernel: Kernel, x: Tensor) -> Tensor:
    return ops.convert_to_tensor(np.tile(kernel[:, :, None, None], (1, 1, x.shape[-1], 1)), x.dtype)


def _zero_pad(x: Tensor, radius: int) -> Tensor:
    return ops.pad(x, [[0, 0], [radius, radius], [radius, radius], [0, 0]])


def filter_channels(x: Tensor, kernel: Kernel, periodic: bool, dilation: int = 1) -> Tensor:
    """Convolve each channel, keeping its size. Borders wrap around, or mirror with the edge repeated."""
    radius = dilation * (len(kernel) // 2)
    for axis in (1, 2):
        # Indices, unlike padding, also work where the radius exceeds the map.
        length = ops.shape(x)[axis]
        indices = ops.mod(ops.arange(-radius, length + radius), length if periodic else 2 * length)
        x = ops.take(x, ops.minimum(indices, 2 * length - 1 - indices), axis=axis)
    return ops.depthwise_conv(x, _per_channel(kernel[::-1, ::-1], x), dilation_rate=dilation)


class ContourletTransform(Layer):
    """The arguments that the transform and its inverse share."""

    def __init__(self, levels: int = 1, directions: int = 4, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if levels < 1:
            raise ValueError(f"levels must be at least 1; got {levels}.")
        directional_filters(FAN.analysis, directions)
        self.levels = levels
        self.directions = directions

    @property
    def bands(self) -> int:
        return 1 + self.levels * self.directions


@register
class NSCT(ContourletTransform):
    """The nonsubsampled contourlet transform of each channel of [B, H, W, C].

    Args:
        levels: The number of pyramid levels.
        directions: Directional bands at each level: 1 (the pyramid alone), 2 or 4.
        **kwargs: The arguments of any Keras layer.

    Returns:
        [B, H, W, (1 + levels * directions) * C]: the low-pass band, then each level's directions, finest level first.

    Example:
        >>> x = np.ones((1, 8, 12, 16), "float32")
        >>> layer = msf.layers.NSCT(levels=1, directions=4)
        >>> tuple(layer(x).shape)
        (1, 8, 12, 80)
    """

    def call(self, x: Tensor) -> Tensor:
        low_pass, high_pass = PYRAMID.analysis
        wedges = directional_filters(FAN.analysis, self.directions)
        bands = []
        for level in range(self.levels):
            detail = filter_channels(x, high_pass, periodic=False, dilation=2**level)
            bands += [filter_channels(detail, wedge, periodic=True) for wedge in wedges]
            x = filter_channels(x, low_pass, periodic=False, dilation=2**level)
        return ops.concatenate([x, *bands], axis=-1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:3], self.bands * input_shape[-1])


@register
class InverseNSCT(ContourletTransform):
    """Reconstructs the input of an `NSCT` that has the same arguments.

    Args:
        levels: The number of pyramid levels.
        directions: Directional bands at each level: 1 (the pyramid alone), 2 or 4.
        **kwargs: The arguments of any Keras layer.

    Returns:
        [B, H, W, C].

    Example:
        >>> x = np.ones((1, 8, 12, 80), "float32")
        >>> layer = msf.layers.InverseNSCT(levels=1, directions=4)
        >>> tuple(layer(x).shape)
        (1, 8, 12, 16)
    """

    def build(self, input_shape: Shape) -> None:
        if input_shape[-1] % self.bands:
            raise ValueError(f"Channels must divide into {self.bands} bands; got {input_shape[-1]}.")

    def call(self, x: Tensor) -> Tensor:
        low_pass, high_pass = PYRAMID.synthesis
        wedges = directional_filters(FAN.synthesis, self.directions)
        x, *bands = ops.split(x, self.bands, axis=-1)
        for level in reversed(range(self.levels)):
            level_bands = bands[level * self.directions : (level + 1) * self.directions]
            detail = sum(filter_channels(*pair, periodic=True) for pair in zip(level_bands, wedges, strict=True))
            x = filter_channels(x, low_pass, periodic=False, dilation=2**level)
            x = x + filter_channels(detail, high_pass, periodic=False, dilation=2**level)
        return x

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:3], input_shape[-1] // self.bands)


@register
class NSCTPooling(Layer):
    """MSFNet's contourlet pooling: one `NSCT` level at stride 2, then a 1x1 convolution back to C channels.

    It departs from the paper in two ways. Borders are padded with zeros. The directional filters run on a few learnt
    mixtures of the channels, because 19x19 filters on every channel would cost more than a whole ResNet-18.

    Args:
        directions: Directional bands: 1, 2 or 4.
        detail_channels: The number of learnt mixtures.
        include_max: Also feed ResNet's 3x3 max pooling of a non-negative input to the convolution, and start as that,
            so that pretrained layers get the features they expect. Otherwise it starts as the low-pass band.
        **kwargs: The arguments of any Keras layer.

    Returns:
        [B, H/2, W/2, C], with odd sizes rounded up.

    Example:
        >>> x = np.ones((1, 8, 12, 16), "float32")
        >>> layer = msf.layers.NSCTPooling(include_max=True)
        >>> tuple(layer(x).shape)
        (1, 4, 6, 16)
    """

    def __init__(self, directions: int = 4, detail_channels: int = 4, include_max: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.directions = directions
        self.detail_channels = detail_channels
        self.include_max = include_max
        wedges = directional_filters(FAN.analysis, directions)
        composed = stack_centred([convolve2d(PYRAMID.analysis[1], wedge) for wedge in wedges])
        # Block-diagonal and dense: runtimes have no fast depthwise kernel of this size.
        kernel = np.einsum("hwd,io->hwido", composed, np.eye(detail_channels))
        self._detail_kernel = kernel.reshape(*kernel.shape[:3], -1)

    def build(self, input_shape: Shape) -> None:
        channels = input_shape[-1]
        self.mix = ConvBlock(self.detail_channels, 1, activation=None, use_norm=False, dtype=self.dtype_policy)
        self.mix.build(input_shape)
        self.project = ConvBlock(
            channels, 1, use_norm=False, kernel_initializer=LeadingIdentity(), dtype=self.dtype_policy
        )
        bands = (2 if self.include_max else 1) * channels + self.directions * self.detail_channels
        self.project.build(halved_shape(input_shape, bands))

    def call(self, x: Tensor) -> Tensor:
        low_pass = PYRAMID.analysis[0]
        low = ops.depthwise_conv(_zero_pad(x, len(low_pass) // 2), _per_channel(low_pass, x), strides=2)
        mixed = _zero_pad(self.mix(x), len(self._detail_kernel) // 2)
        details = ops.conv(mixed, ops.convert_to_tensor(self._detail_kernel, x.dtype), strides=2)
        maxima = [ops.max_pool(_zero_pad(x, 1), 3, 2)] if self.include_max else []
        return self.project(ops.concatenate([*maxima, low, details], axis=-1))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return halved_shape(input_shape, input_shape[-1])
