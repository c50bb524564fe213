"""Reading images, masks and depth. EXIF rotation is applied to every file that carries it."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from keras_msf.frames.errors import InputError
from keras_msf.frames.frame import Array, Size

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp"})
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP")
_LOSSY_FORMATS = ("JPEG", "MPO", "WEBP")


def _load(path: Path) -> Image.Image:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            Size(*image.size).within_limit()
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image: {error}") from error


def read_rgb(path: Path) -> Array:
    """Return uint8 [H, W, 3], red first."""
    image = _load(path)
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        raise InputError(f"{path} has one channel of more than 8 bits, like a depth map. Give the colour image.")
    return np.asarray(image.convert("RGB"))


def _has_grey_palette(image: Image.Image) -> bool:
    palette = image.getpalette() or []
    return palette[0::3] == palette[1::3] == palette[2::3]


def read_mask(path: Path) -> Array:
    """Return the id of each pixel: grey values, or a palette's indices."""
    image = _load(path)
    if image.format in _LOSSY_FORMATS or "jpeg" in str(image.info.get("compression")):
        raise InputError(f"{path} is JPEG or WebP, whose compression alters ids. Export the masks again as PNG.")
    ids = np.asarray(image)
    if image.mode == "P" and _has_grey_palette(image) and (np.asarray(image.convert("L")) != ids).any():
        raise InputError(
            f"{path} has a grey palette, and its greys and indices differ, so either could be the ids. "
            "Save the ids as a plain grey PNG."
        )
    if image.mode in ("RGB", "RGBA") and (ids[..., :3] == ids[..., :1]).all():
        ids = ids[..., 0]
    if ids.ndim != 2 or ids.dtype.kind == "f":
        raise InputError(f"{path} holds colours, not ids. Save masks as grey or palette PNG.")
    return ids.astype(np.uint8) if ids.dtype == bool else ids


def read_depth(path: Path) -> Array:
    """Return depth in the file's own unit."""
    depth = np.asarray(_load(path))
    if depth.ndim != 2 or depth.dtype.itemsize == 1:
        raise InputError(f"{path} is 8-bit or coloured, so its distances are lost. Use the 16-bit original.")
    return depth


def is_upright_jpeg(path: Path) -> bool:
    """Tell whether a decoder that ignores EXIF gets the pixels that `read_rgb` does."""
    with Image.open(path, formats=_FORMATS) as image:
        upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        return image.format == "JPEG" and image.mode == "RGB" and upright


def encode_png(pixels: Array, **options: Any) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=2, **options)
    return buffer.getvalue()
