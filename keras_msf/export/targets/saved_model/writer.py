"""The SavedModel and its three signatures."""

import math
from pathlib import Path

import keras
import tensorflow as tf

from keras_msf.core import Array
from keras_msf.core.depth import BACKGROUND_METRES, PLAUSIBLE_METRES
from keras_msf.export.contract import DEFAULT_SIGNATURE, ENCODED_SIGNATURE, INFO_SIGNATURE
from keras_msf.export.graph import description_of, frame_specs, label_frames, save_signatures
from keras_msf.export.targets.saved_model.decoding_ops import decode_depth, decode_rgb, require
from keras_msf.export.targets.saved_model.graph_check import write_checksum
from keras_msf.models import SegmentationNetwork

# TensorFlow keeps several copies of a graph's constants.
_MAX_CONSTANT_BYTES = 20e6


def _constant_kernels(network: SegmentationNetwork) -> list[tuple[keras.Variable, Array]]:
    """Without AVX-512, oneDNN has only its reference code for convolving with a variable."""
    kernels = [(weight, weight.numpy()) for weight in network.weights if weight.ndim == 4]
    return kernels if sum(values.nbytes for _, values in kernels) <= _MAX_CONSTANT_BYTES else []


def _checked_depth(frames: dict[str, tf.Tensor]) -> tf.Tensor:
    aligned = tf.reduce_all(tf.shape(frames["rgb"])[:3] == tf.shape(frames["depth"]))
    depth = require(aligned, "depth must have the size of rgb.", frames["depth"])
    sample = depth[:, ::8, ::8]

    def count(low: float, high: float) -> tf.Tensor:
        return tf.reduce_sum(tf.cast((sample > low) & (sample < high), tf.int32), (1, 2))

    near, far = count(0, PLAUSIBLE_METRES[1]), count(PLAUSIBLE_METRES[1], BACKGROUND_METRES)
    depth = require(tf.reduce_all(far <= near), "depth must be in metres, and most of it is over 200.", depth)
    return require(tf.reduce_all((near > 0) | (count(-math.inf, 0) == 0)), "depth must not be negative.", depth)


def write_saved_model(network: SegmentationNetwork, path: Path) -> None:
    uses_depth, description = network.uses_depth, description_of(network)

    kernels = _constant_kernels(network)

    def check_and_label(frames: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        if uses_depth:
            frames = frames | {"depth": _checked_depth(frames)}
        with keras.StatelessScope(kernels):
            return label_frames(network, frames)

    # Traced once, so that both signatures share one copy of the network's graph.
    specs = frame_specs(uses_depth)
    label = tf.function(check_and_label, autograph=False).get_concrete_function(specs)

    def label_files(contents: list[tf.Tensor]) -> tf.Tensor:
        frame = {"rgb": decode_rgb(contents[0])}
        if uses_depth:
            frame["depth"] = decode_depth(contents[1], frame["rgb"])
        labels = label({name: plane[None] for name, plane in frame.items()})["labels"]
        return tf.io.encode_png(labels[0, ..., None])

    def encoded(*contents: tf.Tensor) -> dict[str, tf.Tensor]:
        paired = tf.size(contents[0]) == tf.size(contents[-1])
        first = require(paired, "rgb_bytes and depth_bytes must hold the same number of files.", contents[0])
        # One frame at a time, because a batch may mix sizes.
        masks = tf.map_fn(label_files, [first, *contents[1:]], parallel_iterations=1, fn_output_signature=tf.string)
        return {"labels_bytes": masks}

    signatures = {
        DEFAULT_SIGNATURE: (lambda *planes: label(dict(zip(specs, planes, strict=True))), specs.values()),
        ENCODED_SIGNATURE: (encoded, [tf.TensorSpec((None,), tf.string, f"{name}_bytes") for name in specs]),
        INFO_SIGNATURE: (
            lambda index: {name: tf.fill(tf.shape(index), text) for name, text in description.items()},
            [tf.TensorSpec((None,), tf.int32, "index")],
        ),
    }
    save_signatures(network, signatures, path)
    write_checksum(path)
