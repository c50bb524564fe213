"""A loss for strokes and clicks: the gated CRF loss (Obukhov et al., 2019), on near neighbours alone.

Strokes do not show where an object ends, so small objects grow into blobs. This makes a change of class costly
wherever the colour does not change too.
"""

import itertools

import numpy as np
from keras import ops

from keras_msf.layers.base import Tensor

_DISTANCES, _AXES = (1, 2), (1, 2)
_COLOUR_SIGMA = 10.0


def smoothness_loss(colours: Tensor, logits: Tensor) -> Tensor:
    """Return the mean probability that neighbours differ in class, weighted by how alike their colours are.

    `colours` are [B, h, w, 3] from 0 to 255, and `logits` [B, h, w, classes].
    """
    colours, probabilities = ops.cast(colours, "float32") / _COLOUR_SIGMA, ops.softmax(logits)
    terms = []
    for distance, axis in itertools.product(_DISTANCES, _AXES):
        # Rolled and masked, since the gradients of slices are slow on TensorFlow's CPU.
        is_inside = np.expand_dims(np.arange(logits.shape[axis]) >= distance, 2 - axis)
        likeness = ops.exp(-0.5 * ops.sum(ops.square(colours - ops.roll(colours, distance, axis)), -1))
        agreement = ops.sum(probabilities * ops.roll(probabilities, distance, axis), -1)
        terms.append(ops.mean(ops.where(is_inside, likeness, 0.0) * (1 - agreement)))
    return sum(terms) / len(terms)
