"""What a frame looks like, in the few numbers that choosing frames needs. No model is involved."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from keras_msf.core import Array, Size

LAYOUT_LENGTH = 8 * 6 * 3
# Blur that does not show at about a network's working size does no harm.
_MAX_SIDE = 320
_BLANK_DEVIATION, _FLAT_LEVELS, _MAX_NOISE_LEVELS = 2.0, 0.5, 2.0
_MAX_GAIN, _MIN_CHANGE_LEVELS, _CHANGE_IN_DEVIATIONS, _MIN_CHANGED_CELLS = 1.25, 6.0, 0.3, 4


def _sharpness(grey: Array) -> float:
    """Return the ratio of fine detail to coarse, which depends little on the scene. Motion blurs one direction only."""
    padded = np.pad(grey.astype(np.float32), 2, "edge")
    # Noise would pass for detail in a dark frame. This filter leaves little else (Immerkaer, 1996).
    noise = np.median(np.abs(cv2.Sobel(padded, -1, 2, 2)[::4, ::4])) / (6 * 0.6745)
    (height, width), noise_variance = grey.shape, min(float(noise), _MAX_NOISE_LEVELS) ** 2
    ratios = []
    for down, right in ((0, 1), (1, 0), (1, 1), (1, -1)):
        line = [padded[2 + step * down :, 2 + step * right :][:height, :width] for step in range(-2, 3)]
        fine = cv2.norm(line[1] + line[3], 2 * line[2]) ** 2 / grey.size - 6 * noise_variance
        coarse = cv2.norm(line[0], line[4]) ** 2 / grey.size - 2 * noise_variance
        ratios.append((max(fine, 0) + _FLAT_LEVELS**2) / (max(coarse, 0) + _FLAT_LEVELS**2))
    return math.sqrt(min(ratios))


class Appearance(NamedTuple):
    layout: Array
    """Lab colours on an 8x6 grid. Distances between frames are measured on these."""
    thumbnail: Array
    sharpness: float
    """About 0.5 to 1 for a sharp photo, and 0.2 for a smeared one. It is 0 for a blank frame."""

    @classmethod
    def of(cls, rgb: Array) -> "Appearance":
        # Halving is OpenCV's fast case.
        while max(size := Size.of(rgb)) >= 2 * _MAX_SIDE and min(size) > 1:
            rgb = cv2.resize(rgb, (size.width // 2, size.height // 2), interpolation=cv2.INTER_LINEAR)
        scale = min(1, _MAX_SIDE / max(size))
        small = cv2.resize(rgb, [max(1, round(side * scale)) for side in size], interpolation=cv2.INTER_AREA)
        thumbnail = cv2.resize(small, (32, 24), interpolation=cv2.INTER_AREA)
        lab = cv2.cvtColor(thumbnail, cv2.COLOR_RGB2LAB).astype(np.float32)
        layout = cv2.resize(lab, (8, 6), interpolation=cv2.INTER_AREA).ravel()
        is_blank = cv2.meanStdDev(small)[1].max() < _BLANK_DEVIATION
        return cls(layout, thumbnail, 0.0 if is_blank else _sharpness(cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)))

    def is_same_view(self, other: "Appearance") -> bool:
        """Tell whether only noise, vibration or exposure differs. Someone walking past a still camera is a change."""
        first, second = self.thumbnail.astype(np.float32), other.thumbnail.astype(np.float32)
        gain = min(max((first.mean() + 1) / (second.mean() + 1), 1 / _MAX_GAIN), _MAX_GAIN)
        # A brighter exposure cannot brighten what is already white.
        changes = np.minimum(np.abs(first - gain * second), np.abs(first - second))
        is_changed = changes > max(_MIN_CHANGE_LEVELS, _CHANGE_IN_DEVIATIONS * first.std())
        return int(is_changed.any(-1).sum()) < _MIN_CHANGED_CELLS
