"""One frame as a `tf.train.Example`, in both directions."""

from contextlib import suppress

import tensorflow as tf

from keras_msf.data.loading import Loaded
from keras_msf.frames.decoding import Photo, encode_png
from keras_msf.frames.frame import Array

_FEATURES = {
    "name": tf.io.FixedLenFeature((), tf.string),
    "rgb": tf.io.FixedLenFeature((), tf.string),
    "labels": tf.io.FixedLenFeature((), tf.string),
    "depth": tf.io.FixedLenFeature((), tf.string, ""),
    "depth_scale": tf.io.FixedLenFeature((), tf.float32, 0.0),
}


def _stored_rgb(photo: Photo) -> bytes:
    """Keep a JPEG as it is, unless TensorFlow, which is stricter than Pillow, could not read it back."""
    if photo.jpeg:
        with suppress(tf.errors.InvalidArgumentError):
            decode_rgb(photo.jpeg)
            return photo.jpeg
    return encode_png(photo.rgb)


def encode(frame: Loaded) -> bytes:
    example = tf.train.Example()
    fields = {
        "name": frame.name.encode(errors="replace"),
        "rgb": _stored_rgb(frame.photo),
        "labels": encode_png(frame.labels),
    }
    if frame.depth:
        fields["depth"] = encode_png(frame.depth.counts)
        example.features.feature["depth_scale"].float_list.value.append(frame.depth.metres_per_count)
    if frame.instances is not None:
        fields["instances"] = encode_png(frame.instances)
    for name, content in fields.items():
        example.features.feature[name].bytes_list.value.append(content)
    return example.SerializeToString(deterministic=True)


def decode_rgb(content: tf.Tensor) -> tf.Tensor:
    """Decode JPEG or PNG. TensorFlow's default JPEG arithmetic differs from other decoders'."""
    return tf.io.decode_jpeg(content, channels=3, dct_method="INTEGER_ACCURATE")


def decode(record: tf.Tensor, has_depth: bool) -> dict[str, tf.Tensor]:
    """Return `name`, and `rgb`, `labels` and any `depth` as [H, W, channels]."""
    fields = tf.io.parse_single_example(record, _FEATURES)
    frame = {
        "name": fields["name"],
        "rgb": decode_rgb(fields["rgb"]),
        "labels": tf.io.decode_png(fields["labels"], channels=1),
    }
    if has_depth:
        counts = tf.io.decode_png(fields["depth"], channels=1, dtype=tf.uint16)
        frame["depth"] = tf.cast(counts, tf.float32) * fields["depth_scale"]
    return frame


def decode_instances(record: bytes) -> Array | None:
    stored = tf.train.Example.FromString(record).features.feature["instances"].bytes_list.value
    return tf.io.decode_png(stored[0], channels=1, dtype=tf.uint16).numpy()[..., 0] if stored else None
