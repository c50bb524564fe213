"""Scoring a network in training as `msf evaluate` will: as deployed, at the labels' own resolution."""

from typing import TYPE_CHECKING

import keras
import numpy as np

from keras_msf.core import Size
from keras_msf.core.frame import nearest_sources
from keras_msf.core.scores import Confusion
from keras_msf.data.pipeline.batches import Batches
from keras_msf.layers.base import Tensor
from keras_msf.models.decision import decide

if TYPE_CHECKING:
    from keras_msf.models.network import SegmentationNetwork


class Validator(keras.Model):
    """Takes a float32 network. Every frame has the same shapes, so that it compiles once."""

    def __init__(self, network: "SegmentationNetwork", batches: Batches) -> None:
        super().__init__(autocast=False, dtype="float32")
        self.network, self._batches = network, batches
        sizes = [
            Size.of(frame.labels) for frame in batches.records.frames(batches.split, indices=batches.indices.tolist())
        ]
        self._decision_size = network.decision_size(
            max(size.height for size in sizes), max(size.width for size in sizes)
        )
        self.built = True

    def call(self, frames: dict[str, Tensor]) -> Tensor:
        return decide(self.network.coarse_logits(frames), self._decision_size, self.network.temperature)["labels"]

    def confusion(self) -> Confusion:
        batches, confusion = self._batches, Confusion(len(self.network.classes))
        indices = batches.indices.tolist()
        for index, frame in zip(indices, batches.records.frames(batches.split, indices=indices), strict=True):
            inputs = (
                batches.inputs_of(index) if "cached split" in batches.settings else self.network.resized_inputs(frame)
            )
            labels = self.predict_on_batch({name: plane[None] for name, plane in inputs.items()})[0]
            confusion.add(frame.labels, labels[np.ix_(*map(nearest_sources, labels.shape, frame.labels.shape))])
        return confusion
