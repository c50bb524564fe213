"""What the readers of JSON annotations share."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from keras_msf.core.errors import InputError
from keras_msf.core.frame import Array, Size
from keras_msf.imaging.folders import ALL_LEVELS, frame_name, walk

# Telling the layout should be quick, even if someone gives their whole home folder.
LEVELS_TO_RECOGNISE = 3


@contextmanager
def expecting(kind: str, origin: object) -> Iterator[None]:
    """Turn any failure to parse a file, or to find its fields, into a message."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{origin} is not {kind}: {cause[:200]}.", "Save or export such files again.") from error


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def json_files(root: Path, levels: int = ALL_LEVELS) -> Iterator[Path]:
    return (path for path in walk(root, levels) if path.suffix.lower() == ".json")


def has_keys(path: Path, *keys: str) -> bool:
    """Tell a file's kind without parsing it, so that a damaged one is still known."""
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
    """Return [N, 2] points. Drawing ones far outside the frame would take without limit."""
    points = np.array(coordinates, float).reshape(-1, 2)
    if not (np.abs(points) <= 4 * max(size)).all():
        raise ValueError(f"a point lies far outside the {size} frame")
    return points
