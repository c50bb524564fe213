"""Drawing COCO's polygons and run-length masks."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pycocotools import mask as coco_tools

from keras_msf.core import Array, Size, logger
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


def _inside(runs: Array) -> Array:
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs)


def polygon_mask(corners: Any, size: Size) -> Array:
    return np.ascontiguousarray(_inside(_runs([corners], size)).reshape(size).T)


class Overlaps:
    """Counts the pixels that shapes of several classes claim. A frame may be drawn more than once."""

    def __init__(self) -> None:
        self._counts: dict[object, tuple[int, int]] = {}

    def add(self, frame: object, contested: int, pixels: int) -> None:
        self._counts[frame] = contested, pixels

    def report(self) -> None:
        if frames := sum(contested > 0 for contested, _ in self._counts.values()):
            contested, pixels = np.sum(list(self._counts.values()), 0)
            logger.warning(
                f"Shapes of different classes overlap on {100 * contested / pixels:.3g}% of the pixels, in {frames:,} "
                "frames. The format has no drawing order, so the smaller shape is on top."
            )


def draw(
    objects: list[tuple[int, Any]], size: Size, outside: int = 0, count: Callable[[int, int], None] | None = None
) -> Array:
    """Draw (class id, segmentation) pairs, smaller ones on top. `count` gets the contested and the total pixels."""
    labels = np.full(size.width * size.height, outside, np.uint8)
    drawn, contested = np.zeros((2, labels.size), bool)
    masks = [(class_id, _runs(segmentation, size)) for class_id, segmentation in objects]
    for class_id, runs in sorted(masks, key=lambda mask: -mask[1][1::2].sum()):
        inside = _inside(runs)
        contested[inside] |= drawn[inside] & (labels[inside] != class_id)
        labels[inside], drawn[inside] = class_id, True
    if count:
        count(int(np.count_nonzero(contested)), labels.size)
    return np.ascontiguousarray(labels.reshape(size).T)
