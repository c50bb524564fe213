"""Helpers that time a Keras model on any back end."""

import time
from collections.abc import Callable
from typing import Any

import keras

from keras_msf.core.frame import Array
from keras_msf.objectives.pixels import predicted_ids

_WARM_UP_STEPS = 3


def keras_labelling(network: keras.Model, frames: dict[str, Array]) -> Callable[[], Array]:
    """Return an already compiled call that labels these frames, from NumPy to NumPy."""
    inputs = {key: keras.Input(batch_shape=part.shape, dtype=part.dtype.name, name=key) for key, part in frames.items()}
    labeller = keras.Model(inputs, keras.ops.cast(keras.layers.Lambda(predicted_ids)(network(inputs)), "uint8"))
    labeller.predict_on_batch(frames)
    return lambda: labeller.predict_on_batch(frames)


def fit_rate(model: keras.Model, batches: Any, steps: int) -> float:
    """Return the steps a second of `fit` on endless batches, after a few that compile."""
    timestamps: list[float] = []
    stopwatch = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: timestamps.append(time.perf_counter())
    )
    model.fit(batches, steps_per_epoch=_WARM_UP_STEPS + steps, callbacks=[stopwatch], shuffle=False, verbose=0)
    return steps / (timestamps[-1] - timestamps[_WARM_UP_STEPS - 1])
