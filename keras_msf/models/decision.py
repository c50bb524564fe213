"""From logits to labels and confidence. Every form of a model, and validation, decides through this."""

from collections.abc import Callable, Sequence
from typing import Any

from keras import ops

from keras_msf.layers.base import Tensor
from keras_msf.models.preprocessing import resize


def decide(
    logits: Tensor,
    size: tuple[Any, Any],
    temperature: float = 1.0,
    groups: Sequence[Sequence[int]] | None = None,
    argmax: Callable[[Tensor, int], Tensor] = ops.argmax,
) -> dict[str, Tensor]:
    """Return uint8 maps: `labels`, the likeliest class, and `confidence`, its probability with 255 for certain.

    Args:
        logits: [B, h, w, classes]. Log probabilities serve as well.
        size: The maps' (height, width), to which the logits are resized.
        temperature: What the logits are divided by.
        groups: For each merged class, the ids whose probabilities it sums.
        argmax: An exported graph gives TensorFlow's own, since Keras's adds bit operations that TFLite lacks.
    """
    if temperature != 1:
        logits = logits * (1 / temperature)
    if groups:
        logits = ops.stack([ops.logsumexp(ops.take(logits, list(ids), axis=-1), axis=-1) for ids in groups], axis=-1)
    logits = resize(logits, *size, "bilinear")
    # The softmax's largest value, without dividing all the others.
    probability = 1 / ops.sum(ops.exp(logits - ops.max(logits, axis=-1, keepdims=True)), axis=-1)
    return {"labels": ops.cast(argmax(logits, -1), "uint8"), "confidence": ops.cast(probability * 255 + 0.5, "uint8")}
