"""An `.onnx` file on ONNX Runtime."""

import hashlib
import json
from pathlib import Path
from typing import Any

import onnxruntime

from keras_msf.core import Array, InputError, ModelInfo, Size, as_input_error, check_choice, logger, storage
from keras_msf.core.threads import cores
from keras_msf.export.targets.onnx import OUTPUTS
from keras_msf.imaging import fingerprints

# Fastest first.
PROVIDERS = {"tensorrt": "TensorrtExecutionProvider", "cuda": "CUDAExecutionProvider", "cpu": "CPUExecutionProvider"}
_ERRORS_ONLY = 3


def _provider_options(name: str, content: bytes) -> dict[str, str]:
    if name != "tensorrt":
        return {}
    # Building an engine takes minutes. ONNX Runtime would reuse one for another model with the same node names.
    folder = storage.cache_folder("tensorrt", hashlib.sha256(content).hexdigest()[:32])
    return {"trt_engine_cache_enable": "True", "trt_engine_cache_path": str(folder)}


def _providers(delegate: Any) -> list[str]:
    """Return the installed ones, from `delegate` down. Each takes the operators that the one before leaves."""
    names, available = list(PROVIDERS), onnxruntime.get_available_providers()
    if delegate is not None:
        check_choice("delegate for an .onnx file", delegate, names)
        if PROVIDERS[delegate] not in available:
            raise InputError(f"This build of ONNX Runtime lacks {delegate}.", "Install onnxruntime-gpu in its place.")
    return [name for name in names[names.index(delegate or names[0]) :] if PROVIDERS[name] in available]


class OnnxBackend:
    frame_size: Size | None

    def __init__(self, path: Path, threads: int | None, delegate: Any = None) -> None:
        # Given a path, ONNX Runtime would also read any other files that the model names.
        content = path.read_bytes()
        providers = [(PROVIDERS[name], _provider_options(name, content)) for name in _providers(delegate)]
        if providers[0][0] == PROVIDERS["tensorrt"]:
            logger.info("Starting TensorRT. The first time, it takes minutes to build an engine.")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads or cores(), _ERRORS_ONLY
        # Between frames, spinning threads would keep the cores from the rest of the robot.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # Its errors have no common base class.
        with as_input_error((Exception,), f"{path} is damaged, or was not written by msf export"):
            self._session = onnxruntime.InferenceSession(content, options, providers)
            metadata = self._session.get_modelmeta().custom_metadata_map
            self.info = ModelInfo.from_json(json.loads(metadata["info"]))
            self._trained_on = fingerprints.from_text(metadata["trained_on"])
            _, height, width, _ = self._session.get_inputs()[0].shape
        self.frame_size = Size(width, height)
        used = self._session.get_providers()[0]
        if delegate is not None and used != PROVIDERS[delegate]:
            raise InputError(f"ONNX Runtime could not start {delegate}.", "Its own messages, above, give the cause.")
        if len(providers) > 1:
            logger.info(f"Running on {used}.")

    def trained_on(self) -> Array:
        return self._trained_on

    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        return dict(zip(OUTPUTS, self._session.run(list(OUTPUTS), inputs), strict=True))
