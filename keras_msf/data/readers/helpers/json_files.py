"""What the readers of JSON annotations share."""

import json
import re
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from keras_msf.core import Array, Size, as_input_error
from keras_msf.data.prelabel_marks import is_background
from keras_msf.imaging.decoding import check_file_size
from keras_msf.imaging.folders import frame_name

# Detecting the layout should be quick, even if someone gives their whole home folder.
DETECTION_LEVELS = 3


def expecting(kind: str, origin: object) -> AbstractContextManager[None]:
    """Turn any failure to parse a file, or to find its fields, into a message."""
    failures = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError, SyntaxError)
    return as_input_error(failures, f"{origin} is not {kind}", "Save or export such files again.")


def read_json(path: Path) -> Any:
    """Bytes in a local code page do no harm in a field that is not needed. `class_name` refuses them."""
    content = path.read_bytes()
    return json.loads(content.decode(json.detect_encoding(content), "surrogateescape"))


def has_keys(path: Path, *keys: str) -> bool:
    """Tell a file's kind without parsing it, so that a damaged one is still recognised."""
    content = path.read_bytes()
    return all(f'"{key}"'.encode() in content for key in keys)


def is_from_label_studio(path: Path) -> bool:
    """Scripts copy Label Studio's keys into COCO and LabelMe files, which are never lists."""
    content = path.read_bytes()
    if not re.search(rb'"(from_name|annotation_id|completed_by|total_annotations)"\s*:', content):
        return False
    return b"[" in content[:4] or not re.search(rb'"(categories|imagePath)"\s*:', content)


def class_name(label: object) -> str:
    if re.search("[\ud800-\udfff]", str(label)):
        raise ValueError("a label is not UTF-8 text")
    return frame_name(str(label).strip())


def background_among(names: list[str]) -> str | None:
    return next(filter(is_background, names), None)


def frame_size(width: Any, height: Any) -> Size:
    size = Size(int(width), int(height))
    if min(size) < 1:
        raise ValueError(f"its size is {size}")
    return check_file_size(size)


def checked_points(coordinates: Any, size: Size) -> Array:
    """Return [N, 2] points. Drawing ones far outside the frame would take unbounded time."""
    points = np.array(coordinates, float).reshape(-1, 2)
    if not (np.abs(points) <= 4 * max(size)).all():
        raise ValueError(f"a point lies far outside the {size} frame")
    return points
