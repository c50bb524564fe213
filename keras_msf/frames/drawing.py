"""Labels and depth as pictures."""

import cv2
import numpy as np

from keras_msf.frames.classes import Classes
from keras_msf.frames.frame import Array


def colour_labels(labels: Array, classes: Classes) -> Array:
    """Return each pixel's class colour; void is black."""
    palette = np.zeros((256, 3), np.uint8)
    palette[: len(classes)] = classes.colours
    return palette[labels]


def overlay(rgb: Array, labels: Array, classes: Classes, opacity: float = 0.5) -> Array:
    return cv2.addWeighted(rgb, 1 - opacity, colour_labels(labels, classes), opacity, 0)


def colour_depth(metres: Array) -> Array:
    """Near is blue, far is red, and holes are black."""
    levels = np.uint8(255 * metres / max(float(metres.max()), 1e-6))
    picture: Array = cv2.applyColorMap(np.asarray(levels), cv2.COLORMAP_TURBO)[..., ::-1] * (metres > 0)[..., None]
    return picture
