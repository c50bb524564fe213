"""The SavedModel, for TF Serving. An export directory holds numbered versions of it."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from keras_msf.core import InputError, ModelInfo
from keras_msf.export.contract import Backend
from keras_msf.export.report import read_report
from keras_msf.export.targets.base import ExportJob, ExportTarget
from keras_msf.export.targets.saved_model.versions import SAVED_MODEL_FOLDER, find_saved_model


class SavedModel(ExportTarget):
    file_name = SAVED_MODEL_FOLDER
    needs_tensorflow = True

    def write(self, job: ExportJob, path: Path) -> None:
        from keras_msf.export.targets.saved_model import backend, warm_up, writer

        writer.write_saved_model(job.network, path)
        written = backend.SavedModelBackend(path)
        warm_up.require_same_signatures(written, job.sample)
        warm_up.write_warm_up(path, written, job.frame_size)

    def open(self, path: Path, threads: int | None = None, delegate: Any = None) -> Backend:
        from keras_msf.export.targets.saved_model.backend import SavedModelBackend

        return SavedModelBackend(path, threads)

    def find(self, path: Path) -> Path | None:
        return find_saved_model(path)

    def describe(self, path: Path) -> ModelInfo | None:
        """`export.json` describes the version that was exported last. A SavedModel still runs without it."""
        with suppress(InputError, KeyError):
            report = read_report(path.parent.parent)
            if f"{path.parent.name}/{path.name}" in report["files"]:
                return ModelInfo.from_json(report["model"])
        return None
