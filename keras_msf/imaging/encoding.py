"""Pixels as PNG or JPEG bytes."""

import io
import struct
from collections.abc import Mapping
from itertools import starmap
from typing import Any

import numpy as np
from isal import isal_zlib
from PIL import Image

from keras_msf.core import Array, Size

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_GREY, _COLOUR, _FILTER_UP = 0, 2, 2


def encode_png(pixels: Array, **options: Any) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=2, **options)
    return buffer.getvalue()


def _chunk(kind: bytes, content: bytes) -> bytes:
    return (
        struct.pack(">I4s", len(content), kind)
        + content
        + struct.pack(">I", isal_zlib.crc32(content, isal_zlib.crc32(kind)))
    )


def encode_png_quickly(pixels: Array, text: Mapping[str, str]) -> bytes:
    """For 8-bit grey or colour. Pillow tries several filters on each row, and takes six times as long in all."""
    rows = pixels.reshape(len(pixels), -1)
    lines = np.full((len(rows), 1 + rows.shape[1]), _FILTER_UP, np.uint8)
    lines[0, 1:] = rows[0]
    np.subtract(rows[1:], rows[:-1], out=lines[1:, 1:])
    header = struct.pack(">2I5B", *Size.of(pixels), 8, _GREY if pixels.ndim == 2 else _COLOUR, 0, 0, 0)
    notes = [(b"tEXt", f"{key}\0{value}".encode("latin-1")) for key, value in text.items()]
    chunks = [(b"IHDR", header), *notes, (b"IDAT", isal_zlib.compress(lines.data, 1)), (b"IEND", b"")]
    return _PNG_SIGNATURE + b"".join(starmap(_chunk, chunks))


def encode_jpeg(rgb: Array, quality: int, **options: Any) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(rgb).save(buffer, "JPEG", quality=quality, **options)
    return buffer.getvalue()
