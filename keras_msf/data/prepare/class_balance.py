"""Median-frequency class weights (Eigen and Fergus, 2015)."""

import numpy as np

from keras_msf.core import Array


class ClassBalance:
    """Counts each class's pixels, and all pixels of the frames in which it appears."""

    def __init__(self, classes: int) -> None:
        self.pixels = np.zeros(classes, np.int64)
        self._frame_pixels = np.zeros(classes, np.int64)

    def add(self, histogram: Array) -> None:
        """Take one frame's pixel count for each of the 256 label values."""
        counts = histogram[: len(self.pixels)]
        self.pixels += counts
        self._frame_pixels += (counts > 0) * histogram.sum()

    def median_frequency_weights(self) -> list[float]:
        """A class with no pixels gets weight 0."""
        present = self.pixels > 0
        frequencies = self.pixels[present] / self._frame_pixels[present]
        weights = np.zeros(len(self.pixels))
        weights[present] = np.median(frequencies) / frequencies
        return weights.tolist()
