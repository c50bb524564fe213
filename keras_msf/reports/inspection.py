"""`msf inspect`: one page that shows what records hold."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from keras_msf.core import VOID, Array, Classes, Frame, progress
from keras_msf.data.records.manifest import PAGE_NAME
from keras_msf.data.records.store import Records
from keras_msf.data.sample import UNLABELLED
from keras_msf.imaging import drawing
from keras_msf.reports import page
from keras_msf.reports.statistics import DEPTH_EDGES, SplitStatistics

_SPREAD_FRAMES = 4
_MAX_FRAMES_FOR_CLASSES = 24
# Less than this cannot be seen in a small picture.
_MIN_VISIBLE_FRACTION = 0.005
_STEPS_PER_BAR = 5
_TICKS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500)


def _example(frame: Frame, split: str, classes: Classes) -> dict[str, Any]:
    small = page.thumbnail(frame)
    pictures = {"colour": page.picture(small.rgb), "labels": page.overlay_picture(small.rgb, small.labels, classes)}
    if small.depth is not None:
        caption = f"depth, to {small.depth.max():.3g} m; holes are black"
        pictures[caption] = page.picture(drawing.colour_depth(small.depth))
    return {"name": frame.name, "note": split, "pictures": pictures, "classes": drawing.classes_in(frame.labels)}


def _depth_chart(histogram: Array) -> dict[str, Any] | None:
    """Return bar heights and ticks, as fractions of a chart with a logarithmic axis."""
    bars = histogram.reshape(-1, _STEPS_PER_BAR).sum(1)
    if not bars.any():
        return None
    first, last = np.flatnonzero(bars)[[0, -1]]
    low, high = np.log(DEPTH_EDGES[[first * _STEPS_PER_BAR, (last + 1) * _STEPS_PER_BAR]])
    positions = {tick: float((np.log(tick) - low) / (high - low)) for tick in _TICKS}
    ticks = {tick: position for tick, position in positions.items() if 0 <= position <= 1}
    return {"bars": (bars[first : last + 1] / bars.max()).tolist(), "ticks": ticks}


def inspect(records: Records, out: str | os.PathLike[str] | None = None) -> Path:
    """Write one HTML page about the records: overlays, class balance, depth range and holes. It reads every frame.

    Args:
        records: The records to show.
        out: The HTML file. By default, inspect.html in the records' folder.

    Returns:
        The page's path.

    Example:
        >>> msf.inspect(records).name
        'inspect.html'
    """
    path = Path(out) if out else records.folder / PAGE_NAME
    page.check_writable(path)
    splits = {split: SplitStatistics() for split in records.splits}
    examples, unshown, extra = [], np.ones(VOID, bool), 0
    for split, total in records.splits.items():
        spread = set(np.linspace(0, total - 1, _SPREAD_FRAMES).round().tolist())
        for index, frame in enumerate(progress.track(records.frames(split), f"Reading {split}", total)):
            visible = splits[split].add(frame)[:VOID] >= _MIN_VISIBLE_FRACTION * frame.labels.size
            if index in spread or ((visible & unshown).any() and extra < _MAX_FRAMES_FOR_CLASSES):
                examples.append(_example(frame, split, records.classes))
                extra += index not in spread
                unshown &= ~visible
    labelled = {split: statistics for split, statistics in splits.items() if split != UNLABELLED}
    absent = {
        split: names
        for split, statistics in labelled.items()
        if (names := [name for name, pixels in zip(records.classes, statistics.pixels, strict=False) if not pixels])
    }
    page.write(
        path,
        "inspection.html",
        title=records.folder.resolve().name,
        records=records,
        classes=records.classes,
        splits=splits,
        labelled=labelled,
        absent=absent,
        chart=_depth_chart(np.sum([statistics.depth_histogram for statistics in splits.values()], 0)),
        examples=examples,
    )
    return path
