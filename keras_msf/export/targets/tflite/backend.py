"""A `.tflite` file on LiteRT."""

import threading
from pathlib import Path
from typing import Any

import numpy as np

from keras_msf.core import Array, Size, as_input_error
from keras_msf.core.depth import log_depth
from keras_msf.core.threads import cores
from keras_msf.export.targets.tflite.metadata import read_tflite
from keras_msf.export.targets.tflite.runners import ACCELERATORS, CompiledRunner, interpreted


def _quantized(values: Array, details: dict[str, Any]) -> Array:
    scale, zero_point = details["quantization"]
    if not scale:
        # An input that the network ignores is left in float.
        return values
    return np.clip(np.rint(values * np.float32(1 / scale)) + zero_point, -128, 127).astype(np.int8)


class LiteRTBackend:
    frame_size: Size | None

    def __init__(self, path: Path, threads: int | None, delegate: Any = None) -> None:
        content, self.info, self._trained_on = read_tflite(path)
        is_accelerator, threads = delegate in ACCELERATORS, threads or cores()
        how = f" on the {delegate.upper()}" if is_accelerator else " with this delegate" if delegate else ""
        remedy = "Its own messages, above, give the cause." if is_accelerator else ""
        with as_input_error((ValueError, RuntimeError), f"LiteRT cannot run {path}{how}", remedy):
            self._runner = interpreted(content, threads, None if is_accelerator else delegate)
            self._inputs, outputs = self._runner.get_input_details(), self._runner.get_output_details()
            if is_accelerator:
                self._runner = CompiledRunner(content, threads, delegate, outputs)
        _, height, width, _ = self._inputs["rgb"]["shape_signature"].tolist()
        self.frame_size = Size(width, height) if width > 0 else None
        # An interpreter has one set of buffers.
        self._lock = threading.Lock()

    def trained_on(self) -> Array:
        return self._trained_on

    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        if self._inputs["rgb"]["dtype"] == np.int8:
            return self._run_in_8_bits(inputs)
        with self._lock:
            return dict(self._runner(**inputs))

    def _run_in_8_bits(self, inputs: dict[str, Array]) -> dict[str, Array]:
        """The file for NPUs leaves these conversions to its caller."""
        planes = inputs | ({"log_depth": log_depth(inputs["depth"])} if "depth" in inputs else {})
        quantized = {name: _quantized(planes[name], details) for name, details in self._inputs.items()}
        with self._lock:
            outputs = self._runner(**quantized)
        return {"labels": outputs["labels"].astype(np.uint8), "confidence": outputs["confidence"].view(np.uint8) ^ 128}
