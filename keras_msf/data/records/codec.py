"""One frame as a `tf.train.Example`, in both directions, without TensorFlow."""

import numpy as np

from keras_msf.core import VOID, Array, Frame
from keras_msf.data.records.example_pb2 import Example  # type: ignore[attr-defined]
from keras_msf.data.sample import DecodedSample
from keras_msf.imaging.decoding import Embedded, read_plane, read_rgb
from keras_msf.imaging.encoding import encode_png


def encode(frame: DecodedSample, keep_jpeg: bool) -> bytes:
    example = Example()
    features = example.features.feature
    features["name"].bytes_list.value.append(frame.name.encode(errors="replace"))
    features["rgb"].bytes_list.value.append(frame.photo.jpeg if keep_jpeg else encode_png(frame.photo.rgb))
    planes = {"labels": frame.labels, "instances": frame.instances}
    if frame.depth:
        planes["depth"] = frame.depth.counts
        features["depth_scale"].float_list.value.append(frame.depth.metres_per_count)
    for name, plane in planes.items():
        if plane is not None:
            features[name].bytes_list.value.append(encode_png(plane))
    return example.SerializeToString(deterministic=True)


def decode_rgb(record: bytes, origin: str) -> Array:
    return read_rgb(Embedded(origin, Example.FromString(record).features.feature["rgb"].bytes_list.value[0]))


def decode(record: bytes, origin: str) -> Frame:
    """Return the frame. One that was stored without labels is all void."""
    features = Example.FromString(record).features.feature

    def stored(name: str) -> Embedded:
        return Embedded(origin, features[name].bytes_list.value[0])

    rgb = read_rgb(stored("rgb"))
    labels, counts, instances = (
        read_plane(stored(name)) if name in features else None for name in ("labels", "depth", "instances")
    )
    if labels is None:
        labels = np.full(rgb.shape[:2], VOID, np.uint8)
    depth = None if counts is None else counts * np.float32(features["depth_scale"].float_list.value[0])
    return Frame(stored("name").content.decode(), rgb, depth, labels, instances)
