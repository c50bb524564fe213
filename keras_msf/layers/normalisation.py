"""Batch norm whose batch statistics can be read out."""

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

_recorded: ContextVar[dict[int, Tensor] | None] = ContextVar("recorded", default=None)


@contextmanager
def recording_moments() -> Iterator[dict[int, Tensor]]:
    """Within the block, each norm uses its batch's mean and variance, and records them under its `id`."""
    moments: dict[int, Tensor] = {}
    token = _recorded.set(moments)
    try:
        yield moments
    finally:
        _recorded.reset(token)


class Norm(keras.layers.BatchNormalization):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"momentum": NORM_MOMENTUM, "epsilon": NORM_EPSILON} | kwargs)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        recorded = _recorded.get()
        if recorded is None or not self.trainable:
            return super().call(inputs, training=training)
        mean, variance = ops.moments(inputs, (0, 1, 2))
        recorded[id(self)] = ops.stack([mean, variance])
        return ops.batch_normalization(inputs, mean, variance, -1, self.beta, self.gamma, self.epsilon)
