"""Upsampling class scores with the help of a sharper image, as in the guided filter (He et al., 2013).

Around each cell, the scores are regressed on the guide's cell means. Each pixel then adds the slopes times its own
high-frequency detail: what the Haar sub-bands of the guide hold, and pooling removed. The metric between guide
colours is learnt.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_msf.layers.base import Layer, Shape, Tensor, register

_NEIGHBOURS = 9
# Least squares would be 1/9. A little more sharpens edges.
_GAIN_UNIT = 0.3


def _with_neighbours(x: Tensor, rows_axis: int, stack_axis: int) -> Tensor:
    """Stack each cell's 3x3 neighbours along an axis of length 1. The border is repeated."""
    for axis in (rows_axis + 1, rows_axis):
        # Not slices, whose gradients are slow on TensorFlow's CPU.
        first, middle, last = ops.split(x, [1, x.shape[axis] - 1], axis)
        shifts = [ops.concatenate([first, first, middle], axis), x, ops.concatenate([middle, last, last], axis)]
        x = ops.concatenate(shifts, stack_axis)
    return x


def _multiply(matrix: Tensor, planes: Tensor) -> Tensor:
    """Mix the K planes of [B, K, n, cells]. XNNPACK's matmul would spend its time packing them."""
    return sum(
        ops.reshape(matrix[:, k], (-1, 1, 1)) * plane for k, plane in enumerate(ops.split(planes, planes.shape[1], 1))
    )


def _bilinear_weights(factor: int) -> np.ndarray[Any, Any]:
    """Return [factor^2, 9]: for each pixel of a cell, the weight of each neighbouring cell."""
    offsets = (np.arange(factor) + 0.5) / factor - 0.5
    along_axis = np.maximum(1 - np.abs(offsets[:, None] - np.arange(-1, 2)), 0)
    return np.kron(along_axis, along_axis).astype(np.float32)


def to_cells(image: Tensor, factor: int) -> Tensor:
    """From [B, H, W, K] to [B, K, factor^2, cells]. With the cells last, broadcasts and sums are vectorised."""
    _, height, width, channels = image.shape
    rows, columns = height // factor, width // factor
    blocks = ops.reshape(image, (-1, rows, factor, columns, factor, channels))
    return ops.reshape(ops.transpose(blocks, (0, 5, 2, 4, 1, 3)), (-1, channels, factor**2, rows * columns))


def cell_means(cells: Tensor, rows: int) -> Tensor:
    """From `to_cells`'s layout to [B, h, w, K]."""
    _, channels, _, count = cells.shape
    return ops.reshape(ops.transpose(ops.mean(cells, 2), (0, 2, 1)), (-1, rows, count // rows, channels))


def from_cells(pixels: Tensor, rows: int, factor: int) -> Tensor:
    """From [B, factor^2, cells] to [B, H, W]."""
    columns = pixels.shape[-1] // rows
    blocks = ops.reshape(pixels, (-1, factor, factor, rows, columns))
    return ops.reshape(ops.transpose(blocks, (0, 3, 1, 4, 2)), (-1, rows * factor, columns * factor))


@register
class GuidedUpsampling(Layer):
    """Upsamples `[scores, guide]`: scores [B, h, w, C] follow the edges of a guide [B, factor h, factor w, K].

    Where the guide is flat, it is bilinear. Sizes must be fixed, with 3 cells a side or more.

    Args:
        factor: What the height and width are multiplied by.
        mixing: The [K, K] matrix that starts as the metric: edges count by their length after it. By default, identity.
        **kwargs: The arguments of any Keras layer.

    Returns:
        float32 scores at the guide's size.

    Example:
        >>> scores, guide = np.ones((1, 4, 6, 16), "float32"), np.ones((1, 16, 24, 4), "float32")
        >>> layer = msf.layers.GuidedUpsampling(4)
        >>> tuple(layer([scores, guide]).shape)
        (1, 16, 24, 16)
    """

    def __init__(self, factor: int, mixing: Sequence[Sequence[float]] | None = None, **kwargs: Any) -> None:
        # Small differences between neighbours are lost in 16 bits.
        super().__init__(**kwargs | {"dtype": "float32"})
        self.factor = factor
        self.mixing = None if mixing is None else tuple(map(tuple, mixing))

    def build(self, input_shape: list[Shape]) -> None:
        channels = input_shape[1][-1]
        start = np.eye(channels) if self.mixing is None else np.array(self.mixing)
        # `upsample` may be called from a mixed-precision layer, whose scope would round the weights.
        add_weight = partial(self.add_weight, autocast=False)
        self.kernel = add_weight(start.shape, lambda _, dtype: ops.convert_to_tensor(start, dtype), name="kernel")
        self.gains = add_weight((channels, 1, 1), keras.initializers.Constant(0.4), name="gains")
        self.log_epsilon = add_weight((), keras.initializers.Constant(-1.4), name="log_epsilon")

    def _regression(self, cells: Tensor, rows: int) -> tuple[Tensor, Tensor]:
        """Return the guide's mean around each cell [B, K, 1, cells], and each neighbour's leverage [B, K, 9, cells]."""
        _, channels, _, count = cells.shape
        means = ops.reshape(ops.mean(cells, 2), (-1, 1, rows, count // rows))
        around = ops.reshape(_with_neighbours(means, 2, 1), (-1, channels, _NEIGHBOURS, count))
        centre = ops.mean(around, 2, keepdims=True)
        mixed = _multiply(self.kernel, around - centre)
        variance = ops.mean(ops.sum(ops.square(mixed), 1, keepdims=True), 2, keepdims=True)
        scaled = mixed * (_GAIN_UNIT * self.gains / (variance + ops.exp(self.log_epsilon)))
        return centre, _multiply(ops.transpose(self.kernel), scaled)

    def call(self, inputs: list[Tensor]) -> Tensor:
        return self.upsample(inputs[0], to_cells(inputs[1], self.factor))

    def upsample(self, scores: Tensor, cells: Tensor, points: Tensor = None) -> Tensor:
        """Take the guide from `to_cells`. With `points` [B, h, w], return only the pixel of that index in each cell."""
        (_, rows, columns, classes), factor = scores.shape, self.factor
        centre, leverage = self._regression(cells, rows)
        if points is not None:
            points = ops.reshape(ops.cast(points, "int32"), (-1, 1, rows * columns))
            cells = ops.sum(cells * ops.one_hot(points, factor**2, axis=2, dtype="float32"), 2, keepdims=True)
        detail = cells - centre
        weights = ops.transpose(ops.sum(detail[:, :, :, None] * leverage[:, :, None], 1), (0, 3, 1, 2))
        around = ops.reshape(_with_neighbours(scores[:, :, :, None], 1, 3), (-1, rows * columns, _NEIGHBOURS, classes))
        if points is not None:
            weights += ops.take(_bilinear_weights(factor), ops.transpose(points, (0, 2, 1)), axis=0)
            return ops.reshape(ops.matmul(weights, around), (-1, rows, columns, classes))
        blocks = ops.reshape(
            ops.matmul(weights + _bilinear_weights(factor), around), (-1, columns, factor, factor * classes)
        )
        return ops.reshape(ops.transpose(blocks, (0, 2, 1, 3)), (-1, rows * factor, columns * factor, classes))

    def margins(self, scores: Tensor, cells: Tensor, first: Tensor, second: Tensor) -> Tensor:
        """Return `upsample`'s score of each cell's `first` class less that of its `second`, as [B, factor^2, cells].

        The ids are [B, 1, cells]. The time does not depend on the number of classes.
        """
        _, rows, columns, classes = scores.shape
        padded = np.pad(np.arange(rows * columns, dtype=np.int32).reshape(rows, columns), 1, "edge")
        nearby = np.lib.stride_tricks.sliding_window_view(padded, (rows, columns)).reshape(_NEIGHBOURS, -1)
        starts = (ops.arange(ops.shape(scores)[0], dtype="int32")[:, None, None] * (rows * columns) + nearby) * classes
        around = ops.subtract(*(ops.take(scores, starts + ids) for ids in (first, second)))
        centre, leverage = self._regression(cells, rows)
        slopes = ops.sum(leverage * around[:, None], 2, keepdims=True)
        # Plane by plane, since XNNPACK is slow to sum over an outer axis.
        details, slopes = (ops.split(x, x.shape[1], 1) for x in (cells - centre, slopes))
        bilinear = ops.matmul(_bilinear_weights(self.factor), around)
        return bilinear + ops.squeeze(sum(map(ops.multiply, details, slopes)), 1)

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        return (*input_shape[1][:3], input_shape[0][-1])
