"""The inputs and outputs of `serving_default`, which every form of a model shares."""

from typing import Any

import keras
import tensorflow as tf
from keras import ops

from keras_msf.core.errors import InputError
from keras_msf.core.frame import Size, nearest_sources
from keras_msf.models import SegmentationNetwork
from keras_msf.models.preprocessing import resize


def require_tensorflow_backend() -> None:
    if (backend := keras.config.backend()) != "tensorflow":
        raise InputError(f"Only training runs on {backend}. Save the model, and open it with KERAS_BACKEND=tensorflow.")


def frame_specs(uses_depth: bool, batch: int | None = None, size: Size | None = None) -> dict[str, tf.TensorSpec]:
    shape = (batch, size.height, size.width) if size else (batch, None, None)
    specs = {"rgb": tf.TensorSpec((*shape, 3), tf.uint8, "rgb")}
    return specs | {"depth": tf.TensorSpec(shape, tf.float32, "depth")} if uses_depth else specs


def _decide(logits: tf.Tensor) -> dict[str, tf.Tensor]:
    # Keras's own argmax adds bit operations that TFLite lacks.
    labels = tf.argmax(logits, axis=-1, output_type=tf.int32)
    # The softmax's largest value, without dividing all the others.
    probability = 1 / tf.reduce_sum(tf.exp(logits - tf.reduce_max(logits, axis=-1, keepdims=True)), axis=-1)
    return {"labels": tf.cast(labels, tf.uint8), "confidence": tf.cast(probability * 255 + 0.5, tf.uint8)}


def _stretch(plane: tf.Tensor, length: Any, axis: int) -> tf.Tensor:
    """Resize one axis by nearest. TFLite cannot resize uint8, and gathering rows is a plain copy."""
    present = ops.shape(plane)[axis]
    if isinstance(length, int) and isinstance(present, int):
        return plane if length == present else tf.gather(plane, nearest_sources(present, length), axis=axis)
    length, present = tf.cast(length, tf.int64), tf.cast(present, tf.int64)
    sources = (2 * tf.range(length) + 1) * present // (2 * length)
    return tf.cond(length == present, lambda: plane, lambda: tf.gather(plane, sources, axis=axis))


def label_frames(network: SegmentationNetwork, frames: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """Return uint8 maps: the likeliest class, and its probability with 255 for certain."""
    batch, height, width, _ = ops.shape(frames["rgb"])
    grid, logits = network.decision_size(height, width), network.coarse_logits(frames)

    def decide(coarse: tf.Tensor) -> dict[str, tf.Tensor]:
        maps = _decide(resize(coarse, *grid, "bilinear"))
        return {name: _stretch(_stretch(plane, width, 2), height, 1) for name, plane in maps.items()}

    if isinstance(batch, int):
        return decide(logits)
    # One frame's enlarged logits at a time.
    types = dict.fromkeys(("labels", "confidence"), tf.uint8)
    maps = tf.map_fn(decide, logits[:, None], parallel_iterations=1, fn_output_signature=types)
    return {name: tf.ensure_shape(planes[:, 0], (None, None, None)) for name, planes in maps.items()}
