"""The inputs and outputs of `serving_default`, which every form of a model shares."""

import tensorflow as tf

from keras_msf.frames.frame import Size
from keras_msf.models import SegmentationNetwork


def frame_specs(uses_depth: bool, batch: int | None = None, size: Size | None = None) -> dict[str, tf.TensorSpec]:
    shape = (batch, size.height, size.width) if size else (batch, None, None)
    specs = {"rgb": tf.TensorSpec((*shape, 3), tf.uint8, "rgb")}
    return specs | {"depth": tf.TensorSpec(shape, tf.float32, "depth")} if uses_depth else specs


def label_frames(network: SegmentationNetwork, frames: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """Return uint8 maps: the likeliest class, and its probability with 255 for certain."""
    logits = network(frames, training=False)
    # Keras's own argmax adds bit operations that TFLite lacks.
    labels = tf.argmax(logits, axis=-1, output_type=tf.int32)
    probability = tf.reduce_max(tf.nn.softmax(logits), axis=-1)
    return {"labels": tf.cast(labels, tf.uint8), "confidence": tf.cast(probability * 255 + 0.5, tf.uint8)}
