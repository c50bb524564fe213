"""Float and int8 `.tflite` files, for LiteRT on a robot."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_msf.export.contract import Backend
from keras_msf.export.targets.base import ExportJob, ExportTarget

if TYPE_CHECKING:
    from keras_msf.export.targets.tflite.writer import TFLiteWriter

FLOAT_FILE, INT8_FILE = "model.tflite", "model_int8.tflite"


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


class TFLiteInt8(TFLite):
    file_name = INT8_FILE
    quantized = True
    # Unlabelled frames are rendered ones, on which a model may be unsure. This catches a broken file, not a small loss.
    min_agreement = 0.85

    def write(self, job: ExportJob, path: Path) -> None:
        job.once(_writer).write_int8(path, job.calibration)
