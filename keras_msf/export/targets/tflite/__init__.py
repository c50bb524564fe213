"""Float and int8 `.tflite` files, for LiteRT on a robot."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_msf.core import InputError, ModelInfo, catalog
from keras_msf.export.contract import Backend
from keras_msf.export.targets.base import ExportJob, ExportTarget
from keras_msf.export.targets.tflite.metadata import read_tflite

if TYPE_CHECKING:
    from keras_msf.export.targets.tflite.writer import TFLiteWriter

FLOAT_FILE, INT8_FILE = "model.tflite", "model_int8.tflite"
COMPAT_FILE, NPU_FILE = "model_int8_compat.tflite", "model_npu.tflite"


def _writer(job: ExportJob) -> "TFLiteWriter":
    from keras_msf.export.targets.tflite.writer import TFLiteWriter

    return TFLiteWriter(job.network, job.frame_size, job.scratch / "fixed_size")


class TFLite(ExportTarget):
    file_name = FLOAT_FILE
    accepts_delegate = True

    def write(self, job: ExportJob, path: Path) -> None:
        job.once(_writer).write_float(path)

    def open(self, path: Path, threads: int | None = None, delegate: Any = None) -> Backend:
        from keras_msf.export.targets.tflite.backend import LiteRTBackend

        return LiteRTBackend(path, threads, delegate)

    def describe(self, path: Path) -> ModelInfo:
        return read_tflite(path)[1]

    def min_runtime(self, path: Path) -> str:
        from keras_msf.export.targets.tflite.flatbuffer import min_runtime_version

        return f"TFLite {min_runtime_version(path.read_bytes())}"


class TFLiteInt8(TFLite):
    file_name = INT8_FILE
    quantized = True

    def write(self, job: ExportJob, path: Path) -> None:
        job.once(_writer).write_int8(path, job.calibration)


class TFLiteCompat(TFLiteInt8):
    file_name = COMPAT_FILE
    option = "compat"

    def write(self, job: ExportJob, path: Path) -> None:
        job.once(_writer).write_int8(path, job.calibration, for_old_runtimes=True)


class TFLiteNpu(TFLiteInt8):
    file_name = NPU_FILE
    option = "npu"

    def check(self, info: ModelInfo) -> None:
        backbone = getattr(catalog.NETWORKS.get(info.network), "backbone", None)
        if backbone and catalog.BACKBONES[backbone].size_multiple > 1:
            fault = f"{info.network} is a transformer, whose activations do not fit the fixed ranges of {NPU_FILE}."
            raise InputError(fault, "Train rt-segnet or msfnet, with this model as `teacher=`.")

    def write(self, job: ExportJob, path: Path) -> None:
        from keras_msf.export.targets.tflite.npu import write_npu

        write_npu(job, path)
