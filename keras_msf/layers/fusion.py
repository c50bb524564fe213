"""Ways to merge depth features into RGB features: MSFNet's wavelet fusion and its two ablations.

Each takes `[rgb, depth]` of one shape. Departure from the paper: depth is multiplied by a learnt
scale that starts at zero, and gates span 0 to 2 and start at 1. A new layer therefore returns `rgb`
unchanged, and pretrained features survive it.
"""

from typing import Any

import keras
from keras import ops

from keras_msf.layers.base import Layer, Shape, Tensor, register
from keras_msf.layers.resampling import crop_like
from keras_msf.layers.wavelet import haar_bands, haar_synthesis


def channel_means(x: Tensor) -> Tensor:
    return ops.mean(x, axis=(1, 2), keepdims=True)


@register
class AddFusion(Layer):
    """Adds `[rgb, depth]` features of one shape, with a learnt scale on depth that starts at 0.

    Args:
        **kwargs: The arguments of any Keras layer.

    Returns:
        The fused map, of the same shape.

    Example:
        >>> maps = [np.ones(shape, "float32") for shape in [(1, 8, 12, 16), (1, 8, 12, 16)]]
        >>> layer = msf.layers.AddFusion()
        >>> tuple(layer(maps).shape)
        (1, 8, 12, 16)
    """

    def build(self, input_shape: list[Shape]) -> None:
        rgb_shape, depth_shape = input_shape
        if tuple(rgb_shape[1:]) != tuple(depth_shape[1:]):
            raise ValueError(f"RGB and depth features need one shape; got {rgb_shape} and {depth_shape}.")
        self.depth_scale = self.add_weight(shape=(rgb_shape[-1],), initializer="zeros", name="depth_scale")

    def call(self, streams: list[Tensor]) -> Tensor:
        rgb, depth = streams
        return rgb + depth * self.depth_scale

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        return input_shape[0]


class GatedFusion(AddFusion):
    """Squeeze-and-excitation over several maps at once, with a gate for each map and channel."""

    gated_maps: int

    def __init__(self, reduction: int = 16, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.reduction = reduction

    def build(self, input_shape: list[Shape]) -> None:
        super().build(input_shape)
        channels = input_shape[0][-1]
        gates, hidden = self.gated_maps * channels, max(channels // self.reduction, 8)
        self.squeeze = keras.layers.Conv2D(hidden, 1, activation="leaky_relu", dtype=self.dtype_policy)
        self.squeeze.build((None, 1, 1, gates))
        self.excite = keras.layers.Conv2D(
            gates, 1, activation="sigmoid", kernel_initializer="zeros", dtype=self.dtype_policy
        )
        self.excite.build((None, 1, 1, hidden))

    def gate(self, maps: list[Tensor], gain: float = 1.0) -> list[Tensor]:
        means = ops.concatenate([channel_means(x) for x in maps], axis=-1)
        # Without this scaling, the many positive means push the hidden units far below 0 within a few steps.
        hidden = self.squeeze(means * (gain / means.shape[-1] ** 0.5))
        gates = ops.split(self.excite(hidden) * (2 * gain), len(maps), axis=-1)
        return [x * gate for x, gate in zip(maps, gates, strict=True)]


@register
class SEFusion(GatedFusion):
    """Applies squeeze-and-excitation to each of `[rgb, depth]`, then adds them as `AddFusion` does.

    Args:
        reduction: What the gates' hidden layer divides the channels by.
        **kwargs: The arguments of any Keras layer.

    Returns:
        The fused map, of the same shape.

    Example:
        >>> maps = [np.ones(shape, "float32") for shape in [(1, 8, 12, 16), (1, 8, 12, 16)]]
        >>> layer = msf.layers.SEFusion()
        >>> tuple(layer(maps).shape)
        (1, 8, 12, 16)
    """

    gated_maps = 2

    def call(self, streams: list[Tensor]) -> Tensor:
        return super().call(self.gate(streams))


@register
class WaveletFusion(GatedFusion):
    """MSFNet's wavelet fusion of `[rgb, depth]` features of one shape.

    It adds their Haar sub-bands, gates each sub-band and channel, and transforms back. It starts as `rgb` unchanged.

    Args:
        reduction: What the gates' hidden layer divides the channels by.
        **kwargs: The arguments of any Keras layer.

    Returns:
        The fused map, of the same shape.

    Example:
        >>> maps = [np.ones(shape, "float32") for shape in [(1, 8, 12, 16), (1, 8, 12, 16)]]
        >>> layer = msf.layers.WaveletFusion()
        >>> tuple(layer(maps).shape)
        (1, 8, 12, 16)
    """

    gated_maps = 4

    def call(self, streams: list[Tensor]) -> Tensor:
        # The transform is linear, so transforming the sum equals summing the transforms.
        total = super().call(streams)
        return crop_like(haar_synthesis(self.gate(haar_bands(total), gain=0.25)), total)
