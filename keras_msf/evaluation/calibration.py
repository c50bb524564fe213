"""How far a model's confidence is from the probability that it is right."""

import numpy as np

from keras_msf.core import VOID, Array

_BINS = 16


class Calibration:
    def __init__(self) -> None:
        # By confidence, then wrong and right.
        self._pixels = np.zeros((256, 2), np.int64)

    def add(self, truth: Array, predicted: Array, confidence: Array) -> None:
        cells = (2 * confidence.astype(np.uint16) + (truth == predicted))[truth != VOID]
        self._pixels += np.bincount(cells, minlength=self._pixels.size).reshape(self._pixels.shape)

    @property
    def error(self) -> float | None:
        """The expected calibration error: the mean gap between confidence and accuracy, in bins of equal width."""
        gaps = self._pixels.sum(1) * np.arange(256) / 255 - self._pixels[:, 1]
        total = self._pixels.sum()
        return float(np.abs(gaps.reshape(_BINS, -1).sum(1)).sum() / total) if total else None
