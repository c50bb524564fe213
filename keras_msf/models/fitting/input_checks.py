"""Refusing frames that a network would label wrongly without a sign. In a compiled graph, only types are known."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from keras_msf.core.depth import to_metres
from keras_msf.core.errors import InputError
from keras_msf.core.frame import Array

# A feature cache's batches carry the last two.
_KEYS = ("rgb", "depth", "tokens", "token_scales")
# Colour scaled to 1 or standardised stays under the first. Resizing may overshoot 255 a little.
_MAX_SCALED, _MAX_COLOUR = 4, 320
_CONTRACT = 'A network takes {"rgb": uint8 colour, "depth": float32 metres}'


def _dtype(plane: Any) -> str:
    return keras.backend.standardize_dtype(plane.dtype)


def _values(plane: Any) -> Array | None:
    """Return a sample of the pixels, unless they are only a symbol in a graph."""
    try:
        return (
            np.asarray(plane[:, ::4, ::4])
            if isinstance(plane, np.ndarray)
            else keras.ops.convert_to_numpy(plane)[:, ::4, ::4]
        )
    except (TypeError, ValueError, NotImplementedError, AttributeError):
        return None


def _check_colour(rgb: Array) -> None:
    is_scaled = 0 < np.abs(rgb).max(initial=0) <= _MAX_SCALED and rgb.dtype.kind not in "iu"
    if is_scaled or rgb.max(initial=0) > _MAX_COLOUR:
        raise InputError(
            f"rgb must be uint8, from 0 to 255; got {rgb.dtype} up to {float(rgb.max()):.4g}.",
            "The network normalises it itself. Scale it to that range.",
        )


def check_frames(frames: Any, uses_depth: bool) -> None:
    if not isinstance(frames, Mapping):
        raise TypeError(f"{_CONTRACT}; got {type(frames).__name__}.")
    if "rgb" not in frames or frames.keys() - _KEYS:
        raise InputError(f"{_CONTRACT}; got the keys {list(frames)}.")
    # AutoGraph converts this function, and warns about any `:=` in it.
    rgb = None if _dtype(frames["rgb"]) == "uint8" else _values(frames["rgb"])
    if rgb is not None:
        _check_colour(rgb)
    if not (uses_depth and "depth" in frames):
        return
    if not keras.backend.is_float_dtype(_dtype(frames["depth"])):
        raise InputError(
            "depth must be float32 metres; got integers.",
            'For millimetres, give depth.astype("float32") / 1000, with 0 in place of 65535.',
        )
    depth = _values(frames["depth"])
    if depth is not None and depth.size:
        try:
            to_metres(depth.reshape(-1, depth.shape[2]).astype(np.float32), "m")
        except InputError as error:
            raise InputError(f"depth must be in metres. {error.fault}", error.remedy) from error
