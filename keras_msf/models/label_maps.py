"""Resizing maps [B, H, W] inside a graph.

TFLite is quick only on whole rows, so these resize the rows, transpose, and resize the rows again.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from keras import ops

from keras_msf.layers.base import Tensor

# Keeps the sign of a pixel at which two classes tie.
_MIN_MARGIN = 1e-3


def _floor_divide(dividends: Tensor, divisor: Tensor) -> Tensor:
    """TFLite cannot divide 64-bit integers, and 32 bits would overflow. The remainder corrects a float estimate."""
    estimates = ops.cast(ops.cast(dividends, "float32") / ops.cast(divisor, "float32"), "int64")
    return ops.cast(estimates, "int32") + ops.cast(dividends - estimates * divisor, "int32") // ops.cast(
        divisor, "int32"
    )


def _gather_rows(plane: Tensor, length: Any, between: int = 0) -> Tensor:
    """Take the row under each new row's centre. With `between=1`, the rows stand for the gaps of a map one shorter."""
    present = ops.shape(plane)[1] - between
    is_static = isinstance(present, int) and isinstance(length, int)
    if not is_static:
        present, length = ops.cast(present, "int64"), ops.cast(length, "int64")
    arange: Callable[..., Any] = np.arange if is_static else ops.arange
    divide: Callable[..., Any] = np.floor_divide if is_static else _floor_divide
    sources = divide((2 * arange(length, dtype="int64") + 1) * present + between * length, 2 * length)
    return ops.take(plane, ops.cast(sources, "int32"), axis=1)


def _interpolate_rows(plane: Tensor, length: Any) -> Tensor:
    return ops.squeeze(ops.image.resize(ops.expand_dims(plane, 2), (length, 1)), 2)


def _resize(plane: Tensor, size: tuple[Any, Any], resize_rows: Callable[[Tensor, Any], Tensor]) -> Tensor:
    if isinstance(size[0], int) and size[0] < (plane.shape[1] or math.inf):
        # So that it is the smaller map that is transposed. One of unknown size is a camera's, and likely larger.
        down = ops.transpose(resize_rows(plane, size[0]), (0, 2, 1))
        return ops.transpose(resize_rows(down, size[1]), (0, 2, 1))
    across = resize_rows(ops.transpose(plane, (0, 2, 1)), size[1])
    return resize_rows(ops.transpose(across, (0, 2, 1)), size[0])


def _has_size(plane: Tensor, size: tuple[Any, Any]) -> bool:
    return all(isinstance(length, int) for length in size) and tuple(plane.shape[1:]) == tuple(size)


def resize_nearest(plane: Tensor, size: tuple[Any, Any]) -> Tensor:
    """`size` is (height, width), and may hold tensors."""
    return plane if _has_size(plane, size) else _resize(plane, size, _gather_rows)


def _pairwise_maximum(x: Tensor) -> Tensor:
    x = ops.maximum(x[:, 1:], x[:, :-1])
    return ops.maximum(x[:, :, 1:], x[:, :, :-1])


def resize_outlines(labels: Tensor, margins: Tensor, size: tuple[Any, Any]) -> Tensor:
    """Resize float labels to uint8 with smooth outlines, as the argmax of interpolated logits would have.

    Between four pixels there are seldom more than two classes. The higher id wins where the interpolated margin,
    which is counted as negative for the lower id, is above 0.
    """
    if _has_size(labels, size):
        return ops.cast(labels, "uint8")
    border = [[0, 0], [1, 1], [1, 1]]
    highest = _pairwise_maximum(ops.pad(labels, border))
    lowest = 255 - _pairwise_maximum(ops.pad(255 - labels, border))
    is_lower = ops.minimum(_pairwise_maximum(highest) - labels, 1.0)
    signed = _resize((margins + _MIN_MARGIN) * (1 - 2 * is_lower), size, _interpolate_rows)
    highest, lowest = (_resize(x, size, partial(_gather_rows, between=1)) for x in (highest, lowest))
    return ops.cast(ops.maximum(lowest, highest * ops.ceil(ops.clip(signed, 0.0, 1.0))), "uint8")
