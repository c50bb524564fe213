"""Choosing the back end for a model. Each is imported on use, so a file or a server may need no TensorFlow."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_msf.core import InputError, ModelInfo, catalog, presets
from keras_msf.export.contract import Backend
from keras_msf.export.targets import TARGETS
from keras_msf.export.targets.base import ExportTarget

MIN_SCALE, MAX_SCALE, MAX_SCALES = 0.25, 4.0, 8


def _is_address(model: Any) -> bool:
    return isinstance(model, str) and model.startswith(("grpc://", "grpcs://"))


def _find_export(model: Any) -> tuple[ExportTarget, Path] | None:
    """Return the format and file of an exported model, and None for any other form. Refuse a missing path."""
    if not isinstance(model, str | os.PathLike) or _is_address(model) or presets.find(model):
        return None
    if not Path(model).exists():
        raise InputError(
            f"There is no model at {model}. Give a preset (see msf models), run directory, .keras file, "
            "export directory, SavedModel, .tflite or .onnx file, or grpc://HOST:PORT/NAME."
        )
    return next(((target, path) for target in TARGETS if (path := target.find(Path(model)))), None)


def is_keras_model(model: Any) -> bool:
    return not (_is_address(model) or _find_export(model))


def needs_tensorflow(model: Any) -> bool:
    export = _find_export(model)
    return export[0].needs_tensorflow if export else not _is_address(model)


def describe(model: str) -> ModelInfo | None:
    """Describe a model without loading it, where that is possible. Refuse a path that is not a model."""
    if export := _find_export(model):
        target, path = export
        return target.describe(path)
    if _is_address(model):
        return None
    return catalog.describe(model)


def check_delegate(model: Any, delegate: Any) -> None:
    export = _find_export(model)
    if delegate is not None and not (export and export[0].accepts_delegate):
        raise InputError("A delegate only works with a .tflite or .onnx file. Give one, or leave out `delegate=`.")


def check_averaging(is_keras: bool, scales: Sequence[float]) -> None:
    if not is_keras:
        raise InputError(
            "Flip and scales average probabilities, which an export does not give. "
            "Use the preset, run directory or .keras file."
        )
    if not 0 < len(scales) <= MAX_SCALES or not all(MIN_SCALE <= scale <= MAX_SCALE for scale in scales):
        raise InputError(f"Give 1 to {MAX_SCALES} scales, each from {MIN_SCALE} to {MAX_SCALE:g}; got {list(scales)}.")


def open_backend(model: Any, threads: int | None, delegate: Any = None) -> Backend:
    check_delegate(model, delegate)
    if export := _find_export(model):
        target, path = export
        return target.open(path, threads, delegate)
    if _is_address(model):
        from keras_msf.runtime.backends.grpc_client import GrpcBackend

        return GrpcBackend(model)
    from keras_msf.runtime.backends.keras_model import open_network

    return open_network(model, threads)
