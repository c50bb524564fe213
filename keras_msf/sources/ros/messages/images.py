"""The pixels of `sensor_msgs/Image` and `sensor_msgs/CompressedImage` messages."""

import struct
from typing import Any

import cv2
import numpy as np

from keras_msf.core import Array, InputError, Size, as_input_error
from keras_msf.imaging.decoding import Embedded, read_depth, read_rgb
from keras_msf.sources.ros.messages import rvl, semi_planar

# Channels, and OpenCV's conversion. It names Bayer patterns by their second row, and ROS by the first.
_COLOUR = {
    "rgb8": (3, None),
    **dict.fromkeys(("bgr8", "8uc3"), (3, cv2.COLOR_BGR2RGB)),
    "rgba8": (4, cv2.COLOR_RGBA2RGB),
    **dict.fromkeys(("bgra8", "8uc4"), (4, cv2.COLOR_BGRA2RGB)),
    **dict.fromkeys(("mono8", "8uc1"), (1, cv2.COLOR_GRAY2RGB)),
    "bayer_rggb8": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr8": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg8": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg8": (1, cv2.COLOR_BayerGB2RGB),
    **dict.fromkeys(("yuv422", "uyvy"), (2, cv2.COLOR_YUV2RGB_UYVY)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), (2, cv2.COLOR_YUV2RGB_YUY2)),
}
# Each 16-bit encoding, and the 8-bit one with the same layout.
_WIDE_COLOUR = {name.replace("8", "16"): name for name in _COLOUR if "8" in name and name != "8uc1"}
_SENSOR_BITS = (8, 10, 12, 14, 16)
_DEPTH_TYPES = {"16uc1": "u2", "mono16": "u2", "32fc1": "f4"}
_DEPTH_HEADER = struct.Struct("<iff")
_RVL_HEADER = struct.Struct("<II")


def is_compressed(message: Any) -> bool:
    return hasattr(message, "format")


def encoding_of(message: Any) -> str:
    """For a compressed message, that of the image before it was compressed."""
    # cv_bridge gives only the file's type. A PNG's header has its bit depth and colour type at this offset.
    if is_compressed(message) and message.format == "png" and bytes(message.data[24:26]) == bytes([16, 0]):
        return "mono16"
    return (message.format.partition(";")[0] if is_compressed(message) else message.encoding).strip().lower()


def is_grey(message: Any) -> bool:
    return encoding_of(message) in ("mono8", "8uc1", "mono16")


def is_depth(message: Any, topic: str) -> bool:
    # RealSense's own recorder calls depth mono16, as thermal cameras call their pictures.
    encoding = encoding_of(message)
    return encoding in _DEPTH_TYPES and (encoding != "mono16" or "depth" in topic.lower())


def _raw_pixels(message: Any, kind: str, channels: int) -> Array:
    size = Size(message.width, message.height).within_limit()
    stored = np.dtype(kind).newbyteorder(">" if message.is_bigendian else "<")
    row = size.width * channels * stored.itemsize
    if not min(size) or message.step < row or len(message.data) < message.step * size.height:
        raise InputError(f"the message's {len(message.data):,} bytes do not fill {size}.")
    rows = message.data[: message.step * size.height].reshape(size.height, -1)[:, :row]
    return np.ascontiguousarray(rows).view(stored).astype(kind).reshape(size.height, size.width, channels)


def is_16_bit(message: Any) -> bool:
    """Tell whether this is uncompressed 16-bit colour."""
    return not is_compressed(message) and encoding_of(message) in _WIDE_COLOUR


def bits_used(message: Any) -> int:
    """Return the fewest bits that a sensor could have. Many drivers put 10 or 12 into the low end of 16."""
    channels, _ = _COLOUR[_WIDE_COLOUR.get(encoding_of(message), "mono8")]
    brightest = int(_raw_pixels(message, "u2", channels)[..., :3].max())
    return next(bits for bits in _SENSOR_BITS if brightest < 1 << bits)


def colour(message: Any, bits: int | None = None) -> Array:
    """Return uint8 [H, W, 3], red first. 16-bit colour is white at `bits` bits, by default its own `bits_used`."""
    encoding = _WIDE_COLOUR.get(encoding_of(message), encoding_of(message))
    if is_compressed(message):
        pixels = read_rgb(Embedded("the message", message.data.tobytes()))
        # A Bayer mosaic is compressed as a grey picture. Any other encoding was converted first.
        is_mosaic = encoding.startswith("bayer") and encoding in _COLOUR
        return cv2.cvtColor(pixels[..., 0], _COLOUR[encoding][1] or 0) if is_mosaic else pixels
    if encoding in semi_planar.ENCODINGS:
        return semi_planar.decode(message, encoding)
    if encoding not in _COLOUR:
        known = ", ".join([*_COLOUR, *semi_planar.ENCODINGS, *_WIDE_COLOUR])
        raise InputError(f"{message.encoding} is not a colour encoding.", f"These are: {known}.")
    channels, conversion = _COLOUR[encoding]
    if is_16_bit(message):
        pixels = (_raw_pixels(message, "u2", channels) >> ((bits or bits_used(message)) - 8)).astype(np.uint8)
    else:
        pixels = _raw_pixels(message, "u1", channels)
    try:
        return pixels if conversion is None else cv2.cvtColor(pixels, conversion)
    except cv2.error as error:
        raise InputError(f"{Size.of(pixels)} is not a size that {encoding} can have.") from error


def _compressed_depth(message: Any) -> Array:
    content = message.data.tobytes()
    _, numerator, offset = _DEPTH_HEADER.unpack_from(content)
    content = content[_DEPTH_HEADER.size :]
    if message.format.strip().endswith("rvl"):
        counts = rvl.decode(content[_RVL_HEADER.size :], Size(*_RVL_HEADER.unpack_from(content)).within_limit())
    else:
        counts = read_depth(Embedded("the message", content))
    if encoding_of(message) != "32fc1":
        return counts
    # Floats are sent as inverse depth.
    return np.divide(numerator, counts - np.float32(offset), out=np.zeros(counts.shape, np.float32), where=counts > 0)


def depth(message: Any) -> Array:
    """Return 16-bit counts or float metres."""
    encoding = encoding_of(message)
    if encoding not in _DEPTH_TYPES or (is_compressed(message) and "jpeg" in message.format):
        stored_as = message.format if is_compressed(message) else encoding
        raise InputError(
            f"its depth is 8-bit or coloured ({stored_as}), so its distances are lost.",
            "Record the raw topic or its /compressedDepth, not /compressed.",
        )
    if not is_compressed(message):
        return _raw_pixels(message, _DEPTH_TYPES[encoding], 1)[..., 0]
    if "compressedDepth" not in message.format:
        return read_depth(Embedded("the message", message.data.tobytes()))
    with as_input_error((struct.error, ValueError), "its compressedDepth is damaged"):
        return _compressed_depth(message)
