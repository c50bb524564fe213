"""Scoring a model on a split, at the labels' own resolution."""

import math
from typing import Any

from keras_msf import progress
from keras_msf.data.records import Records
from keras_msf.frames.scores import Confusion
from keras_msf.inference.segmenter import Segmenter


def evaluate(segmenter: Segmenter, records: Records, split: str | None = None) -> dict[str, Any]:
    """Return scores as fractions. The split is by default test, or val where there is none."""
    split = split or ("test" if "test" in records.splits else "val")
    records.check_fits(segmenter.info)
    records.check_split(split)
    confusion = Confusion(len(records.classes))
    for frame in progress.track(records.frames(split), f"Evaluating {split}", records.splits[split]):
        confusion.add(frame.labels, segmenter.label(frame.rgb, frame.depth).labels)
    class_iou = (None if math.isnan(iou) else iou for iou in confusion.class_iou.tolist())
    return {
        "split": split,
        "frames": records.splits[split],
        "miou": confusion.miou,
        "pixel_accuracy": confusion.pixel_accuracy,
        "mean_accuracy": confusion.mean_accuracy,
        "class_iou": dict(zip(records.classes, class_iou, strict=True)),
    }
