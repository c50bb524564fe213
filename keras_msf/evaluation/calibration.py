"""How far a model's confidence is from the probability that it is right, and what a threshold on it buys."""

import numpy as np

from keras_msf.core import VOID, Array, Classes
from keras_msf.core.scores import confidence_byte, named_scores

_BINS = 16
THRESHOLDS = (0.0, 0.5, 0.7, 0.9)


class Calibration:
    def __init__(self, classes: Classes) -> None:
        self._classes = classes
        # By predicted class, by confidence, then wrong and right.
        self._pixels = np.zeros((len(classes), 256, 2), np.int64)

    def add(self, truth: Array, predicted: Array, confidence: Array) -> None:
        cells = (512 * predicted.astype(np.int32) + 2 * confidence.astype(np.int32) + (truth == predicted))[
            truth != VOID
        ]
        self._pixels += np.bincount(cells, minlength=self._pixels.size).reshape(self._pixels.shape)

    @property
    def error(self) -> float | None:
        """The expected calibration error: the mean gap between confidence and accuracy, in bins of equal width."""
        pixels = self._pixels.sum(0)
        gaps = pixels.sum(1) * np.arange(256) / 255 - pixels[:, 1]
        return float(np.abs(gaps.reshape(_BINS, -1).sum(1)).sum() / pixels.sum()) if pixels.any() else None

    def by_threshold(self) -> dict[str, dict[str, dict[str, float | None]]]:
        """Of each class's predicted pixels: the fraction that a threshold keeps, and how many of those are right."""
        if not self._pixels.any():
            return {}
        scores = {}
        for threshold in THRESHOLDS:
            kept = self._pixels[:, confidence_byte(threshold) :].sum(1)
            with np.errstate(invalid="ignore"):
                found = {"precision": kept[:, 1] / kept.sum(1), "coverage": kept.sum(1) / self._pixels.sum((1, 2))}
            scores[f"{threshold:g}"] = {name: named_scores(self._classes, values) for name, values in found.items()}
        return scores
