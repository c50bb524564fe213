"""Reading images, masks and depth, for preparing and predicting alike. Each file's own EXIF rotation is applied."""

import io
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from keras_msf.core.errors import InputError
from keras_msf.core.frame import Array, Size

# Pillow runs Ghostscript for EPS, and only recognises the others. It opens MPO as JPEG.
_NOT_READ = ("EPS", "WMF", "MPEG", "HDF5", "GRIB", "BUFR", "IPTC")
_SUFFIX_FORMATS = {
    suffix: name
    for suffix, name in Image.registered_extensions().items()
    if name in (*Image.OPEN, "MPO") and name not in _NOT_READ
}
_FORMATS = tuple(name for name in Image.ID if name in _SUFFIX_FORMATS.values())
UNREADABLE_SUFFIXES = frozenset({
    ".heic", ".heif", ".hif", ".avif", ".jxl", ".exr", ".hdr", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf",
    ".rw2",
}) - _SUFFIX_FORMATS.keys()  # fmt: skip
"""Photos all the same, so each counts as a frame and is named when it fails."""
IMAGE_SUFFIXES = UNREADABLE_SUFFIXES | _SUFFIX_FORMATS.keys()
PLANE_SUFFIXES = IMAGE_SUFFIXES | {".npy"}
"""What masks and depth may be."""
_LOSSY_FORMATS = ("JPEG", "MPO", "WEBP", "AVIF")
_DAMAGED = "Copy or export such files again, or move them away."
# A 16-bit picture reaches a quarter of its range. Millimetres indoors and a 12-bit sensor's counts do not.
MIN_WHITE_LEVEL = 64
# By EXIF orientation. `ImageOps.exif_transpose` writes the tags out again, and fails on cameras' malformed ones.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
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
    rotated: bool = False
    """Whether its EXIF tag rotated or mirrored it."""
    jpeg: bytes | None = None
    """The file, where any JPEG decoder gets `rgb` from it."""


class Mask(NamedTuple):
    values: Array
    """Greys or palette indices [H, W], or colours [H, W, 3]."""
    palette: Array | None = None


class _DecodedImage(NamedTuple):
    image: Image.Image
    rotated: bool
    halved: bool
    """Whether Pillow kept only the high byte of 16-bit colour."""
    lossy: bool


def _load(file: Encoded) -> _DecodedImage:
    # Of a camera's raw file, Pillow would read the small preview.
    if isinstance(file, Path) and file.suffix.lower() in UNREADABLE_SUFFIXES:
        remedy = "Convert photos to JPEG or PNG, and float depth to TIFF or NPY."
        raise InputError(f"{file} is {file.suffix[1:].upper()}, which Pillow cannot read.", remedy)
    try:
        with Image.open(file if isinstance(file, Path) else io.BytesIO(file.content), formats=_FORMATS) as image:
            Size(*image.size).within_limit()
            halved = image.mode in ("RGB", "RGBA") and image.format != "BMP" and ";16" in str(image.tile[:1])
            image.load()
            turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
            lossy = image.format in _LOSSY_FORMATS or "jpeg" in str(image.info.get("compression"))
            return _DecodedImage(image if turn is None else image.transpose(turn), turn is not None, halved, lossy)
    except InputError as error:
        raise error.at(file) from error
    except Image.DecompressionBombError as error:
        raise Size.too_large(str(file)) from error
    except (OSError, SyntaxError, ValueError, TypeError, RuntimeError, IndexError, struct.error) as error:
        raise InputError(f"{file} cannot be read as an image: {error}.", _DAMAGED) from error


def _is_array(file: Encoded) -> bool:
    return isinstance(file, Path) and file.suffix.lower() == ".npy"


def _load_array(path: Encoded) -> Array:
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


def read_photo(file: Encoded, keep_jpeg: bool = True) -> Photo:
    image, rotated, halved, _ = _load(file)
    deep_grey = image.mode.startswith("I;16")
    if deep_grey:
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    rgb = np.asarray(image.convert("RGB"))
    # A depth map's invalid pixels are white.
    brightest = rgb.max(initial=0, where=rgb < 255) if deep_grey else rgb.max() if halved else 0
    if image.mode in ("I", "F") or 0 < brightest < MIN_WHITE_LEVEL:
        raise InputError(
            f"{file} has more than 8 bits and no clear white level, like a depth map or a sensor's raw counts.",
            "Give the colour images, as 8 bits or scaled to the whole of 16.",
        )
    plain_jpeg = keep_jpeg and image.format == "JPEG" and image.mode == "RGB" and not rotated
    return Photo(rgb, rotated, file.read_bytes() if plain_jpeg and isinstance(file, Path) else None)


def read_rgb(file: Encoded) -> Array:
    """Return uint8 [H, W, 3], red first."""
    return read_photo(file, keep_jpeg=False).rgb


def _without_alpha(file: Encoded, image: Image.Image) -> Array:
    pixels = np.asarray(image.convert("RGBA"))
    # Editors keep the colour of what was erased, and some tools draw the shape in alpha alone.
    transparent = pixels[..., 3] == 0
    if transparent.any() and ((pixels[..., :3] == pixels[transparent][0, :3]).all(-1) != transparent).any():
        raise InputError(
            f"{file} has shapes in its transparency that its colours lack, or the reverse.",
            "Flatten each mask onto its background's colour.",
        )
    return pixels[..., :3]


def read_mask(file: Encoded) -> Mask:
    """Return a mask as it is stored, except that colours which are all grey become those greys."""
    palette = None
    if _is_array(file):
        values = _load_array(file)
    else:
        image, _, halved, lossy = _load(file)
        if lossy:
            raise InputError(
                f"{file} is JPEG, WebP or AVIF, whose compression alters ids.", "Export the masks again as PNG."
            )
        if halved or image.mode in ("CMYK", "LAB", "YCbCr"):
            raise InputError(f"{file} is neither grey nor 8-bit RGB.", "Save masks as grey, palette or 8-bit RGB PNG.")
        values = _without_alpha(file, image) if image.mode in ("RGBA", "LA", "PA") else np.asarray(image)
        if image.mode == "P":
            palette = np.zeros((256, 3), np.uint8)
            listed = np.reshape(image.getpalette() or [], (-1, 3))
            palette[: len(listed)] = listed
    if values.dtype.kind == "f":
        if not (np.isin(values, np.arange(1 << 16))).all():
            raise InputError(f"{file} holds numbers that are not ids.", "Save masks as integers.")
        values = values.astype(np.uint16)
    if values.ndim == 3 and (values[..., 1:] == values[..., :1]).all():
        values = values[..., 0]
    return Mask(values.astype(np.uint8) if values.dtype == bool else values, palette)


def read_plane(file: Encoded) -> Array:
    """Return a file's numbers as they are."""
    return _load_array(file) if _is_array(file) else np.asarray(_load(file).image)


def _is_widened(depth: Array) -> bool:
    """Tell whether these are an 8-bit picture's values, as floats or stretched to 16 bits."""
    sample = depth[::16]
    if depth.dtype.kind == "f":
        fits = depth.max() == 255 and (sample == sample.round()).all()
    else:
        fits = not (sample % 257).any() or not (sample % 256).any()
    return bool(fits) and len(np.unique(sample)) > 8


def read_depth(file: Encoded) -> Array:
    """Return depth in the file's own unit."""
    depth = read_plane(file)
    if depth.ndim != 2 or depth.dtype.itemsize == 1 or _is_widened(depth):
        raise InputError(
            f"{file} is 8-bit or coloured, or was made from such a picture, so its distances are lost.",
            "Use the sensor's 16-bit or float depth, or leave depth out.",
        )
    return depth
