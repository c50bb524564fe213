"""Per-pixel steps that the loss and the metrics share."""

import keras
from keras import ops

from keras_msf.layers.base import Tensor

_MAX_LANES, _MAX_SUMS = 128, 2**16


def label_ids(labels: Tensor, logits: Tensor) -> Tensor:
    """Return int32 labels shaped like the logits without their class axis."""
    ids = ops.cast(labels, "int32")
    return ops.squeeze(ids, -1) if len(ids.shape) == len(logits.shape) else ids


def predicted_ids(logits: Tensor) -> Tensor:
    # On TensorFlow's CPU, Keras's argmax makes five more passes over the logits. Under XLA, top_k is the slow one.
    without_xla = keras.config.backend() == "tensorflow" and not keras.distribution.list_devices("gpu")
    return ops.cast(ops.top_k(logits, 1)[1][..., 0] if without_xla else ops.argmax(logits, -1), "int32")


def sum_by_id(values: Tensor, ids: Tensor, count: int) -> Tensor:
    """Sum pixels' values by id. Neighbours share ids, so they go into separate lanes, or a GPU would serialise them."""
    values, ids = ops.reshape(values, (-1,)), ops.reshape(ids, (-1,))
    lanes = max(1, min(_MAX_LANES, _MAX_SUMS // count))
    places = ids * lanes + ops.mod(ops.arange(ops.shape(ids)[0], dtype="int32"), lanes)
    return ops.sum(ops.reshape(ops.segment_sum(values, places, count * lanes), (count, lanes)), axis=1)
