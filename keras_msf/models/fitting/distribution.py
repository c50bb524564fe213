"""Making Keras's `fit` work under TensorFlow's distribution strategies.

This is the only module that replaces parts of Keras. tests/models/test_distribution.py fails when Keras changes them.
"""

from typing import Any

import keras
from keras import ops

from keras_msf.layers.base import Tensor


class DistributedModel(keras.Model):
    @property
    def replicas(self) -> int:
        """The number of devices that train this model, on all machines."""
        strategy = getattr(self, "distribute_strategy", None)
        return strategy.num_replicas_in_sync if strategy else 1

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        """Build from one device's batch. Keras averages the batch over all devices, which fails across machines."""
        if self.replicas > 1 and iterator is not None:
            *_, batches = next(iter(iterator))
            iterator, data_batch = None, self.distribute_strategy.experimental_local_results(next(batches))[0]
        super()._maybe_symbolic_build(iterator, data_batch)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> dict[str, Tensor]:
        results = super().compute_metrics(x, y, y_pred, sample_weight)
        if self.replicas == 1 or self.replicas == len(self.distribute_strategy.extended.worker_devices):
            return results
        # Across machines, `fit` averages each result along its first axis, which a scalar lacks.
        return {name: ops.expand_dims(value, 0) for name, value in results.items()}


def synchronise_overflow_check(optimizer: keras.optimizers.LossScaleOptimizer) -> None:
    """Make loss scaling skip a step on every device if it overflowed on any. Keras asks only the first device."""

    def check_finite(gradients: Any) -> Tensor:
        overflowed = 1 - ops.cast(type(optimizer).check_finite(optimizer, gradients), "float32")
        fraction, _ = ops.moments(overflowed[None], [0], synchronized=True)
        return fraction == 0

    optimizer.check_finite = check_finite
