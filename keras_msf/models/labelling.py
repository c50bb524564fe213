"""From logits to what every runtime returns."""

from keras import ops

from keras_msf.layers.resampling import Tensor


def labels_and_confidence(logits: Tensor) -> dict[str, Tensor]:
    """Return uint8 maps: the likeliest class, and its probability with 255 for certain."""
    probability = ops.max(ops.softmax(logits, axis=-1), axis=-1)
    return {
        "labels": ops.cast(ops.argmax(logits, axis=-1), "uint8"),
        "confidence": ops.cast(probability * 255 + 0.5, "uint8"),
    }
