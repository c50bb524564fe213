"""RT-SegNet's cross-layer feature map fusion."""

from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_msf.layers.base import Layer, Shape, Tensor, register
from keras_msf.layers.convolution import AsymmetricConv, ConvBlock, build_chain, call_chain
from keras_msf.layers.resampling import halved_shape


@register
class CLFMF(Layer):
    """RT-SegNet's cross-layer feature map fusion.

    It max-pools [B, H, W, C] by two, then concatenates a main branch of convolutions with a 1x1 side branch.

    Args:
        main_filters: The channels of each convolution in the main branch.
        side_filters: The side branch's channels. 0 leaves it out.
        asymmetric: Use a 5x1 and 1x5 pair in place of each 3x3 convolution.
        **kwargs: The arguments of any Keras layer.

    Returns:
        [B, H/2, W/2, main_filters[-1] + side_filters], with odd sizes rounded up.

    Example:
        >>> x = np.ones((1, 8, 12, 16), "float32")
        >>> layer = msf.layers.CLFMF((8, 12), 4)
        >>> tuple(layer(x).shape)
        (1, 4, 6, 16)
    """

    def __init__(self, main_filters: Sequence[int], side_filters: int, asymmetric: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.main_filters = tuple(main_filters)
        self.side_filters = side_filters
        self.asymmetric = asymmetric

    def build(self, input_shape: Shape) -> None:
        pooled_shape = halved_shape(input_shape, input_shape[-1])
        block = AsymmetricConv if self.asymmetric else ConvBlock
        self.main = [block(filters, dtype=self.dtype_policy) for filters in self.main_filters]
        build_chain(self.main, pooled_shape)
        if self.side_filters:
            self.side = ConvBlock(self.side_filters, 1, dtype=self.dtype_policy)
            self.side.build(pooled_shape)

    def call(self, x: Tensor, training: bool | None = None) -> Tensor:
        pooled = ops.max_pool(x, 2, 2, padding="same")
        main = call_chain(self.main, pooled, training)
        if not self.side_filters:
            return main
        return ops.concatenate([main, self.side(pooled, training=training)], axis=-1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return halved_shape(input_shape, self.main_filters[-1] + self.side_filters)
