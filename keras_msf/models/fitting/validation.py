"""Scoring a network in training as `msf evaluate` will: as deployed, at the labels' own resolution."""

import math
from typing import TYPE_CHECKING

import numpy as np

from keras_msf.core import VOID, Array, Size
from keras_msf.core.frame import nearest_sources
from keras_msf.core.scores import Confusion
from keras_msf.data.pipeline.batches import Batches
from keras_msf.layers.base import Tensor
from keras_msf.models.decision import decide
from keras_msf.models.fitting.calibration import fit_temperature
from keras_msf.models.fitting.compiled import CompiledFunction

if TYPE_CHECKING:
    from keras_msf.models.network import SegmentationNetwork

# Over all frames, on a regular grid.
_CALIBRATION_PIXELS = 50_000


def _resized(labels: Array, shape: tuple[int, ...]) -> Array:
    return labels[np.ix_(*map(nearest_sources, labels.shape, shape))]


class Validator:
    """Takes a float32 network. Every frame has the same shapes, so that it compiles once."""

    def __init__(self, network: "SegmentationNetwork", batches: Batches) -> None:
        self.network, self._batches = network, batches
        sizes = [
            Size.of(frame.labels) for frame in batches.records.frames(batches.split, indices=batches.indices.tolist())
        ]
        self._decision_size = network.decision_size(
            max(size.height for size in sizes), max(size.width for size in sizes)
        )
        self._sampled_side = math.ceil(math.sqrt(_CALIBRATION_PIXELS / len(sizes)))
        self._compiled = CompiledFunction(network, self._label)

    def _label(self, frames: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        logits, guide = self.network.guided_logits(frames)
        return decide(logits, self._decision_size, guide=guide)["labels"], logits

    def measure(self) -> tuple[Confusion, float]:
        """Return the confusion matrix, and the temperature that suits these frames."""
        batches, confusion = self._batches, Confusion(len(self.network.classes))
        indices, logits, truth = batches.indices.tolist(), [], []
        for index, frame in zip(indices, batches.records.frames(batches.split, indices=indices), strict=True):
            inputs = (
                batches.inputs_of(index) if "cached split" in batches.settings else self.network.resized_inputs(frame)
            )
            labels, coarse = self._compiled.on_frame(inputs)
            confusion.add(frame.labels, _resized(labels, frame.labels.shape))
            shape = tuple(min(self._sampled_side, length) for length in coarse.shape[:2])
            sample, sampled = _resized(coarse, shape), _resized(_resized(frame.labels, coarse.shape[:2]), shape)
            logits.append(sample[sampled != VOID])
            truth.append(sampled[sampled != VOID])
        # Strokes avoid the hard pixels, so they would make it overconfident.
        if not sum(map(len, truth)) or batches.records.is_sparse(batches.split):
            return confusion, self.network.temperature
        return confusion, fit_temperature(np.concatenate(logits), np.concatenate(truth))
