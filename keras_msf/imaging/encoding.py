"""Pixels as PNG or JPEG bytes."""

import io
from typing import Any

from PIL import Image

from keras_msf.core import Array


def encode_png(pixels: Array, **options: Any) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=2, **options)
    return buffer.getvalue()


def encode_jpeg(rgb: Array, quality: int, **options: Any) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(rgb).save(buffer, "JPEG", quality=quality, **options)
    return buffer.getvalue()
