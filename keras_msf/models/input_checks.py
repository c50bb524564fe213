"""Refusing frames that a network would label wrongly without a sign. Types are known even in a compiled graph."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from keras_msf.frames.depth import to_metres
from keras_msf.frames.errors import InputError

# A feature cache's batches carry the last two.
_KEYS = ("rgb", "depth", "tokens", "token_scales")
_CONTRACT = 'A network takes {"rgb": uint8 colour, "depth": float32 metres}'


def _is_float(plane: Any) -> bool:
    return keras.backend.is_float_dtype(keras.backend.standardize_dtype(plane.dtype))


def check_frames(frames: Any, uses_depth: bool) -> None:
    if not isinstance(frames, Mapping):
        raise TypeError(f"{_CONTRACT}; got {type(frames).__name__}.")
    if "rgb" not in frames or frames.keys() - _KEYS:
        raise InputError(f"{_CONTRACT}; got the keys {list(frames)}.")
    if _is_float(frames["rgb"]):
        raise InputError(
            "rgb must be uint8, from 0 to 255; got floats.",
            "The network normalises it itself. Multiply colours of 0 to 1 by 255, and cast to uint8.",
        )
    if uses_depth and "depth" in frames and not _is_float(frames["depth"]):
        raise InputError(
            "depth must be float32 metres; got integers.",
            'For millimetres, give depth.astype("float32") / 1000, with 0 in place of 65535.',
        )


def check_depth_values(frames: Any) -> None:
    """Look at the first frame of NumPy arrays, for float millimetres or negative depth."""
    depth = frames.get("depth") if isinstance(frames, Mapping) else None
    if isinstance(depth, np.ndarray) and depth.dtype.kind == "f" and depth.ndim == 3 and depth.size:
        try:
            to_metres(depth[0], "m")
        except InputError as error:
            raise InputError(f"depth must be in metres. {error.fault}", error.remedy) from error
