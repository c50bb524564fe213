"""Test-time augmentation: a network's probabilities, averaged over working sizes and mirroring."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_msf.core.errors import InputError
from keras_msf.core.frame import Array, Size
from keras_msf.models import SegmentationNetwork
from keras_msf.runtime.backends.signature import frame_specs

SCALE_LIMITS = (0.25, 4.0)
MAX_SCALES = 8


def _probabilities(network: SegmentationNetwork) -> Any:
    def at_size(frames: dict[str, tf.Tensor], size: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(tf.image.resize(network.coarse_logits(frames), size))

    specs = [frame_specs(network.uses_depth, batch=1), tf.TensorSpec((2,), tf.int32)]
    return tf.function(at_size, specs, autograph=False)


class AveragedNetwork:
    """A `Segmenter` back end. Networks resize their input, so each scale is a twin with another working size."""

    frame_size: Size | None = None

    def __init__(self, network: SegmentationNetwork, flip: bool, scales: Sequence[float]) -> None:
        least, most = SCALE_LIMITS
        if not 0 < len(scales) <= MAX_SCALES or not all(least <= scale <= most for scale in scales):
            raise InputError(f"Give 1 to {MAX_SCALES} scales, each from {least} to {most:g}; got {list(scales)}.")
        self.info, self._network = network.info, network
        sizes = (network.scaled_size(scale) for scale in scales)
        self._networks = [_probabilities(network if size == network.size else network.clone(size)) for size in sizes]
        self._directions = (1, -1) if flip else (1,)

    def trained_on(self) -> Array:
        return self._network.trained_on

    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        size = self._network.affordable_size(*inputs["rgb"].shape[1:3])
        total = sum(
            network({name: plane[:, :, ::step] for name, plane in inputs.items()}, size).numpy()[:, :, ::step]
            for step in self._directions
            for network in self._networks
        )
        confidence = np.max(total, -1) / (len(self._directions) * len(self._networks))
        return {
            "labels": np.argmax(total, -1).astype(np.uint8),
            "confidence": np.rint(255 * confidence).astype(np.uint8),
        }
