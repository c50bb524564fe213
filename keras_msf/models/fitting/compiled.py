"""Running a function of a network compiled, on any back end."""

import threading
from collections.abc import Callable
from typing import Any

import keras

from keras_msf.core import Array
from keras_msf.layers.base import Tensor


class CompiledFunction(keras.Model):
    """`owner` holds the weights that `function` uses, which JAX must be told of."""

    def __init__(self, owner: keras.Model, function: Callable[[dict[str, Tensor]], Any]) -> None:
        super().__init__(autocast=False, dtype="float32")
        self.owner, self._function, self._one_at_a_time = owner, function, threading.Lock()
        self.built = True

    def call(self, frames: dict[str, Tensor]) -> Any:
        return self._function(frames)

    def on_batch(self, frames: dict[str, Array]) -> Any:
        with self._one_at_a_time:
            return self.predict_on_batch(frames)

    def on_frame(self, inputs: dict[str, Array]) -> Any:
        outputs = self.on_batch({name: plane[None] for name, plane in inputs.items()})
        return keras.tree.map_structure(lambda batch: batch[0], outputs)
