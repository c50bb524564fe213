"""The default signature as a TensorFlow graph. Exports are made from it, and a Keras model runs through it."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from keras_msf.core import Array, InputError, Size
from keras_msf.imaging import fingerprints
from keras_msf.models import SegmentationNetwork, decide, float32_policy, load_model
from keras_msf.models.decision import Guide
from keras_msf.models.label_maps import resize_nearest


def float32_network(model: SegmentationNetwork | str | os.PathLike[str]) -> SegmentationNetwork:
    """Return a network, preset, run directory or `.keras` file as a network that this graph can hold."""
    if (backend := keras.config.backend()) != "tensorflow":
        raise InputError(f"Only training runs on {backend}. Save the model, and open it with KERAS_BACKEND=tensorflow.")
    if isinstance(model, SegmentationNetwork):
        return model if model.compute_dtype == "float32" else model.clone()
    if not isinstance(model, str | os.PathLike):
        raise InputError(
            f"A model is a keras_msf network or a path; got {type(model)}. For a Keras model, use msf.wrap."
        )
    with float32_policy():
        return load_model(model, compile=False)


def description_of(network: SegmentationNetwork) -> dict[str, str]:
    """Return the texts that a SavedModel's `info` signature gives, and an ONNX file's metadata holds."""
    return {"info": json.dumps(network.info.to_json()), "trained_on": fingerprints.to_text(network.known_frames)}


def frame_specs(uses_depth: bool, batch: int | None = None, size: Size | None = None) -> dict[str, tf.TensorSpec]:
    shape = (batch, size.height, size.width) if size else (batch, None, None)
    specs = {"rgb": tf.TensorSpec((*shape, 3), tf.uint8, "rgb")}
    return specs | {"depth": tf.TensorSpec(shape, tf.float32, "depth")} if uses_depth else specs


def decide_labels(
    network: SegmentationNetwork, logits: tf.Tensor, size: tuple[Any, Any], guide: Guide | None = None
) -> dict[str, tf.Tensor]:
    """`decide`, with the network's temperature and an argmax that TFLite can run."""
    return decide(logits, size, network.temperature, argmax=lambda x, axis: tf.argmax(x, axis, tf.int32), guide=guide)


def label_frames(network: SegmentationNetwork, frames: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """Return `labels` and `confidence` at the frames' size."""
    batch, height, width, _ = ops.shape(frames["rgb"])
    logits, guide = network.guided_logits(frames)
    if guide:
        return decide_labels(network, logits, (height, width), guide)

    def label(coarse: tf.Tensor) -> dict[str, tf.Tensor]:
        maps = decide_labels(network, coarse, network.decision_size(height, width))
        return {name: resize_nearest(plane, (height, width)) for name, plane in maps.items()}

    if isinstance(batch, int):
        return label(logits)
    # Upsampled logits are large, so hold only one frame's at a time.
    types = dict.fromkeys(("labels", "confidence"), tf.uint8)
    maps = tf.map_fn(label, logits[:, None], parallel_iterations=1, fn_output_signature=types)
    return {name: tf.ensure_shape(planes[:, 0], (None, None, None)) for name, planes in maps.items()}


def single_frame_signature(
    network: SegmentationNetwork, size: Size | None
) -> tuple[Callable[..., dict[str, tf.Tensor]], list[tf.TensorSpec]]:
    """Return the default signature for a batch of one, and the specs of its arguments."""
    specs = frame_specs(network.uses_depth, 1, size)

    def label(*planes: tf.Tensor) -> dict[str, tf.Tensor]:
        # TFLite's quantisation looks for `/body/`, so the body's scope must be inside another.
        with tf.name_scope(network.name):
            return label_frames(network, dict(zip(specs, planes, strict=True)))

    return label, list(specs.values())


def save_signatures(network: SegmentationNetwork, signatures: dict[str, tuple[Any, Any]], path: Path) -> None:
    """Write a SavedModel. Each signature is a function of the network and the specs of its arguments."""
    archive = keras.export.ExportArchive()
    archive.track(network)
    for name, (function, specs) in signatures.items():
        archive.add_endpoint(name, tf.function(function, list(specs), autograph=False))
    archive.write_out(str(path), verbose=False)


class NetworkBackend:
    """Runs a float32 Keras network. It is the reference for the exported files."""

    frame_size: Size | None = None

    def __init__(self, network: SegmentationNetwork) -> None:
        self.network, self.info = network, network.info
        specs = frame_specs(network.uses_depth, batch=1)
        self._label = tf.function(lambda frames: label_frames(network, frames), [specs], autograph=False)

    def trained_on(self) -> Array:
        return self.network.known_frames

    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        return {name: output.numpy() for name, output in self._label(inputs).items()}
