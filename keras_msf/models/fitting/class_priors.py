"""Correcting a model that was trained on strokes or clicks.

Those give a pole about as many pixels as a road, so the model expects far too many poles. Each class's logit is
shifted by the log ratio of its area in whole frames, as the model itself predicts it, to its part of the labels.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from keras_msf.core import Array

if TYPE_CHECKING:
    from keras_msf.models.network import SegmentationNetwork

# More would shrink small classes further each time.
_ROUNDS = 2
_MAX_SHIFT = 2.0


def prior_shifts(logits: Iterable[Array], label_weights: Array) -> Array:
    """Take the logits of whole training frames, and each class's total weight in the loss."""
    pixels = np.concatenate([frame[::2, ::2].reshape(-1, frame.shape[-1]) for frame in logits])
    trained = np.log(label_weights.clip(1) / label_weights.sum())
    shifts = np.zeros(len(trained))
    for _ in range(_ROUNDS):
        areas = np.bincount((pixels + shifts).argmax(-1), minlength=len(trained))
        shifts = (np.log(areas.clip(1) / areas.sum()) - trained).clip(-_MAX_SHIFT, _MAX_SHIFT)
    return shifts * (label_weights > 0)


def set_shifts(network: "SegmentationNetwork", shifts: Array | None) -> None:
    """Replace the shifts in the bias of the last classifier, where they are saved and exported like any weight."""
    if (bias := network.classifier_bias()) is None:
        return
    if shifts is not None and (groups := network.info.groups):
        shifts = shifts[list(groups.merged_ids)] * network.source_temperature
    wanted = np.zeros(bias.shape) if shifts is None else shifts
    bias.assign_add((wanted - np.array(network.logit_shifts or 0.0)).astype(np.float32))
    network.logit_shifts = () if shifts is None else tuple(shifts.tolist())
