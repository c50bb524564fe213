"""A `.tflite` file on LiteRT."""

import ctypes
import os
import threading
from pathlib import Path
from typing import Any

from ai_edge_litert.interpreter import Interpreter, load_delegate

from keras_msf.core import Array, Size, as_input_error
from keras_msf.core.threads import cores
from keras_msf.export.contract import DEFAULT_SIGNATURE
from keras_msf.export.targets.tflite.metadata import read_tflite


def _load_delegate(delegate: Any) -> Any:
    if not isinstance(delegate, str | os.PathLike):
        return delegate
    with as_input_error((OSError, ValueError, AttributeError), f"The delegate {delegate} cannot be loaded"):
        # Try it first, because LiteRT prints a traceback for a library that does not open.
        ctypes.CDLL(str(delegate))
        return load_delegate(str(delegate))


class LiteRTBackend:
    frame_size: Size | None

    def __init__(self, path: Path, threads: int | None, delegate: Any = None) -> None:
        delegates = [] if delegate is None else [_load_delegate(delegate)]
        content, self.info, self._trained_on = read_tflite(path)
        how = " with this delegate" if delegates else ""
        with as_input_error((ValueError, RuntimeError), f"LiteRT cannot run {path}{how}"):
            interpreter = Interpreter(
                model_content=content, num_threads=threads or cores(), experimental_delegates=delegates
            )
        self._runner = interpreter.get_signature_runner(DEFAULT_SIGNATURE)
        _, height, width, _ = self._runner.get_input_details()["rgb"]["shape"].tolist()
        self.frame_size = Size(width, height)
        # An interpreter has one set of buffers.
        self._lock = threading.Lock()

    def trained_on(self) -> Array:
        return self._trained_on

    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        with self._lock:
            return dict(self._runner(**inputs))
