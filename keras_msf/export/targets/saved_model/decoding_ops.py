"""Reading JPEG and PNG files inside the SavedModel's graph, as `msf predict` reads them outside it."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_msf.core.depth import INVALID_COUNT
from keras_msf.core.frame import MAX_PIXELS
from keras_msf.imaging.decoding import MIN_WHITE_LEVEL

_PNG_START = b"\x89PNG"
_JPEG_START = b"\xff\xd8\xff"
# A PNG's header has the bit depth at this offset, followed by the colour type.
_BITS_AT, _16_BITS, _16_BIT_GREY = 24, b"\x10", b"\x10\x00"
_ORIENTATION_TAG, _ENTRY_BYTES, _MAX_EXIF_BYTES = 0x0112, 12, 65536


def require(condition: tf.Tensor, message: str, value: tf.Tensor) -> tf.Tensor:
    """Return `value`, or fail the request with INVALID_ARGUMENT."""
    with tf.control_dependencies([tf.debugging.Assert(condition, [message])]):
        return tf.identity(value)


def _has(content: tf.Tensor, start: int, expected: bytes) -> tf.Tensor:
    return tf.strings.substr(content, start, len(expected)) == expected


def _within_pixel_limit(content: tf.Tensor) -> tf.Tensor:
    """Check an image's size from its header, since a small file can decode to gigabytes."""
    is_jpeg = _has(content, 0, _JPEG_START)
    known = is_jpeg | _has(content, 0, _PNG_START)
    content = require(known & (tf.strings.length(content) > 32), "Images must be JPEG or PNG.", content)
    sides = tf.cond(
        is_jpeg,
        lambda: tf.image.extract_jpeg_shape(content)[:2],
        lambda: tf.io.decode_raw(tf.strings.substr(content, 16, 8), tf.int32, little_endian=False),
    )
    pixels = tf.reduce_prod(tf.cast(sides, tf.int64))
    return require(pixels <= MAX_PIXELS, f"The image is over the limit of {MAX_PIXELS:,} pixels.", content)


def _orientation_in(tiff: tf.Tensor) -> tf.Tensor:
    """Read the tag from EXIF's first directory, or 0. Offsets past the end read as 0."""
    data = tf.cast(tf.io.decode_raw(tiff, tf.uint8, fixed_length=_MAX_EXIF_BYTES + 2), tf.int32)
    little = (data[0] == ord("I")) & (data[1] == ord("I"))

    def short(at: tf.Tensor) -> tf.Tensor:
        first, second = (tf.gather(data, tf.minimum(at, _MAX_EXIF_BYTES) + step) for step in (0, 1))
        return tf.where(little, first + 256 * second, 256 * first + second)

    directory = short(tf.where(little, 4, 6))
    entries = directory + 2 + _ENTRY_BYTES * tf.range(short(directory))
    # Some cameras write the value as a long, whose other half is 0.
    values = tf.where(short(entries + 2) == 4, short(entries + 8) + short(entries + 10), short(entries + 8))
    found = tf.reduce_max(tf.concat([[0], tf.where(short(entries) == _ORIENTATION_TAG, values, 0)], 0))
    return tf.where(short(2) == 42, found, 0)


def _orientation(content: tf.Tensor) -> tf.Tensor:
    """Like Pillow, take XMP's value where EXIF has none."""

    def after(marker: Any, read: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
        parts = tf.raw_ops.StringSplitV2(input=[content], sep=marker, maxsplit=1).values
        return tf.cond(tf.size(parts) > 1, lambda: read(parts[-1]), lambda: tf.constant(0))

    def first_digit(text: tf.Tensor) -> tf.Tensor:
        data = tf.cast(tf.io.decode_raw(text, tf.uint8, fixed_length=3), tf.int32)
        return tf.where(data[0] == ord(">"), data[1], data[2]) - ord("0")

    tag = after(tf.where(_has(content, 0, _JPEG_START), b"Exif\0\0", b"eXIf"), _orientation_in)
    return tf.cond(tag > 0, lambda: tag, lambda: after(b"tiff:Orientation", first_digit))


def _upright(image: tf.Tensor, content: tf.Tensor) -> tf.Tensor:
    tag = _orientation(content)

    def reorient() -> tf.Tensor:
        transposed = tf.cond(tag >= 5, lambda: tf.transpose(image, (1, 0, 2)), lambda: image)
        flips = tf.stack([tf.reduce_any(tag == tags) for tags in ([3, 4, 7, 8], [2, 3, 6, 7])])
        return tf.reverse(transposed, tf.where(flips)[:, 0])

    return tf.ensure_shape(tf.cond((tag >= 2) & (tag <= 8), reorient, lambda: image), image.shape)


def decode_rgb(content: tf.Tensor) -> tf.Tensor:
    content = _within_pixel_limit(content)
    is_16_bit = _has(content, 0, _PNG_START) & _has(content, _BITS_AT, _16_BITS)
    message = "rgb_bytes must be colour. A 16-bit PNG that is grey or very dark looks like depth or raw sensor data."
    content = require(~(is_16_bit & _has(content, _BITS_AT, _16_BIT_GREY)), message, content)
    # This decodes PNG too. TensorFlow's default JPEG arithmetic differs from other decoders'.
    rgb = tf.io.decode_jpeg(content, channels=3, dct_method="INTEGER_ACCURATE")
    is_bright = tf.cond(is_16_bit, lambda: tf.reduce_max(rgb) >= MIN_WHITE_LEVEL, lambda: tf.constant(True))
    return _upright(require(is_bright, message, rgb), content)


def decode_depth(content: tf.Tensor, rgb: tf.Tensor) -> tf.Tensor:
    """Return metres. An empty file stands for no depth."""

    def decode() -> tf.Tensor:
        checked = _within_pixel_limit(content)
        # The decoder would silently scale 8 bits up to 16.
        is_depth = _has(checked, 0, _PNG_START) & _has(checked, _BITS_AT, _16_BIT_GREY)
        checked = require(is_depth, "depth_bytes must be a 16-bit grey PNG in millimetres.", checked)
        counts = _upright(tf.cast(tf.io.decode_png(checked, 1, tf.uint16), tf.float32), checked)[..., 0]
        return tf.where(counts == INVALID_COUNT, 0.0, counts * 0.001)

    return tf.cond(content == b"", lambda: tf.zeros(tf.shape(rgb)[:2]), decode)
