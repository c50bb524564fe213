"""One frame as a `tf.train.Example`, in both directions."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf

from keras_msf.data.sample import Sample, Source
from keras_msf.frames import decoding
from keras_msf.frames.depth import DepthUnit, metres_per_unit, to_metres
from keras_msf.frames.errors import InputError
from keras_msf.frames.frame import Array, Size

_LARGEST_COUNT = 65535
_FEATURES = {
    "name": tf.io.FixedLenFeature((), tf.string),
    "rgb": tf.io.FixedLenFeature((), tf.string),
    "labels": tf.io.FixedLenFeature((), tf.string),
    "depth": tf.io.FixedLenFeature((), tf.string, ""),
    "depth_scale": tf.io.FixedLenFeature((), tf.float32, 0.0),
}


@dataclass(frozen=True)
class EncodedFrame:
    record: bytes
    size: Size
    label_histogram: Array
    has_measured_depth: bool


def _map_ids(sample: Sample, source: Source) -> Array:
    mask = decoding.read_mask(sample.labels)
    values = np.unique(mask).tolist()
    if unknown := [value for value in values if value not in source.id_table]:
        raise InputError(
            f"{sample.labels} holds the ids {unknown[:10]}, which name none of the {len(source.classes)} classes. "
            "Name them in classes.txt, or mend the mask."
        )
    table = np.zeros(max(values) + 1, np.uint8)
    table[values] = [source.id_table[value] for value in values]
    labels: Array = table[mask]
    return labels


def read_depth_counts(path: Path, unit: DepthUnit | None) -> tuple[Array, float]:
    """Return 16-bit counts and metres per count. A sensor's own counts are kept exactly."""
    depth = decoding.read_depth(path)
    try:
        metres = to_metres(depth, unit)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    finest = 1e-4 if depth.dtype.kind == "f" or unit is None else metres_per_unit(unit)
    scale = max(finest, float(metres.max()) / _LARGEST_COUNT)
    return np.rint(metres / scale).astype(np.uint16), scale


def _stored_rgb(path: Path, rgb: Array) -> bytes:
    """Keep a JPEG as it is, unless TensorFlow, which is stricter than Pillow, could not read it back."""
    if decoding.is_upright_jpeg(path):
        with suppress(tf.errors.InvalidArgumentError):
            decode_rgb(content := path.read_bytes())
            return content
    return decoding.encode_png(rgb)


def encode(sample: Sample, source: Source) -> EncodedFrame:
    """Read and check a sample's files."""
    rgb = decoding.read_rgb(sample.rgb)
    labels = _map_ids(sample, source)
    sizes = {sample.labels: Size.of(labels)}
    example = tf.train.Example()
    fields = {
        "name": sample.name.encode(errors="replace"),
        "rgb": _stored_rgb(sample.rgb, rgb),
        "labels": decoding.encode_png(labels),
    }
    if sample.depth:
        counts, scale = read_depth_counts(sample.depth, source.depth_unit)
        sizes[sample.depth] = Size.of(counts)
        fields["depth"] = decoding.encode_png(counts)
        example.features.feature["depth_scale"].float_list.value.append(scale)
    for path, size in sizes.items():
        if size != Size.of(rgb):
            raise InputError(f"{path} is {size}, but {sample.rgb} is {Size.of(rgb)}. They must be aligned.")
    for name, content in fields.items():
        example.features.feature[name].bytes_list.value.append(content)
    histogram = np.bincount(labels.ravel(), minlength=256)
    measured = sample.depth is not None and bool(counts.any())
    return EncodedFrame(example.SerializeToString(deterministic=True), Size.of(rgb), histogram, measured)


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
