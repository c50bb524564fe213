"""Recognising a frame after it was saved again, compressed or resized, without keeping its picture.

A fingerprint is 23 fixed random projections of a 64x48 thumbnail, and a tolerance. Projections preserve the
distance between thumbnails. A perceptual hash would not: it takes a fixed camera's frames for copies of each other.
Models store fingerprints, so their definition must never change.
"""

import base64
import hashlib
import math
from collections.abc import Iterable

import cv2
import numpy as np
from PIL import Image

from keras_msf.core import Array

_VALUES, _PROJECTIONS, _STEPS_PER_LEVEL = 64 * 48 * 3, 23, 4
_BITS = np.unpackbits(np.frombuffer(hashlib.shake_128(b"keras_msf").digest(_PROJECTIONS * _VALUES // 8), np.uint8))
_MATRIX = (_BITS.reshape(_PROJECTIONS, _VALUES).astype(np.float32) * 2 - 1) * (_STEPS_PER_LEVEL / math.sqrt(_VALUES))
# JPEG alters colour more than brightness.
_DESATURATE = 0.4 * np.eye(3) + 0.6 * np.array([[0.299], [0.587], [0.114]])
_STORED = np.dtype("<i2")


def _thumbnail(rgb: Array) -> Array:
    image = Image.fromarray(np.ascontiguousarray(rgb))
    return np.asarray(image.resize((64, 48), Image.Resampling.BILINEAR), np.float32)


def _project(small: Array, pixels: int) -> Array:
    # In grey levels. The fewer pixels that a thumbnail's pixel averages, the more of JPEG's error remains.
    levels = min(0.4 + 450 / math.sqrt(pixels), 6.0)
    tolerance = levels * _STEPS_PER_LEVEL * math.sqrt(_PROJECTIONS)
    return np.rint([*_MATRIX @ cv2.transform(small, _DESATURATE).ravel(), tolerance]).astype(_STORED)


def fingerprint(rgb: Array) -> Array:
    return _project(_thumbnail(rgb), rgb[..., 0].size)


def with_mirrored(rgb: Array) -> Array:
    """Return the fingerprints of a frame and of its mirror image."""
    small = _thumbnail(rgb)
    return stack(_project(view, rgb[..., 0].size) for view in (small, cv2.flip(small, 1)))


def with_thumbnail(rgb: Array) -> tuple[Array, Array]:
    """Return a frame's fingerprint, and 32x24 float32 colours that are alike from any resolution."""
    small = _thumbnail(rgb)
    return _project(small, rgb[..., 0].size), cv2.blur(small, (3, 3)).reshape(24, 2, 32, 2, 3).mean((1, 3))


def stack(fingerprints: Iterable[Array]) -> Array:
    return np.array(list(fingerprints), _STORED).reshape(-1, _PROJECTIONS + 1)


def union(*sets: Array) -> Array:
    return np.unique(np.concatenate([stack([]), *sets]), axis=0)


def to_text(fingerprints: Array) -> str:
    return base64.b64encode(fingerprints.tobytes()).decode()


def from_text(text: str | bytes) -> Array:
    return np.frombuffer(base64.b64decode(text), _STORED).reshape(-1, _PROJECTIONS + 1)


def are_copies(first: Array, second: Array) -> Array:
    """Return a matrix that says which of the first frames are copies of which of the second."""
    a, b = first[:, :-1].astype(np.float64), second[:, :-1].astype(np.float64)
    squares = (a**2).sum(1)[:, None] + (b**2).sum(1) - 2 * a @ b.T
    return squares <= np.maximum(first[:, -1:], second[:, -1]).astype(np.float64) ** 2


def among(fingerprints: Array, known: Array) -> Array:
    """Tell for each frame whether it is a copy of a known one."""
    if not (len(known) and len(fingerprints)):
        return np.zeros(len(fingerprints), bool)
    # Imported here, because a robot has no SciPy.
    from scipy.spatial import KDTree

    distances, nearest = KDTree(known[:, :-1]).query(fingerprints[:, :-1])
    return distances <= np.maximum(fingerprints[:, -1], known[nearest, -1])
