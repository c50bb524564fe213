"""Reading images, masks and depth, for preparing and predicting alike. Each file's own EXIF rotation is applied."""

import io
import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin

from keras_msf.core import Array, InputError, Size, as_input_error, errors_at
from keras_msf.core.frame import MAX_PIXELS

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
"""Photos that Pillow cannot read. Each still counts as a frame, so that it is reported and not silently skipped."""
IMAGE_SUFFIXES = UNREADABLE_SUFFIXES | _SUFFIX_FORMATS.keys()
PLANE_SUFFIXES = IMAGE_SUFFIXES | {".npy"}
"""The suffixes of masks and depth."""
_LOSSY_FORMATS = ("JPEG", "MPO", "WEBP", "AVIF")
_DAMAGED = "Copy or export such files again, or move them away."
MAX_FILE_PIXELS = 102_000_000
"""What a 100-megapixel camera saves. A dataset's photo or mask of over `MAX_PIXELS` is reduced as it is read."""
_MAX_REDUCED_PIXELS = 8_000_000
_ONE_LARGE_FILE = threading.Lock()
# Pillow warns from 89 million pixels, a little below our own limit.
warnings.filterwarnings("ignore", r"Image size \((89|9\d|10[01])\d{6} pixels", Image.DecompressionBombWarning)
# A 16-bit picture reaches a quarter of its range. Millimetres indoors and a 12-bit sensor's counts do not.
MIN_WHITE_LEVEL = 64
# By EXIF orientation. `ImageOps.exif_transpose` writes the tags out again, and fails on cameras' malformed ones.
_TRANSPOSES = {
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
    """The file's bytes, if it is a JPEG that any decoder turns into `rgb`."""
    reduced_from: Size | None = None

    @property
    def full_size(self) -> Size:
        """The upright size of the file, in which shapes were drawn."""
        return self.reduced_from or Size.of(self.rgb)


class Mask(NamedTuple):
    values: Array
    """Greys or palette indices [H, W], or colours [H, W, 3]."""
    palette: Array | None = None


class _DecodedImage(NamedTuple):
    image: Image.Image
    rotated: bool
    was_16_bit: bool
    """Whether Pillow kept only the high byte of 16-bit colour."""
    lossy: bool
    full_size: Size


def check_file_size(size: Size) -> Size:
    if size.width * size.height > MAX_FILE_PIXELS:
        raise InputError(f"{size} is over the limit of {MAX_FILE_PIXELS:,} pixels.", "Use a smaller size.")
    return size


def reduced_size(size: Size) -> Size:
    """Divide a size that is over the limit by 2 or 4, at which JPEG decodes directly."""
    pixels = size.width * size.height
    factor = 1 if pixels <= MAX_PIXELS else 2 if pixels <= 4 * _MAX_REDUCED_PIXELS else 4
    return Size(*(-(-side // factor) for side in size))


@contextmanager
def _opened(file: Encoded) -> Iterator[ImageFile.ImageFile]:
    # Pillow would read only the small preview in a camera's raw file.
    if isinstance(file, Path) and file.suffix.lower() in UNREADABLE_SUFFIXES:
        remedy = "Convert photos to JPEG or PNG, and float depth to TIFF or NPY."
        raise InputError(f"{file} is {file.suffix[1:].upper()}, which Pillow cannot read.", remedy)
    failures = (OSError, SyntaxError, ValueError, TypeError, RuntimeError, IndexError, struct.error)
    try:
        with (
            errors_at(file),
            as_input_error(failures, f"{file} cannot be read as an image", _DAMAGED),
            Image.open(file if isinstance(file, Path) else io.BytesIO(file.content), formats=_FORMATS) as image,
        ):
            yield image
    except Image.DecompressionBombError as error:
        raise InputError(f"{file} is far over the limit on a frame's pixels.", "Use a smaller size.") from error


def _orientation(image: Image.Image, stored: Size) -> tuple[Image.Transpose | None, Size]:
    """Return what makes an image upright, and its size then."""
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return _TRANSPOSES.get(orientation), Size(*stored[::-1]) if orientation in (5, 6, 7, 8) else stored


def read_size(file: Encoded) -> Size:
    """Return an image's upright size before any reduction, from the header where that is enough."""
    with _opened(file) as image:
        stored = check_file_size(Size(*image.size))
        # Pillow turns a TIFF upright by itself, and its size says so from the start.
        return stored if image.format == "TIFF" else _orientation(image, stored)[1]


def _load(file: Encoded, resampling: Image.Resampling | None = None) -> _DecodedImage:
    """With a `resampling`, a file over the limit is reduced. Without, it is refused."""
    with _opened(file) as image:
        stored = Size(*image.size)
        target = stored.within_limit() if resampling is None else reduced_size(check_file_size(stored))
        was_16_bit = image.mode in ("RGB", "RGBA") and image.format != "BMP" and ";16" in str(image.tile[:1])
        lossy = image.format in _LOSSY_FORMATS or "jpeg" in str(image.info.get("compression"))
        with nullcontext() if target == stored else _ONE_LARGE_FILE:
            if target != stored:
                image.draft(None, (max(1, target.width - 1), max(1, target.height - 1)))
            image.load()
            transpose, full_size = _orientation(image, stored)
            # Pillow's filters take neither palettes nor 16 bits.
            is_smooth = resampling is not None and image.mode in ("L", "RGB", "CMYK")
            method = resampling if is_smooth else Image.Resampling.NEAREST
            small = image if target == stored else image.resize(target, method)
        upright = small if transpose is None else small.transpose(transpose)
        return _DecodedImage(upright, transpose is not None, was_16_bit, lossy, full_size)


def _is_array(file: Encoded) -> bool:
    return isinstance(file, Path) and file.suffix.lower() == ".npy"


def _load_array(path: Encoded) -> Array:
    with as_input_error((OSError, ValueError), f"{path} cannot be read as an array of numbers", _DAMAGED):
        # Memory-mapping reads the header alone, and never unpickles.
        mapped = np.lib.format.open_memmap(str(path), mode="r")
    plane = mapped.squeeze() if mapped.ndim > 2 else mapped
    if plane.ndim != 2 or not plane.size or plane.dtype.kind not in "fiub":
        raise InputError(f"{path} holds {plane.dtype} {list(mapped.shape)}.", "Save one [height, width] array a frame.")
    with errors_at(path):
        Size.of(plane).within_limit()
    return np.array(plane, plane.dtype.newbyteorder("="), order="C")


def read_photo(file: Encoded, keep_jpeg: bool = True, may_reduce: bool = True) -> Photo:
    image, rotated, was_16_bit, _, full_size = _load(file, Image.Resampling.BOX if may_reduce else None)
    is_16_bit_grey = image.mode.startswith("I;16")
    if is_16_bit_grey:
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    rgb = np.asarray(image.convert("RGB"))
    # White does not count in grey, because it marks a depth map's invalid pixels.
    is_dark = (is_16_bit_grey or was_16_bit) and 0 < rgb.max(initial=0, where=was_16_bit or rgb < 255) < MIN_WHITE_LEVEL
    if is_dark or image.mode in ("I", "F"):
        raise InputError(
            f"{file} has more than 8 bits and no clear white level, like a depth map or a sensor's raw counts.",
            "Give the colour images, as 8 bits or scaled to the whole of 16.",
        )
    if full_size.width * full_size.height > MAX_PIXELS:
        return Photo(rgb, rotated, reduced_from=full_size)
    plain_jpeg = keep_jpeg and image.format == "JPEG" and image.mode == "RGB" and not rotated
    return Photo(rgb, rotated, file.read_bytes() if plain_jpeg and isinstance(file, Path) else None)


def read_rgb(file: Encoded) -> Array:
    """Return uint8 [H, W, 3], red first."""
    return read_photo(file, keep_jpeg=False, may_reduce=False).rgb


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
        image, _, was_16_bit, lossy, _ = _load(file, Image.Resampling.NEAREST)
        if lossy:
            raise InputError(f"{file} is JPEG, WebP or AVIF, whose compression alters ids.", "Export masks as PNG.")
        if was_16_bit or image.mode in ("CMYK", "LAB", "YCbCr"):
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


def _was_8_bit(depth: Array) -> bool:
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
    if depth.ndim != 2 or depth.dtype.itemsize == 1 or _was_8_bit(depth):
        raise InputError(
            f"{file} is 8-bit or coloured, or was made from such a picture, so its distances are lost.",
            "Use the sensor's 16-bit or float depth, or leave depth out.",
        )
    return depth
