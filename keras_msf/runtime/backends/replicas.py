"""Several copies of a model, each on its own cores. They label more frames a second than one copy on all the cores."""

import queue

from keras_msf.core import Array
from keras_msf.export.contract import Backend


class Replicas:
    def __init__(self, backends: list[Backend]) -> None:
        self.count, self._first = len(backends), backends[0]
        self.info, self.frame_size = self._first.info, self._first.frame_size
        self._idle: queue.SimpleQueue[Backend] = queue.SimpleQueue()
        for backend in backends:
            self._idle.put(backend)

    def trained_on(self) -> Array:
        return self._first.trained_on()

    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        backend = self._idle.get()
        try:
            return backend.run(inputs)
        finally:
            self._idle.put(backend)
