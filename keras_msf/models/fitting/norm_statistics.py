"""Setting batch norm's statistics to those of the current weights. Its moving averages lag behind them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from keras_msf.core import Array
from keras_msf.layers.base import Tensor
from keras_msf.layers.normalisation import Norm, recording_moments
from keras_msf.models.fitting.compiled import CompiledFunction

if TYPE_CHECKING:
    from keras_msf.models.network import SegmentationNetwork


def trainable_norms(network: "SegmentationNetwork") -> list[Norm]:
    return [
        block.norm for block in network.conv_blocks() if block.use_norm and block.norm.trainable and not block.folded
    ]


class NormStatistics:
    """Measures the mean and variance of the input to each batch norm of a float32 network.

    Dropout stays on, since the later layers have learnt on those moments. Without it, fine-tuning lost 0.8 mIoU.
    """

    def __init__(self, network: "SegmentationNetwork") -> None:
        self.network, self._compiled = network, CompiledFunction(network, self._moments)

    def _moments(self, frames: dict[str, Tensor]) -> list[Tensor]:
        with recording_moments() as moments:
            self.network.coarse_logits(frames, training=True)
        return [moments[id(norm)] for norm in trainable_norms(self.network)]

    def measure(self, batches: Iterable[dict[str, Array]]) -> list[tuple[Array, Array]]:
        """Return each norm's mean and variance over all the batches."""
        # Fixed seeds give the same result on every worker, and leave training's random state alone.
        seeds = [(variable, variable.numpy()) for variable in self.network.seed_variables()]
        for index, (variable, _) in enumerate(seeds):
            variable.assign([index + 1, 0])
        by_norm = list(map(np.array, zip(*map(self._compiled.on_batch, batches), strict=True)))
        for variable, state in seeds:
            variable.assign(state)
        return [(found[:, 0].mean(0), found[:, 1].mean(0) + found[:, 0].var(0)) for found in by_norm]
