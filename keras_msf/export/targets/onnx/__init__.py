"""Float and int8 `.onnx` files, for ONNX Runtime and TensorRT."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_msf.core import InputError, ModelInfo
from keras_msf.export.contract import Backend
from keras_msf.export.targets.base import ExportJob, ExportTarget

if TYPE_CHECKING:
    import onnx

FLOAT_FILE, INT8_FILE = "model.onnx", "model_int8.onnx"
# The first with LayerNormalization, and the last that TensorRT 8.6, of JetPack 6.0, reads.
OPSET = 17
OUTPUTS = ("labels", "confidence")


def require(packages: list[str], remedy: str) -> None:
    """Call this before anything imports ONNX Runtime, which would otherwise send usage data to its makers."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    if missing := [name for name in packages if not find_spec(name)]:
        raise InputError(f"ONNX needs {', '.join(missing)}.", remedy)


def _float_model(job: ExportJob) -> "onnx.ModelProto":
    from keras_msf.export.targets.onnx.conversion import convert

    return convert(job.network, job.frame_size)


class Onnx(ExportTarget):
    file_name = FLOAT_FILE
    option = "onnx"
    accepts_delegate = True
    checked_with = "cpu"

    def check(self, info: ModelInfo) -> None:
        require(
            ["onnx", "onnxruntime", "onnxscript", "tf2onnx"], 'In a checkout, install them with: pip install ".[onnx]"'
        )

    def write(self, job: ExportJob, path: Path) -> None:
        path.write_bytes(job.once(_float_model).SerializeToString())

    def open(self, path: Path, threads: int | None = None, delegate: Any = None) -> Backend:
        require(["onnxruntime"], "Install it with: pip install onnxruntime (or onnxruntime-gpu)")
        from keras_msf.export.targets.onnx.backend import OnnxBackend

        return OnnxBackend(path, threads, delegate)

    def min_runtime(self, path: Path) -> str:
        return f"ONNX opset {OPSET}"


class OnnxInt8(Onnx):
    file_name = INT8_FILE
    quantized = True

    def write(self, job: ExportJob, path: Path) -> None:
        from keras_msf.export.targets.onnx.quantization import write_int8

        write_int8(job, job.once(_float_model), path)
