"""Enlarging a label map without steps, in NumPy. models/label_maps.py does the same inside a graph."""

import cv2
import numpy as np

from keras_msf.core.frame import Array, Size, resize_nearest

_MIN_MARGIN = 8


def resize_labels(labels: Array, confidence: Array | None, size: Size) -> Array:
    """Between two classes, the outline lies where their margins over an even chance, interpolated, are equal."""
    present = Size.of(labels)
    if confidence is None or (size.width <= present.width and size.height <= present.height):
        return resize_nearest(labels, size)
    padded, window = cv2.copyMakeBorder(labels, 1, 1, 1, 1, cv2.BORDER_REPLICATE), np.ones((2, 2), np.uint8)
    # Of the four pixels around each corner.
    highest, lowest = (extreme(padded, window)[1:, 1:] for extreme in (cv2.dilate, cv2.erode))
    is_lower = cv2.dilate(labels, np.ones((3, 3), np.uint8)) > labels
    higher_score = np.maximum(confidence, 128 + _MIN_MARGIN)
    score = cv2.resize(np.where(is_lower, 255 - higher_score, higher_score), size, interpolation=cv2.INTER_LINEAR)
    columns, rows = (
        ((2 * np.arange(length) + 1) * have + length) // (2 * length)
        for have, length in zip(present, size, strict=True)
    )
    highest, lowest = (corners.take(columns, 1).take(rows, 0) for corners in (highest, lowest))
    return cv2.copyTo(highest, cv2.compare(score, np.full((1, 1), 128.0), cv2.CMP_GE), lowest)
