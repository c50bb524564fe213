"""Batch norm that small batches cannot mislead."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import keras
from keras import ops

from keras_msf.layers.base import Tensor

# Keras's 0.99 leaves the statistics stale for hundreds of steps, which is most of a short run.
NORM_MOMENTUM = 0.9
NORM_EPSILON = 1e-5
MIN_TRUSTED_BATCH = 4
_MAX_GAIN, _MAX_SHIFT = 3.0, 5.0


_observed: ContextVar[dict[int, Tensor] | None] = ContextVar("observed", default=None)


@contextmanager
def observing_batches() -> Iterator[dict[int, Tensor]]:
    """Within the block, each norm uses its batch's mean and variance, and notes them under its `id`."""
    moments: dict[int, Tensor] = {}
    token = _observed.set(moments)
    try:
        yield moments
    finally:
        _observed.reset(token)


class Norm(keras.layers.BatchNormalization):
    """Under 4 frames a batch, this is batch renormalisation (Ioffe, 2017), with batch norm's own weights.

    So few frames are normalised much as one alone would be, and a network comes to rely on that. Renormalising
    makes training compute what evaluation will, while gradients still pass through the batch's statistics.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"momentum": NORM_MOMENTUM, "epsilon": NORM_EPSILON} | kwargs)
        self.replicas = 1
        """Over how many devices a batch is spread. They share its statistics."""

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        observed = _observed.get()
        if self.trainable and observed is not None:
            mean, variance = ops.moments(inputs, (0, 1, 2))
            observed[id(self)] = ops.stack([mean, variance])
            return (inputs - mean) * (ops.rsqrt(variance + self.epsilon) * self.gamma) + self.beta
        if not (training and self.trainable):
            return super().call(inputs, training=False)
        x = ops.cast(inputs, "float32")
        mean, variance = ops.moments(x, (0, 1, 2), synchronized=self.replicas > 1)
        small = ops.cast(ops.shape(x)[0] * self.replicas < MIN_TRUSTED_BATCH, "float32")
        scale, kept_scale = (ops.rsqrt(part + self.epsilon) for part in (variance, self.moving_variance))
        offset = ops.stop_gradient(mean) - self.moving_mean
        gain = 1 + small * ops.stop_gradient(ops.clip(kept_scale / scale, 1 / _MAX_GAIN, _MAX_GAIN) - 1)
        shift = small * ops.stop_gradient(ops.clip(offset * kept_scale, -_MAX_SHIFT, _MAX_SHIFT))
        # The spread between small batches is part of the data's.
        rate = 1 - self.momentum
        self.moving_variance.assign_add(rate * (ops.stop_gradient(variance) + small * offset**2 - self.moving_variance))
        self.moving_mean.assign_add(rate * offset)
        factor = scale * gain * self.gamma
        return ops.cast(x * factor + (shift * self.gamma + self.beta - mean * factor), self.compute_dtype)
