"""The SavedModel and its three signatures."""

import io
import json
import math
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image

from keras_msf.core.depth import BACKGROUND_METRES, PLAUSIBLE_METRES, to_millimetres
from keras_msf.core.frame import Frame
from keras_msf.export.contract import DEFAULT_SIGNATURE, ENCODED_SIGNATURE, INFO_SIGNATURE
from keras_msf.export.graph import frame_specs, label_frames, save_signatures
from keras_msf.export.targets.saved_model.backend import SavedModelBackend
from keras_msf.export.targets.saved_model.decoding_ops import decode_depth, decode_rgb, require
from keras_msf.export.verification import MIN_AGREEMENT, require_agreement
from keras_msf.imaging import fingerprints
from keras_msf.imaging.encoding import encode_png
from keras_msf.models import SegmentationNetwork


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
    uses_depth = network.uses_depth
    description = {"info": json.dumps(network.info.to_json()), "trained_on": fingerprints.to_text(network.trained_on)}

    # One traced function, so that both signatures share one copy of the network's graph.
    @tf.function(input_signature=[frame_specs(uses_depth)], autograph=False)
    def label(frames: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        if uses_depth:
            frames = frames | {"depth": _checked_depth(frames)}
        return label_frames(network, frames)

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

    specs = frame_specs(uses_depth)
    signatures = {
        DEFAULT_SIGNATURE: (lambda *planes: label(dict(zip(specs, planes, strict=True))), specs.values()),
        ENCODED_SIGNATURE: (encoded, [tf.TensorSpec((None,), tf.string, f"{name}_bytes") for name in specs]),
        INFO_SIGNATURE: (
            lambda index: {name: tf.fill(tf.shape(index), text) for name, text in description.items()},
            [tf.TensorSpec((None,), tf.int32, "index")],
        ),
    }
    save_signatures(network, signatures, path)


def require_same_signatures(saved_model: SavedModelBackend, frame: Frame) -> None:
    """Require the same labels from a frame's files as from its arrays.

    Keras is a poor reference for a single frame: rounding may flip a pooling index of SegNet's, which moves a patch.
    """
    arrays, files = {"rgb": frame.rgb[None]}, {"rgb_bytes": [encode_png(frame.rgb)]}
    if saved_model.info.uses_depth:
        millimetres = to_millimetres(np.zeros(frame.labels.shape) if frame.depth is None else frame.depth)
        arrays["depth"] = millimetres[None].astype(np.float32) * np.float32(0.001)
        files["depth_bytes"] = [b"" if frame.depth is None else encode_png(millimetres)]
    mask = Image.open(io.BytesIO(saved_model.call(ENCODED_SIGNATURE, files)["labels_bytes"][0]))
    agreement = float(np.mean(np.asarray(mask) == saved_model.run(arrays)["labels"][0]))
    require_agreement("The encoded signature", agreement, MIN_AGREEMENT, reference="the default one")
