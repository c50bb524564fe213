"""From raw colour and metres to what a network's body takes."""

from typing import Any

import numpy as np
from keras import ops

from keras_msf.core import Size
from keras_msf.core.depth import MAX_METRES
from keras_msf.layers.base import Tensor

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32) * 255
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32) * 255
# Of log(1 + metres) indoors. Holes, at 0 m, land well below every measurement.
_LOG_DEPTH_MEAN, _LOG_DEPTH_STD = 1.25, 0.35


def resize(x: Tensor, height: Any, width: Any, interpolation: str) -> Tensor:
    if isinstance(height, int) and isinstance(width, int) and tuple(x.shape[1:3]) == (height, width):
        return x
    return ops.image.resize(x, (height, width), interpolation)


def resize_like(x: Tensor, reference: Tensor, interpolation: str = "bilinear") -> Tensor:
    _, height, width, _ = ops.shape(reference)
    return resize(x, height, width, interpolation)


def normalise_rgb(rgb: Tensor) -> Tensor:
    return (rgb - _IMAGENET_MEAN) * (1 / _IMAGENET_STD)


def clean_depth(frames: dict[str, Tensor], size: Size) -> Tensor:
    """Return float32 metres [B, height, width, 1], with 0 for every kind of missing value."""
    depth = frames["depth"] if "depth" in frames else ops.zeros_like(frames["rgb"][..., 0])
    metres = resize(ops.cast(depth, "float32")[..., None], size.height, size.width, "nearest")
    # NaN fails both comparisons.
    return ops.where(ops.logical_and(metres > 0, metres < MAX_METRES), metres, 0.0)


def normalise_depth(metres: Tensor) -> Tensor:
    return (ops.log(1 + metres) - _LOG_DEPTH_MEAN) * (1 / _LOG_DEPTH_STD)
