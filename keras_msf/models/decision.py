"""From logits to labels and confidence. Every form of a model, and validation, decides through this."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from keras import ops

from keras_msf.layers import GuidedUpsampling
from keras_msf.layers.base import Tensor
from keras_msf.layers.upsampling import from_cells
from keras_msf.models.label_maps import resize_nearest, resize_outlines
from keras_msf.models.preprocessing import resize

Argmax: TypeAlias = Callable[[Tensor, int], Tensor]


class Guide(NamedTuple):
    """What upsamples a network's logits along the edges of its frames."""

    layer: GuidedUpsampling
    cells: Tensor
    """The guide image, in the layout of `to_cells`."""


def _log_sum_exp(planes: Tensor) -> Tensor:
    """Keras's also tests for infinities, with operators that accelerators may lack."""
    highest = ops.stop_gradient(ops.max(planes, 0))
    return highest + ops.log(ops.sum(ops.exp(planes - highest), 0))


def merge_logits(logits: Tensor, members: Sequence[Sequence[int]]) -> Tensor:
    """Return logits whose probabilities are the sums over each list of ids."""
    # Classes first, since TFLite gathers whole planes much faster than single values.
    planes = ops.transpose(logits, (3, 0, 1, 2))
    merged = (ops.take(planes, list(ids), axis=0) for ids in members)
    return ops.transpose(ops.stack([_log_sum_exp(group) for group in merged]), (1, 2, 3, 0))


def _as_bytes(probability: Tensor) -> Tensor:
    return ops.cast(probability * 255 + 0.5, "uint8")


def _decide_guided(logits: Tensor, size: tuple[Any, Any], guide: Guide, argmax: Argmax) -> dict[str, Tensor]:
    """Each pixel chooses between its cell's two likeliest classes. Upsampling all of them would be too slow."""
    _, rows, columns, classes = logits.shape
    by_cell = ops.reshape(logits, (-1, 1, rows * columns, classes))
    gaps = ops.max(by_cell, -1, keepdims=True) - by_cell
    odds = ops.exp(-gaps)
    others = odds * ops.minimum(gaps * 1e6, 1.0)
    first, second = argmax(by_cell, -1), argmax(others, -1)
    margins = guide.layer.margins(logits, guide.cells, first, second)
    first, second = ops.cast(first, "float32"), ops.cast(second, "float32")
    labels = first + (second - first) * ops.ceil(ops.clip(-margins, 0.0, 1.0))
    margins = ops.abs(margins)
    # The two share the probability that they have in their cell.
    probability = (1 + ops.max(others, -1)) / ops.sum(odds, -1) * ops.sigmoid(margins)
    labels, margins, probability = (from_cells(x, rows, guide.layer.factor) for x in (labels, margins, probability))
    return {
        "labels": resize_outlines(labels, margins, size),
        "confidence": resize_nearest(_as_bytes(probability), size),
    }


def decide(
    logits: Tensor,
    size: tuple[Any, Any],
    temperature: float = 1.0,
    argmax: Argmax = ops.argmax,
    guide: Guide | None = None,
) -> dict[str, Tensor]:
    """Return uint8 maps: `labels`, the likeliest class, and `confidence`, its probability with 255 for certain.

    Args:
        logits: [B, h, w, classes]. Log probabilities serve as well.
        size: The maps' (height, width).
        temperature: What the logits are divided by.
        argmax: An exported graph gives TensorFlow's own, since Keras's adds bit operations that TFLite lacks.
        guide: Without one, the logits are resized bilinearly.
    """
    if temperature != 1:
        logits = logits * (1 / temperature)
    if guide:
        return _decide_guided(logits, size, guide, argmax)
    logits = resize(logits, *size, "bilinear")
    # The softmax's largest value, without dividing all the others.
    probability = 1 / ops.sum(ops.exp(logits - ops.max(logits, axis=-1, keepdims=True)), axis=-1)
    return {"labels": ops.cast(argmax(logits, -1), "uint8"), "confidence": _as_bytes(probability)}
