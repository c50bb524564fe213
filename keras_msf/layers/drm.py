"""RT-SegNet's dimension reduction module."""

from typing import Any

from keras_msf.layers.base import Layer, Shape, Tensor, register
from keras_msf.layers.convolution import ConvBlock, build_chain, call_chain


@register
class DRM(Layer):
    """RT-SegNet's dimension reduction module: 1x1, 3x3 and 1x1 convolutions that narrow a skip connection.

    Args:
        filters: Output channels.
        reduction: What the first convolution divides the input's channels by.
        **kwargs: The arguments of any Keras layer.

    Returns:
        [B, H, W, filters].

    Example:
        >>> x = np.ones((1, 8, 12, 16), "float32")
        >>> layer = msf.layers.DRM(4)
        >>> tuple(layer(x).shape)
        (1, 8, 12, 4)
    """

    def __init__(self, filters: int, reduction: int = 4, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filters = filters
        self.reduction = reduction

    def build(self, input_shape: Shape) -> None:
        narrow = max(input_shape[-1] // self.reduction, 1)
        self.blocks = [
            ConvBlock(narrow, 1, dtype=self.dtype_policy),
            ConvBlock(narrow, 3, dtype=self.dtype_policy),
            # Linear, because a ReLU on so few channels loses too much.
            ConvBlock(self.filters, 1, activation=None, dtype=self.dtype_policy),
        ]
        build_chain(self.blocks, input_shape)

    def call(self, x: Tensor, training: bool | None = None) -> Tensor:
        return call_chain(self.blocks, x, training)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:3], self.filters)
