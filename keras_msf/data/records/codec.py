"""One frame as a `tf.train.Example`, in both directions, without TensorFlow."""

from typing import Any

import numpy as np

from keras_msf.core import protos
from keras_msf.core.frame import Array, Frame
from keras_msf.data.prepare.loading import DecodedSample
from keras_msf.imaging.decoding import Embedded, read_plane, read_rgb
from keras_msf.imaging.encoding import encode_png

_Example = protos.define(
    {
        "BytesList": {"value": (1, "repeated bytes")},
        "FloatList": {"value": (1, "repeated float")},
        "Feature": {"bytes_list": (1, "BytesList"), "float_list": (2, "FloatList")},
        "Features": {"feature": (1, "map Feature")},
        "Example": {"features": (1, "Features")},
    }
).Example


def encode(frame: DecodedSample, keep_jpeg: bool) -> bytes:
    example = _Example()
    fields = {
        "name": frame.name.encode(errors="replace"),
        "rgb": frame.photo.jpeg if keep_jpeg else encode_png(frame.photo.rgb),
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


def decode_rgb(record: bytes, origin: str) -> Array:
    return read_rgb(Embedded(origin, _Example.FromString(record).features.feature["rgb"].bytes_list.value[0]))


def decode(record: bytes, origin: str) -> Frame:
    features: Any = _Example.FromString(record).features.feature

    def stored(name: str) -> Embedded:
        return Embedded(origin, features[name].bytes_list.value[0])

    def plane(name: str) -> Array | None:
        return read_plane(stored(name)) if name in features else None

    counts = plane("depth")
    depth = None if counts is None else counts * np.float32(features["depth_scale"].float_list.value[0])
    name = stored("name").content.decode()
    return Frame(name, read_rgb(stored("rgb")), depth, read_plane(stored("labels")), plane("instances"))
