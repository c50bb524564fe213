"""A split's classes, sizes and depth, gathered one frame at a time."""

from collections import Counter

import numpy as np

from keras_msf.core import VOID, Array, Frame, Size
from keras_msf.core.depth import MAX_METRES

# Steps of 1.2%, from 1 cm.
DEPTH_EDGES = np.geomspace(0.01, MAX_METRES, 1001)


class SplitStatistics:
    def __init__(self) -> None:
        self.frames = 0
        self.sizes: Counter[Size] = Counter()
        self.pixels = np.zeros(256, np.int64)
        self.frames_with = np.zeros(256, np.int64)
        self.depth_histogram = np.zeros(len(DEPTH_EDGES) - 1, np.int64)
        self.holes = 0
        self.nearest, self.farthest = np.inf, 0.0
        self.most_holes = (0.0, "")

    def add(self, frame: Frame) -> Array:
        """Return the frame's pixel count for each label value."""
        histogram = np.bincount(frame.labels.ravel(), minlength=256)
        self.frames += 1
        self.sizes[Size.of(frame.labels)] += 1
        self.pixels += histogram
        self.frames_with += histogram > 0
        if frame.depth is not None:
            measured = frame.depth[frame.depth > 0]
            self.holes += frame.depth.size - measured.size
            self.most_holes = max(self.most_holes, (1 - measured.size / frame.depth.size, frame.name))
            self.nearest = min(self.nearest, float(measured.min(initial=np.inf)))
            self.farthest = max(self.farthest, float(measured.max(initial=0)))
            self.depth_histogram += np.histogram(measured.clip(DEPTH_EDGES[0]), DEPTH_EDGES)[0]
        return histogram

    @property
    def void_fraction(self) -> float:
        return float(self.pixels[VOID] / self.pixels.sum())

    @property
    def hole_fraction(self) -> float:
        return float(self.holes / self.pixels.sum())

    def class_fraction(self, class_id: int) -> float:
        """Of the labelled pixels."""
        return float(self.pixels[class_id] / max(1, self.pixels[:VOID].sum()))

    def depth_quantile(self, fraction: float) -> float:
        counted = self.depth_histogram.cumsum()
        step = int(np.searchsorted(counted, fraction * counted[-1]))
        return float(np.clip(np.sqrt(DEPTH_EDGES[step] * DEPTH_EDGES[step + 1]), self.nearest, self.farthest))
