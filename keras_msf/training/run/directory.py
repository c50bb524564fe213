"""Writing a run directory, in an order that lets it resume wherever the process is killed."""

import math
import time
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from keras_msf.core import runs, storage
from keras_msf.data.records.store import Records
from keras_msf.models import SegmentationNetwork
from keras_msf.training.run import charts, checkpoint
from keras_msf.training.run import description as run_description
from keras_msf.training.run.checkpoint import RunState

_SAMPLE_FRAMES = 4
_MAX_TIME_FRACTION_FOR_SAMPLES = 0.02


class RunFolder:
    """Only the chief worker has one."""

    def __init__(self, path: Path, records: Records, model: SegmentationNetwork, description: dict[str, Any]) -> None:
        self._path, self._records, self._model, self._description = path, records, model, description
        # The best model is saved from an uncompiled float32 clone, without the optimiser's three copies.
        self._clone = model.clone()
        self._samples_due = -math.inf
        with self._writing():
            run_description.write(path, description, records)

    def _writing(self) -> AbstractContextManager[None]:
        return storage.writing(self._path, "start it again to resume from its last checkpoint")

    def has_finite_weights(self) -> bool:
        return all(np.isfinite(weight.numpy()).all() for weight in self._model.weights)

    def save_checkpoint(self, state: RunState) -> None:
        with self._writing():
            checkpoint.save(self._model, self._path / runs.CHECKPOINT, state)

    def model_is_older(self) -> bool:
        """Tell whether the best model is missing, or was saved before the checkpoint."""
        best, latest = self._path / runs.MODEL, self._path / runs.CHECKPOINT
        return not best.exists() or best.stat().st_mtime_ns < latest.stat().st_mtime_ns

    def save_best(self) -> None:
        self._model.copy_state_to(self._clone)
        with self._writing(), storage.replacing(self._path / runs.MODEL, durable=True) as temporary:
            self._clone.save(temporary)
        if time.monotonic() > self._samples_due:
            self._draw_samples()

    def save_history(self, state: RunState) -> None:
        with self._writing():
            charts.write_history(self._path, state.history, self._description["started"])

    def _draw_samples(self) -> None:
        started = time.monotonic()
        with self._writing():
            charts.draw_samples(self._path / runs.SAMPLES, self._clone, self._records.frames("val", _SAMPLE_FRAMES))
        self._samples_due = started + (time.monotonic() - started) / _MAX_TIME_FRACTION_FOR_SAMPLES

    def finish(self, state: RunState) -> None:
        best, samples = self._path / runs.MODEL, self._path / runs.SAMPLES
        if best.exists() and not (samples.exists() and samples.stat().st_mtime_ns >= best.stat().st_mtime_ns):
            self._clone.load_weights(best)
            self._draw_samples()
        with self._writing():
            run_description.write(self._path, self._description | {"finished": True, "best": state.best}, self._records)
