"""NV12, NV21 and NV24: a plane of luma, and then one of interleaved chroma. Colours are BT.601, as in OpenCV."""

from typing import Any

import cv2
import numpy as np

from keras_msf.core import Array, InputError, Size

# Bytes for every two pixels.
ENCODINGS = {"nv12": 3, "nv21": 3, "nv24": 6}


def _layout(message: Any, pair_bytes: int) -> tuple[int, int, int]:
    """Return the picture's height, the bytes in a row of luma, and the rows before the chroma.

    ROS long defined `step` and `height` for a single plane, so drivers fill them in several ways.
    """
    width, height, step, length = message.width, message.height, message.step, len(message.data)
    if 2 * length == pair_bytes * width * height:
        return height, width, height
    if length == step * height and 2 * step < 3 * width and not 2 * height % pair_bytes:
        # The height counts the chroma's rows too.
        return 2 * height // pair_bytes, step, 2 * height // pair_bytes
    # Hardware may also pad each plane to a multiple of rows.
    padded = (height + -height % multiple for multiple in (16, 32, 64))
    return height, step, next((rows for rows in padded if 2 * length == pair_bytes * step * rows), height)


def decode(message: Any, encoding: str) -> Array:
    pair_bytes = ENCODINGS[encoding]
    height, stride, luma_rows = _layout(message, pair_bytes)
    size = Size(message.width, height).within_limit()
    if not min(size) or stride < size.width or 2 * len(message.data) < pair_bytes * stride * luma_rows:
        raise InputError(f"the message's {len(message.data):,} bytes do not fill {size}.")
    luma = message.data[: stride * height].reshape(height, stride)[:, : size.width]
    chroma = message.data[stride * luma_rows :]
    if encoding == "nv24":
        # OpenCV lacks NV24, so each pixel becomes a pair of YUY2 pixels.
        chroma = chroma[: 2 * stride * height].reshape(height, -1)[:, : 2 * size.width]
        return cv2.cvtColor(np.stack([luma.repeat(2, 1), chroma], -1), cv2.COLOR_YUV2RGB_YUY2)[:, ::2].copy()
    if size.width % 2 or height % 2:
        raise InputError(f"{size} is not a size that {encoding} can have.")
    planes = np.vstack([luma, chroma[: stride * height // 2].reshape(-1, stride)[:, : size.width]])
    return cv2.cvtColor(planes, cv2.COLOR_YUV2RGB_NV12 if encoding == "nv12" else cv2.COLOR_YUV2RGB_NV21)
