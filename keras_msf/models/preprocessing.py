"""From raw colour and metres to what a network's body takes."""

from typing import Any

import numpy as np
from keras import ops

from keras_msf.core import Size
from keras_msf.core.depth import MAX_METRES
from keras_msf.layers.base import Tensor
from keras_msf.layers.upsampling import to_cells
from keras_msf.models.label_maps import resize_nearest

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32) * 255
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32) * 255
# Of log(1 + metres) indoors. Holes, at 0 m, land well below every measurement.
_LOG_DEPTH_MEAN, _LOG_DEPTH_STD = 1.25, 0.35
# From the guide's channels to brightness, two colour differences and depth, so that typical edges count alike.
GUIDE_MIXING = ((1, 1.1, 0.8, 1), (3.5, -0.2, -3.3, 0), (-2.8, 4.2, -1.4, 0), (0, 0, 0, 3.7))
_GUIDE_COLOUR_GAIN, _GUIDE_DEPTH_GAIN = 1 / 60, 4.0
# So large that any measured pixel keeps its own depth.
_HOLE_PENALTY = 1e5


def resize(x: Tensor, height: Any, width: Any, interpolation: str) -> Tensor:
    if isinstance(height, int) and isinstance(width, int) and tuple(x.shape[1:3]) == (height, width):
        return x
    return ops.image.resize(x, (height, width), interpolation)


def resize_like(x: Tensor, reference: Tensor, interpolation: str = "bilinear") -> Tensor:
    _, height, width, _ = ops.shape(reference)
    return resize(x, height, width, interpolation)


def normalise_rgb(rgb: Tensor) -> Tensor:
    # A whole row at a time, since XNNPACK vectorises only the last axis.
    mean, scale = (np.tile(values, (rgb.shape[2], 1)) for values in (_IMAGENET_MEAN, 1 / _IMAGENET_STD))
    return (rgb - mean) * scale


def clean_depth(frames: dict[str, Tensor], size: Size, by_gathering: bool = False) -> Tensor:
    """Return float32 metres [B, height, width, 1], with 0 for every kind of missing value.

    Resizing `by_gathering` is much quicker in TFLite, but static quantisation would round it to 8 bits.
    """
    if "log_depth" in frames:
        return ops.exp(ops.expand_dims(frames["log_depth"], -1)) - 1
    depth = frames["depth"] if "depth" in frames else ops.zeros_like(frames["rgb"][..., 0])
    depth = ops.cast(depth, "float32")
    if by_gathering:
        metres = ops.expand_dims(resize_nearest(depth, size[::-1]), -1)
    else:
        metres = resize(ops.expand_dims(depth, -1), size.height, size.width, "nearest")
    # True between 0 and the limit, and not for NaN. TFLite is slow to compare with, or select, a scalar.
    is_valid = metres * MAX_METRES > metres * metres
    return ops.where(is_valid, metres, ops.cast(is_valid, "float32"))


def normalise_depth(frames: dict[str, Tensor], size: Size) -> Tensor:
    """An NPU's frames carry `log_depth` at this size, since 8 bits of metres would be too coarse nearby."""
    logarithm = (
        ops.expand_dims(frames["log_depth"], -1) if "log_depth" in frames else ops.log(1 + clean_depth(frames, size))
    )
    return (logarithm - _LOG_DEPTH_MEAN) * (1 / _LOG_DEPTH_STD)


def edge_guide(rgb: Tensor, metres: Tensor, factor: int) -> Tensor:
    """Return red, green, blue and any log depth for `GuidedUpsampling`, in the layout of `to_cells`.

    A hole takes the farthest depth of the cells around it, since a sensor's holes at edges lie on the background.
    """
    colour = to_cells(rgb, factor) * _GUIDE_COLOUR_GAIN
    if metres is None:
        return ops.pad(colour, [[0, 0], [0, 1], [0, 0], [0, 0]])
    cells, rows = to_cells(metres, factor), metres.shape[1] // factor
    farthest = ops.max_pool(ops.reshape(ops.max(cells, 2), (-1, rows, cells.shape[3] // rows, 1)), 3, 1, "same")
    filled = ops.maximum(cells, ops.reshape(farthest, (-1, 1, 1, cells.shape[3])) - _HOLE_PENALTY * cells)
    return ops.concatenate([colour, _GUIDE_DEPTH_GAIN * ops.log(100 * filled + 1)], 1)
