"""SegNet's upsampling by pooling indices."""

from keras import ops

from keras_msf.layers import resampling
from keras_msf.layers.base import Layer, Shape, Tensor, register


@register
class MaxUnpooling(Layer):
    """SegNet's upsampling by pooling indices.

    It takes `[x, source]`, and puts each value of `x` where 2x2 max pooling of `source` found its maximum.
    Ties go to the first position in reading order. `source` must be non-negative, as after a ReLU.

    Args:
        **kwargs: The arguments of any Keras layer.

    Returns:
        A map of the shape of `source`, with 0 elsewhere.

    Example:
        >>> maps = [np.ones(shape, "float32") for shape in [(1, 4, 6, 16), (1, 8, 12, 16)]]
        >>> layer = msf.layers.MaxUnpooling()
        >>> tuple(layer(maps).shape)
        (1, 8, 12, 16)
    """

    def call(self, inputs: list[Tensor]) -> Tensor:
        x, source = inputs
        rows = resampling.split_rows(resampling.pad_to_even(source))
        (a, b), (c, d) = (resampling.split_columns(row) for row in rows)
        top = ops.where(ops.maximum(a, b) >= ops.maximum(c, d), x, ops.zeros_like(x))
        placed = []
        for row, left, right in ((top, a, b), (x - top, c, d)):
            on_left = ops.where(left >= right, row, ops.zeros_like(row))
            placed.append(resampling.join_columns(on_left, row - on_left))
        return resampling.crop_like(resampling.join_rows(*placed), source)

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        return input_shape[1]
