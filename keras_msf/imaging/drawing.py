"""Labels and depth as pictures."""

from functools import lru_cache

import cv2
import numpy as np

from keras_msf.core import VOID, Array, Classes

_MIN_LISTED_FRACTION = 0.001
_MAX_NAME_LENGTH = 40
_MIN_WIDTH_FOR_LEGEND = 128
_LEGEND_GREY = 32


def colour_labels(labels: Array, classes: Classes) -> Array:
    """Return each pixel's class colour; void is black."""
    palette = np.zeros((256, 3), np.uint8)
    palette[: len(classes)] = classes.colours
    # OpenCV is ten times as fast, but takes only images.
    return cv2.applyColorMap(np.asarray(labels, np.uint8), palette[:, None]) if labels.ndim == 2 else palette[labels]


def overlay(rgb: Array, labels: Array, classes: Classes, opacity: float = 0.5) -> Array:
    return cv2.addWeighted(rgb, 1 - opacity, colour_labels(labels, classes), opacity, 0)


def colour_depth(metres: Array) -> Array:
    """Near is blue, far is red, and holes are black."""
    levels = np.uint8(255 * metres / max(float(metres.max()), 1e-6))
    picture: Array = cv2.applyColorMap(np.asarray(levels), cv2.COLORMAP_TURBO)[..., ::-1] * (metres > 0)[..., None]
    return picture


def classes_in(*maps: Array) -> list[int]:
    """Return the ids that a legend needs, largest first."""
    fractions = np.max([np.bincount(labels.ravel(), minlength=256)[:VOID] / labels.size for labels in maps], 0)
    return [int(i) for i in np.argsort(-fractions, kind="stable") if fractions[i] >= _MIN_LISTED_FRACTION]


@lru_cache(8)
def _legend_texts(classes: Classes, font: tuple[int, float]) -> tuple[list[str], int]:
    """Return each class's text, and the widest one's width. The id identifies a name that the font cannot draw."""
    texts = [f"{class_id} {name[:_MAX_NAME_LENGTH]}" for class_id, name in enumerate(classes)]
    return texts, max(cv2.getTextSize(text, *font, 1)[0][0] for text in texts)


def with_legend(picture: Array, labels: Array, classes: Classes) -> Array:
    """Return the picture with a strip on its right that lists the frame's classes, or the largest that fit, by id.

    The strip's width depends on the picture's size and on all the classes, so it is the same throughout a video.
    """
    height, width = labels.shape
    if width < _MIN_WIDTH_FOR_LEGEND:
        return picture
    row = max(12, round(min(height, width) / 25))
    gap, font = row // 4, (cv2.FONT_HERSHEY_SIMPLEX, row / 38)
    texts, text_width = _legend_texts(classes, font)
    # Video codecs need an even width.
    strip = np.full((height, (row + text_width + 3 * gap) // 2 * 2, 3), _LEGEND_GREY, np.uint8)
    for line, class_id in enumerate(sorted(classes_in(labels)[: (height - gap) // row])):
        bottom = (line + 1) * row
        strip[bottom - row + gap : bottom, gap:row] = classes.colours[class_id]
        cv2.rectangle(strip, (gap, bottom - row + gap), (row - 1, bottom - 1), (160, 160, 160))
        cv2.putText(strip, texts[class_id], (row + gap, bottom - gap // 2), *font, (255, 255, 255), 1, cv2.LINE_AA)
    return np.hstack([picture, strip])
