"""Drawing COCO's polygons and run-length masks."""

from typing import Any

import numpy as np
from pycocotools import mask as coco_tools

from keras_msf.core import Array, Size
from keras_msf.data.readers.helpers.json_files import checked_points


def _unpack_runs(text: str) -> list[int]:
    """Read compressed run lengths. pycocotools would fill a short mask with uninitialised memory."""
    runs: list[int] = []
    value = shift = 0
    for letter in text:
        # Five bits a letter, lowest first. The sixth says that more follow, and the last value bit is the sign.
        code = ord(letter) - ord("0")
        if not 0 <= code < 64 or shift > 35:
            raise ValueError("a mask's run lengths are corrupt")
        value, shift = value | (code & 31) << shift, shift + 5
        if code < 32:
            value -= (code >= 16) << shift
            runs.append(value + runs[-2] if len(runs) > 2 else value)
            value = shift = 0
    return runs


def _runs(segmentation: Any, size: Size) -> Array:
    """Return the lengths of the runs down the columns, alternately outside and inside."""
    if isinstance(segmentation, list):
        outlines = (checked_points(outline, size) for outline in segmentation)
        # Fewer than three points enclose nothing, and pycocotools would take two for a box.
        polygons = [points.ravel().tolist() for points in outlines if len(points) > 2]
        if not polygons:
            return np.array([size.width * size.height])
        counts = coco_tools.merge(coco_tools.frPyObjects(polygons, size.height, size.width))["counts"].decode()
    else:
        if (stated := Size(*segmentation["size"][::-1])) != size:
            raise ValueError(f"a mask is {stated} and its image {size}")
        counts = segmentation["counts"]
    runs = np.array(_unpack_runs(counts) if isinstance(counts, str) else counts, np.int64)
    if not ((runs >= 0) & (runs <= size.width * size.height)).all() or runs.sum() != size.width * size.height:
        raise ValueError(f"a mask's run lengths do not add up to {size}")
    return runs


def stretched(segmentation: Any, x: float, y: float) -> Any:
    """Scale polygons. Run lengths have a size of their own."""
    if not isinstance(segmentation, list):
        return segmentation
    return [(np.array(outline, float).reshape(-1, 2) * (x, y)).ravel().tolist() for outline in segmentation]


def draw(objects: list[tuple[int, Any]], size: Size, outside: int = 0) -> Array:
    """Draw (class id, segmentation) pairs. COCO has no drawing order, so smaller ones go on top."""
    labels = np.full(size.width * size.height, outside, np.uint8)
    masks = [(class_id, _runs(segmentation, size)) for class_id, segmentation in objects]
    for class_id, runs in sorted(masks, key=lambda mask: -mask[1][1::2].sum()):
        labels[np.repeat(np.arange(len(runs)) % 2 == 1, runs)] = class_id
    return np.ascontiguousarray(labels.reshape(size).T)
