"""Labels and depth as pictures."""

import cv2
import numpy as np

from keras_msf.core.classes import VOID, Classes
from keras_msf.core.frame import Array

_MIN_LISTED_SHARE = 0.001
_LONGEST_NAME = 40
_NARROWEST_WITH_LEGEND = 128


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


def classes_in(*maps: Array) -> list[int]:
    """Return the ids that a legend needs, largest first."""
    pixels = np.max([np.bincount(labels.ravel(), minlength=256)[:VOID] / labels.size for labels in maps], 0)
    return [int(i) for i in np.argsort(-pixels, kind="stable") if pixels[i] >= _MIN_LISTED_SHARE]


def with_legend(picture: Array, labels: Array, classes: Classes) -> Array:
    """Return the picture with the frame's classes listed in its corner, largest first, as far as they fit."""
    height, width = labels.shape
    row = max(12, round(min(height, width) / 30))
    # The id still tells the class where the font lacks the name's letters.
    texts = {i: f"{i} {classes[i][:_LONGEST_NAME]}" for i in classes_in(labels)[: height // row - 1]}
    font = (cv2.FONT_HERSHEY_SIMPLEX, row / 38)
    widest = max((cv2.getTextSize(text, *font, 1)[0][0] for text in texts.values()), default=0)
    drawn = picture.copy()
    if texts and width >= _NARROWEST_WITH_LEGEND:
        gap = row // 4
        panel = drawn[: len(texts) * row + gap, : min(widest + row + 3 * gap, width // 2)]
        canvas = panel // 4
        for line, (class_id, text) in enumerate(texts.items()):
            canvas[line * row + gap : (line + 1) * row, gap:row] = classes.colours[class_id]
            cv2.putText(canvas, text, (row + gap, (line + 1) * row - gap // 2), *font, (255,) * 3, 1, cv2.LINE_AA)
        panel[:] = canvas
    return drawn
