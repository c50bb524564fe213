"""What the readers of JSON annotations share."""

import json
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from keras_msf.core import Array, Size, as_input_error
from keras_msf.imaging.folders import frame_name

# Detecting the layout should be quick, even if someone gives their whole home folder.
DETECTION_LEVELS = 3


def expecting(kind: str, origin: object) -> AbstractContextManager[None]:
    """Turn any failure to parse a file, or to find its fields, into a message."""
    failures = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
    return as_input_error(failures, f"{origin} is not {kind}", "Save or export such files again.")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def has_keys(path: Path, *keys: str) -> bool:
    """Tell a file's kind without parsing it, so that a damaged one is still recognised."""
    content = path.read_bytes()
    return all(f'"{key}"'.encode() in content for key in keys)


def class_name(label: object) -> str:
    return frame_name(str(label).strip())


def background_among(names: list[str]) -> str | None:
    return next((name for name in names if name.strip("_").lower() == "background"), None)


def frame_size(width: Any, height: Any) -> Size:
    size = Size(int(width), int(height))
    if min(size) < 1:
        raise ValueError(f"its size is {size}")
    return size.within_limit()


def checked_points(coordinates: Any, size: Size) -> Array:
    """Return [N, 2] points. Drawing ones far outside the frame would take unbounded time."""
    points = np.array(coordinates, float).reshape(-1, 2)
    if not (np.abs(points) <= 4 * max(size)).all():
        raise ValueError(f"a point lies far outside the {size} frame")
    return points
