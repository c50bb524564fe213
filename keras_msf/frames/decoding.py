"""Reading images, masks and depth, for preparing and predicting alike. Each file's own EXIF rotation is applied."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin

from keras_msf.frames.errors import InputError
from keras_msf.frames.frame import Array, Size

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp"})
PLANE_SUFFIXES = IMAGE_SUFFIXES | {".npy"}
"""What masks and depth may be."""
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP")
_LOSSY_FORMATS = ("JPEG", "MPO", "WEBP")
_DAMAGED = "Copy or export such files again, or move them away."
# A 16-bit picture reaches a quarter of its range. Millimetres indoors and a 12-bit sensor's counts do not.
_DARKEST_WHITE = 64
# NumPy's default float, which Pillow can unpack but does not list for TIFF.
TiffImagePlugin.OPEN_INFO.setdefault((TiffImagePlugin.II, 1, (3,), 1, (64,), ()), ("F", "F;64F"))


@dataclass(frozen=True)
class Embedded:
    """An image file's bytes from inside another file. `origin` says where, for messages."""

    origin: str
    content: bytes

    def __str__(self) -> str:
        return self.origin


Encoded: TypeAlias = Path | Embedded


class Photo(NamedTuple):
    rgb: Array
    turned: bool = False
    """Whether its EXIF tag rotated or mirrored it."""
    jpeg: bytes | None = None
    """The file, where any JPEG decoder gets `rgb` from it."""


class Mask(NamedTuple):
    values: Array
    """Greys or palette indices [H, W], or colours [H, W, 3]."""
    palette: Array | None = None


class _Loaded(NamedTuple):
    image: Image.Image
    turned: bool
    halved: bool
    """Whether Pillow kept only the high byte of 16-bit colour."""


def _load(file: Encoded) -> _Loaded:
    try:
        with Image.open(file if isinstance(file, Path) else io.BytesIO(file.content), formats=_FORMATS) as image:
            Size(*image.size).within_limit()
            halved = image.mode in ("RGB", "RGBA") and image.format != "BMP" and ";16" in str(image.tile[:1])
            image.load()
            turned = image.getexif().get(ExifTags.Base.Orientation) in range(2, 9)
            ImageOps.exif_transpose(image, in_place=True)
            return _Loaded(image, turned, halved)
    except InputError as error:
        raise error.at(file) from error
    except Image.DecompressionBombError as error:
        raise Size.too_large(str(file)) from error
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{file} cannot be read as an image: {error}.", _DAMAGED) from error


def _is_array(file: Encoded) -> bool:
    return isinstance(file, Path) and file.suffix.lower() == ".npy"


def _load_plane(path: Encoded) -> Array:
    try:
        # Mapping reads the header alone, and never unpickles.
        mapped = np.lib.format.open_memmap(str(path), mode="r")
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as an array of numbers: {error}.", _DAMAGED) from error
    plane = mapped.squeeze() if mapped.ndim > 2 else mapped
    if plane.ndim != 2 or not plane.size or plane.dtype.kind not in "fiub":
        raise InputError(f"{path} holds {plane.dtype} {list(mapped.shape)}.", "Save one [height, width] array a frame.")
    try:
        Size.of(plane).within_limit()
    except InputError as error:
        raise error.at(path) from error
    return np.array(plane, plane.dtype.newbyteorder("="), order="C")


def read_photo(file: Encoded) -> Photo:
    image, turned, halved = _load(file)
    deep_grey = image.mode.startswith("I;16")
    if deep_grey:
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    rgb = np.asarray(image.convert("RGB"))
    if image.mode in ("I", "F") or ((deep_grey or halved) and 0 < rgb.max() < _DARKEST_WHITE):
        raise InputError(
            f"{file} has more than 8 bits and no clear white level, like a depth map or a sensor's raw counts.",
            "Give the colour images, as 8 bits or scaled to the whole of 16.",
        )
    plain_jpeg = isinstance(file, Path) and image.format == "JPEG" and image.mode == "RGB" and not turned
    return Photo(rgb, turned, file.read_bytes() if plain_jpeg and isinstance(file, Path) else None)


def read_rgb(file: Encoded) -> Array:
    """Return uint8 [H, W, 3], red first."""
    return read_photo(file).rgb


def _without_alpha(file: Encoded, image: Image.Image) -> Array:
    pixels = np.asarray(image.convert("RGBA"))
    # Editors keep the colour of what was erased.
    hidden = pixels[pixels[..., 3] == 0][:, :3]
    if (hidden != hidden[:1]).any():
        raise InputError(
            f"{file} has several colours hidden under its transparent pixels.",
            "Flatten each mask onto its background's colour.",
        )
    return pixels[..., :3]


def read_mask(file: Encoded) -> Mask:
    """Return a mask as it is stored, except that colours which are all grey become those greys."""
    palette = None
    if _is_array(file):
        values = _load_plane(file)
    else:
        image, _, halved = _load(file)
        if image.format in _LOSSY_FORMATS or "jpeg" in str(image.info.get("compression")):
            raise InputError(f"{file} is JPEG or WebP, whose compression alters ids.", "Export the masks again as PNG.")
        if halved or image.mode in ("CMYK", "LAB", "YCbCr"):
            raise InputError(f"{file} is neither grey nor 8-bit RGB.", "Save masks as grey, palette or 8-bit RGB PNG.")
        values = _without_alpha(file, image) if image.mode in ("RGBA", "LA", "PA") else np.asarray(image)
        if image.mode == "P":
            palette = np.zeros((256, 3), np.uint8)
            listed = np.reshape(image.getpalette() or [], (-1, 3))
            palette[: len(listed)] = listed
    if values.dtype.kind == "f":
        raise InputError(f"{file} holds fractions, not ids.", "Save masks as integers.")
    if values.ndim == 3 and (values[..., 1:] == values[..., :1]).all():
        values = values[..., 0]
    return Mask(values.astype(np.uint8) if values.dtype == bool else values, palette)


def _is_widened(depth: Array) -> bool:
    """Tell whether 16-bit counts are an 8-bit picture times 257, as editors convert it."""
    return depth.dtype.kind == "u" and not (depth[::16] % 257).any() and len(np.unique(depth[::16])) > 8


def read_depth(file: Encoded) -> Array:
    """Return depth in the file's own unit."""
    depth = _load_plane(file) if _is_array(file) else np.asarray(_load(file).image)
    if depth.ndim != 2 or depth.dtype.itemsize == 1 or _is_widened(depth):
        raise InputError(
            f"{file} is 8-bit or coloured, or was made from such a picture, so its distances are lost.",
            "Use the sensor's 16-bit or float depth, or leave depth out.",
        )
    return depth


def encode_png(pixels: Array, **options: Any) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=2, **options)
    return buffer.getvalue()
