"""Scoring a model on a split, at the labels' own resolution."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from keras_msf.core import InputError, ModelInfo, logger, progress
from keras_msf.core.scores import Confusion, named_scores, sparse_labels_note
from keras_msf.data import cityscapes_labels
from keras_msf.data.groups_file import GroupsLike, read_groups
from keras_msf.data.records.store import Records
from keras_msf.evaluation.calibration import Calibration
from keras_msf.evaluation.cityscapes_scores import CityscapesScores
from keras_msf.reports.evaluation import EvaluationReport
from keras_msf.reports.page import check_writable
from keras_msf.runtime.segmenter import Segmenter

# A pixel is at an edge if this window around it holds two labels. Void counts as one.
_EDGE_WINDOW = np.ones((11, 11), np.uint8)


def _grouped(records: Records, info: ModelInfo, groups: GroupsLike | None) -> Records:
    if groups is None:
        return records.as_seen_by(info)
    grouping, classes = read_groups(groups, records.classes.names)
    if info.classes.names == grouping.sources != classes.names:
        raise InputError("`groups=` merges the records' classes only. Merge the model's first, with msf merge.")
    return records.grouped(grouping, classes).as_seen_by(info)


def check_inputs(
    records: Records, split: str | None, info: ModelInfo | None, report: Path | None, groups: GroupsLike | None = None
) -> None:
    """Make the checks that need no loaded model."""
    if info:
        _grouped(records, info, groups)
    if split:
        records.check_split(split)
        if not records.labelled_fraction(split):
            raise InputError(f"The {split} split has no labelled pixels to score. Choose another.")
    if report:
        check_writable(report)


def evaluate(
    segmenter: Any,
    records: Records | str | os.PathLike[str],
    split: str | None = None,
    flip: bool = False,
    scales: Sequence[float] = (1.0,),
    report: str | os.PathLike[str] | None = None,
    include_trained: bool = False,
    groups: GroupsLike | None = None,
) -> dict[str, Any]:
    """Score a model on one split, at the labels' own resolution.

    Args:
        segmenter: A `Segmenter`, or any model that one takes.
        records: Records with the model's classes, or their folder.
        split: "train", "val" or "test". By default test, or val if there is no test.
        flip: Whether to average a Keras model's probabilities with those of the mirrored frame.
        scales: Multiples of the working size over which to average a Keras model's probabilities.
        report: An HTML file to write, with the confusion matrix and the worst frames.
        include_trained: Whether to also score frames that the model was trained on. By default they are left out.
        groups: Merges the records' classes into the model's, and is written as for `merge_classes`. A model that was
            merged from the records' own classes does not need it.

    Returns:
        `miou`, `pixel_accuracy` and `mean_accuracy` as fractions; `class_iou` and `class_accuracy` by class name,
        with None for an absent class; the counts `frames` and `trained_frames`; and the settings used. Cityscapes'
        classes also get that benchmark's category scores and iIoU. `edge_miou` is the mIoU within 5 pixels of
        another label, and `calibration_error` is the mean gap between confidence and accuracy. `thresholds` gives,
        for several values of `min_confidence`, each class's `precision` and its `coverage`, the fraction of its
        predicted pixels that are kept. `labelled_fraction` is low for a score on strokes.

    Example:
        >>> scores = msf.evaluate(msf.Segmenter(model), records)
        >>> scores["split"], list(scores["class_iou"])[:2]
        ('test', ['wall', 'floor'])
    """
    records = records if isinstance(records, Records) else Records(records)
    segmenter = segmenter if isinstance(segmenter, Segmenter) else Segmenter(segmenter)
    check_inputs(records, split, None, Path(report) if report else None)
    records = _grouped(records, segmenter.info, groups)
    split = split or next(name for name in ("test", "val", "train") if name in records.splits)
    if not len(trained_on := segmenter.trained_on()):
        logger.warning("This model does not list its training frames, so none can be left out of the score.")
    unseen = (records.unseen if include_trained else records.scorable)(split, trained_on)
    scored = range(records.splits[split]) if include_trained else unseen
    if not scored:
        raise InputError(
            f"The model has trained on every {split} frame, so a score would be too high.",
            "Choose another split or other records. To see how it fits its own frames, give `include_trained=True`.",
        )
    page = EvaluationReport(Path(report), records, segmenter.info) if report else None
    if flip or list(scales) != [1]:
        segmenter = segmenter.averaged(flip, scales)
    confusion, at_edges, calibration = (
        Confusion(len(records.classes)),
        Confusion(len(records.classes)),
        Calibration(records.classes),
    )
    pixels = 0
    benchmark = CityscapesScores() if records.classes.names == cityscapes_labels.CLASSES.names else None
    for frame in progress.track(records.frames(split, indices=scored), f"Evaluating {split}", len(scored)):
        result = segmenter.label(frame.rgb, frame.depth)
        predicted, pixels = result.labels, pixels + result.labels.size
        confusion.add(frame.labels, predicted)
        is_edge = cv2.morphologyEx(frame.labels, cv2.MORPH_GRADIENT, _EDGE_WINDOW) > 0
        at_edges.add(frame.labels[is_edge], predicted[is_edge])
        if result.confidence is not None:
            calibration.add(frame.labels, predicted, result.confidence)
        if benchmark:
            benchmark.add(frame.instances, predicted)
        if page:
            page.add(frame, predicted)
    scores = {
        "split": split,
        "frames": len(scored),
        "trained_frames": records.splits[split] - len(unseen) if len(trained_on) else None,
        "include_trained": include_trained,
        "flip": flip,
        "scales": list(scales),
        "miou": confusion.miou,
        "pixel_accuracy": confusion.pixel_accuracy,
        "mean_accuracy": confusion.mean_accuracy,
        "edge_miou": at_edges.miou if at_edges.counts.any() else None,
        "calibration_error": calibration.error,
        "labelled_fraction": (labelled := float(confusion.counts.sum() / pixels)),
        "thresholds": calibration.by_threshold(),
        "class_iou": named_scores(records.classes, confusion.class_iou),
        "class_accuracy": named_scores(records.classes, confusion.class_accuracy),
        **(benchmark.to_json(confusion) if benchmark else {}),
    }
    if note := sparse_labels_note(labelled):
        logger.warning(note)
    if page:
        page.write(scores, confusion)
    return scores
