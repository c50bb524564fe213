"""Pixel accuracy, mean accuracy and mIoU from one integer confusion matrix."""

import math
from collections.abc import Iterable

import numpy as np

from keras_msf.core.classes import VOID
from keras_msf.core.frame import Array

MIN_DENSE_FRACTION = 0.25


class Confusion:
    """Counts by true class (rows) and predicted class (columns). Void pixels are left out."""

    def __init__(self, classes: int) -> None:
        self.counts = np.zeros((classes, classes), np.int64)

    def add(self, truth: Array, predicted: Array) -> None:
        labelled = truth != VOID
        cells = truth[labelled].astype(np.intp) * len(self.counts) + predicted[labelled]
        self.counts += np.bincount(cells, minlength=self.counts.size).reshape(self.counts.shape)

    def _correct_over(self, totals: Array) -> Array:
        return np.divide(self.counts.diagonal(), totals, out=np.full(len(totals), np.nan), where=totals > 0)

    @property
    def class_iou(self) -> Array:
        """NaN for a class that is neither present nor predicted; the mean leaves those out."""
        return self._correct_over(self.counts.sum(0) + self.counts.sum(1) - self.counts.diagonal())

    @property
    def class_accuracy(self) -> Array:
        """NaN for a class that is not present."""
        return self._correct_over(self.counts.sum(1))

    @property
    def miou(self) -> float:
        return float(np.nanmean(self.class_iou))

    @property
    def mean_accuracy(self) -> float:
        return float(np.nanmean(self.class_accuracy))

    @property
    def pixel_accuracy(self) -> float:
        return float(self.counts.trace() / self.counts.sum())


def named_scores(names: Iterable[str], scores: Array) -> dict[str, float | None]:
    """Return scores by name, with None for NaN, which JSON lacks."""
    return {name: None if math.isnan(score) else score for name, score in zip(names, scores.tolist(), strict=True)}


def confidence_byte(probability: float) -> int:
    """Return the lowest confidence that stands for at least this probability."""
    return math.ceil(255 * probability)


def sparse_labels_note(labelled_fraction: float) -> str | None:
    """Say so if a score is on strokes or clicks, which avoid the edges and so flatter a model."""
    if labelled_fraction >= MIN_DENSE_FRACTION:
        return None
    return (
        f"Only {labelled_fraction:.1%} of these frames' pixels are labelled, so this is a score on strokes or "
        "partial labels. Whole masks would give a lower one."
    )
