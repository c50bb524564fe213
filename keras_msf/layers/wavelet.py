"""The unnormalised Haar transform of MSFNet (equations 1 to 3), and its DWT block."""

from typing import Any

from keras import ops

from keras_msf.layers import resampling
from keras_msf.layers.base import Layer, Shape, Tensor, register
from keras_msf.layers.convolution import ConvBlock
from keras_msf.layers.initializers import LeadingIdentity


def haar_bands(x: Tensor) -> list[Tensor]:
    """Return the sub-bands LL, LH, HL and HH. An odd length is first padded with zeros."""
    top, bottom = resampling.split_rows(resampling.pad_to_even(x))
    sum_left, sum_right = resampling.split_columns(top + bottom)
    rise_left, rise_right = resampling.split_columns(bottom - top)
    return [sum_left + sum_right, rise_left + rise_right, sum_right - sum_left, rise_right - rise_left]


def haar_synthesis(bands: list[Tensor]) -> Tensor:
    """Return four times the image that has these sub-bands; callers merge the 1/4 into their own gains."""
    ll, lh, hl, hh = bands
    total = resampling.join_columns(ll - hl, ll + hl)
    rise = resampling.join_columns(lh - hh, lh + hh)
    return resampling.join_rows(total - rise, total + rise)


@register
class DWT(Layer):
    """The unnormalised Haar wavelet transform of [B, H, W, C]. An odd size is padded with zeros.

    Args:
        **kwargs: The arguments of any Keras layer.

    Returns:
        [B, H/2, W/2, 4C], rounded up: C channels each of LL, LH, HL and HH.

    Example:
        >>> x = np.ones((1, 8, 12, 16), "float32")
        >>> layer = msf.layers.DWT()
        >>> tuple(layer(x).shape)
        (1, 4, 6, 64)
    """

    def call(self, x: Tensor) -> Tensor:
        return ops.concatenate(haar_bands(x), axis=-1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return resampling.halved_shape(input_shape, 4 * input_shape[-1])


@register
class IWT(Layer):
    """The inverse of `DWT`, on [B, H, W, 4C].

    Args:
        height: The original's height, if it was odd.
        width: The original's width, if it was odd.
        **kwargs: The arguments of any Keras layer.

    Returns:
        [B, 2H, 2W, C], or the given size.

    Example:
        >>> x = np.ones((1, 4, 6, 64), "float32")
        >>> layer = msf.layers.IWT()
        >>> tuple(layer(x).shape)
        (1, 8, 12, 16)
    """

    def __init__(self, height: int | None = None, width: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.height = height
        self.width = width

    def build(self, input_shape: Shape) -> None:
        if input_shape[-1] % 4:
            raise ValueError(f"IWT takes four sub-bands, so channels must divide by 4; got {input_shape[-1]}.")
        for wanted, given in zip((self.height, self.width), input_shape[1:3], strict=True):
            if wanted and given and resampling.halved(wanted) != given:
                raise ValueError(f"Sub-bands of length {given} cannot give an image of length {wanted}.")

    def call(self, x: Tensor) -> Tensor:
        image = haar_synthesis(ops.split(x * 0.25, 4, axis=-1))
        _, height, width, _ = ops.shape(image)
        return resampling.crop(image, self.height or height, self.width or width)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, height, width, channels = resampling.doubled_shape(input_shape, input_shape[-1] // 4)
        return (batch, self.height or height, self.width or width, channels)


@register
class DWTBlock(Layer):
    """Pooling that can keep detail: `DWT`, then a 1x1 convolution back to the input's channels.

    It starts as average pooling, so that it can replace the pooling of a pretrained network.

    Args:
        **kwargs: The arguments of any Keras layer.

    Returns:
        [B, H/2, W/2, C], rounded up.

    Example:
        >>> x = np.ones((1, 8, 12, 16), "float32")
        >>> layer = msf.layers.DWTBlock()
        >>> tuple(layer(x).shape)
        (1, 4, 6, 16)
    """

    def build(self, input_shape: Shape) -> None:
        channels = input_shape[-1]
        self.project = ConvBlock(
            channels, 1, use_norm=False, kernel_initializer=LeadingIdentity(0.25), dtype=self.dtype_policy
        )
        self.project.build(resampling.halved_shape(input_shape, 4 * channels))

    def call(self, x: Tensor) -> Tensor:
        return self.project(ops.concatenate(haar_bands(x), axis=-1))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return resampling.halved_shape(input_shape, input_shape[-1])
