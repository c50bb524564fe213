"""The SavedModel and its three signatures."""

import json
from pathlib import Path

import keras
import tensorflow as tf

from keras_msf.frames.frame import MAX_PIXELS
from keras_msf.inference.signature import frame_specs, label_frames
from keras_msf.models import SegmentationNetwork

_PNG_START = b"\x89PNG"
_JPEG_START = b"\xff\xd8\xff"
# From a PNG's header: 16 bits, grey.
_DEPTH_FORMAT_AT, _DEPTH_FORMAT = 24, b"\x10\x00"


def _require(condition: tf.Tensor, message: str, value: tf.Tensor) -> tf.Tensor:
    """Return `value`, or fail the request with INVALID_ARGUMENT."""
    with tf.control_dependencies([tf.debugging.Assert(condition, [message])]):
        return tf.identity(value)


def _within_pixel_limit(content: tf.Tensor) -> tf.Tensor:
    """Check an image's size from its header, since a small file can decode to gigabytes."""
    is_jpeg = tf.strings.substr(content, 0, 3) == _JPEG_START
    known = is_jpeg | (tf.strings.substr(content, 0, 4) == _PNG_START)
    content = _require(known & (tf.strings.length(content) > 32), "Images must be JPEG or PNG.", content)
    sides = tf.cond(
        is_jpeg,
        lambda: tf.image.extract_jpeg_shape(content)[:2],
        lambda: tf.io.decode_raw(tf.strings.substr(content, 16, 8), tf.int32, little_endian=False),
    )
    pixels = tf.reduce_prod(tf.cast(sides, tf.int64))
    return _require(pixels <= MAX_PIXELS, f"The image is over the limit of {MAX_PIXELS:,} pixels.", content)


def _decode_depth(content: tf.Tensor, rgb: tf.Tensor) -> tf.Tensor:
    def decode() -> tf.Tensor:
        checked = _within_pixel_limit(content)
        # The decoder would stretch 8 bits to 16 without a word.
        is_depth = tf.strings.substr(checked, _DEPTH_FORMAT_AT, 2) == _DEPTH_FORMAT
        checked = _require(is_depth, "depth_bytes must be a 16-bit grey PNG in millimetres.", checked)
        return tf.cast(tf.io.decode_png(checked, 1, tf.uint16)[..., 0], tf.float32) * 0.001

    return tf.cond(content == b"", lambda: tf.zeros(tf.shape(rgb)[:2]), decode)


def write_saved_model(network: SegmentationNetwork, path: Path) -> None:
    uses_depth = network.uses_depth
    description = json.dumps(network.info.to_json())

    # One traced function, so that both signatures share one copy of the network's graph.
    @tf.function(input_signature=[frame_specs(uses_depth)], autograph=False)
    def label(frames: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        if uses_depth:
            aligned = tf.reduce_all(tf.shape(frames["rgb"])[:3] == tf.shape(frames["depth"]))
            frames = frames | {"depth": _require(aligned, "depth must have the size of rgb.", frames["depth"])}
        return label_frames(network, frames)

    def label_files(contents: list[tf.Tensor]) -> tf.Tensor:
        # This decodes PNG too. TensorFlow's default JPEG arithmetic differs from other decoders'.
        frame = {"rgb": tf.io.decode_jpeg(_within_pixel_limit(contents[0]), channels=3, dct_method="INTEGER_ACCURATE")}
        if uses_depth:
            frame["depth"] = _decode_depth(contents[1], frame["rgb"])
        labels = label({name: plane[None] for name, plane in frame.items()})["labels"]
        return tf.io.encode_png(labels[0, ..., None])

    def encoded(*contents: tf.Tensor) -> dict[str, tf.Tensor]:
        paired = tf.size(contents[0]) == tf.size(contents[-1])
        first = _require(paired, "rgb_bytes and depth_bytes must be equally many.", contents[0])
        # One frame at a time, because a batch may mix sizes.
        pictures = tf.map_fn(label_files, [first, *contents[1:]], parallel_iterations=1, fn_output_signature=tf.string)
        return {"labels_bytes": pictures}

    specs = frame_specs(uses_depth)
    endpoints = {
        "serving_default": (lambda *planes: label(dict(zip(specs, planes, strict=True))), list(specs.values())),
        "encoded": (encoded, [tf.TensorSpec((None,), tf.string, f"{name}_bytes") for name in specs]),
        "info": (
            lambda index: {"info": tf.fill(tf.shape(index), description)},
            [tf.TensorSpec((None,), tf.int32, "index")],
        ),
    }
    archive = keras.export.ExportArchive()
    archive.track(network)
    for name, (function, signature) in endpoints.items():
        archive.add_endpoint(name, tf.function(function, input_signature=signature, autograph=False))
    archive.write_out(str(path), verbose=False)
