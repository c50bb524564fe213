"""A loss for strokes and clicks: the gated CRF loss (Obukhov et al., 2019), on near neighbours alone.

Strokes do not show where an object ends, so small objects grow into blobs. This makes a change of class costly
wherever the colour does not change too.
"""

import itertools

import numpy as np
from keras import ops

from keras_msf.layers.base import Tensor
from keras_msf.objectives.pixels import label_ids

_DISTANCES, _AXES = (1, 2), (1, 2)
_COLOUR_SIGMA = 20.0


def _fit_to_labels(labels: Tensor, probabilities: Tensor) -> Tensor:
    """Return the mean probability of the labelled pixels' classes."""
    truth = ops.one_hot(label_ids(labels, probabilities), probabilities.shape[-1], dtype="float32")
    return ops.divide_no_nan(ops.sum(truth * probabilities), ops.sum(truth))


def smoothness_loss(colours: Tensor, labels: Tensor, logits: Tensor) -> Tensor:
    """Return the mean probability that neighbours differ in class, weighted by how alike their colours are.

    One class everywhere would minimise that, so it is scaled by how well the labels are fitted. `colours` are
    [B, h, w, 3] from 0 to 255, `labels` [B, h, w], and `logits` [B, h, w, classes].
    """
    colours, probabilities = ops.cast(colours, "float32") / _COLOUR_SIGMA, ops.softmax(logits)
    terms = []
    for distance, axis in itertools.product(_DISTANCES, _AXES):
        # Rolled and masked, since the gradients of slices are slow on TensorFlow's CPU.
        is_inside = np.expand_dims(np.arange(logits.shape[axis]) >= distance, 2 - axis)
        likeness = ops.exp(-0.5 * ops.sum(ops.square(colours - ops.roll(colours, distance, axis)), -1))
        agreement = ops.sum(probabilities * ops.roll(probabilities, distance, axis), -1)
        terms.append(ops.mean(ops.where(is_inside, likeness, 0.0) * (1 - agreement)))
    return ops.stop_gradient(_fit_to_labels(labels, probabilities)) ** 2 * sum(terms) / len(terms)
