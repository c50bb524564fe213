"""One back end for each form of a model. Each is imported on use, so TFLite needs no TensorFlow."""

import os
from pathlib import Path
from typing import Any, Protocol

from keras_msf.core import presets
from keras_msf.core.errors import InputError
from keras_msf.core.frame import Array, Size
from keras_msf.core.model_info import ModelInfo
from keras_msf.runtime.backends.versions import find_saved_model


class Backend(Protocol):
    info: ModelInfo
    frame_size: Size | None
    """The only size that it takes, or None for any."""

    def trained_on(self) -> Array:
        """Return the fingerprints of the frames that the model has trained on."""

    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        """Answer the `serving_default` signature for a batch of one."""


def _is_address(model: Any) -> bool:
    return isinstance(model, str) and model.startswith(("grpc://", "grpcs://"))


def _is_tflite(model: Any) -> bool:
    return isinstance(model, str | os.PathLike) and str(model).lower().endswith(".tflite") and not _is_address(model)


def needs_tensorflow(model: Any) -> bool:
    return not (_is_address(model) or _is_tflite(model))


def open_backend(model: Any, threads: int | None, delegate: Any = None) -> Backend:
    if delegate is not None and not _is_tflite(model):
        raise InputError("A delegate speeds up a .tflite file. Give one, or leave the delegate out.")
    if _is_address(model):
        from keras_msf.runtime.backends.grpc_client import GrpcBackend

        return GrpcBackend(model)
    if isinstance(model, str | os.PathLike) and not presets.find(model):
        path = Path(model)
        if not path.exists():
            raise InputError(
                f"There is no model at {model}. Give a preset (see msf models), run directory, .keras file, "
                "export directory, SavedModel, .tflite file or grpc://HOST:PORT/NAME."
            )
        if _is_tflite(path):
            from keras_msf.runtime.backends.litert import LiteRTBackend

            return LiteRTBackend(path, threads, delegate)
        if saved_model := find_saved_model(path):
            from keras_msf.runtime.backends.saved_model import SavedModelBackend

            return SavedModelBackend(saved_model, threads)
    from keras_msf.runtime.backends.keras_model import KerasBackend

    return KerasBackend(model, threads)
