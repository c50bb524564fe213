"""Writing a run directory, in an order that leaves it fit to resume wherever the process is killed."""

import errno
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from keras_msf import runs, storage
from keras_msf.data.records import Records
from keras_msf.frames.errors import InputError
from keras_msf.models import SegmentationNetwork
from keras_msf.training import checkpoint, run_charts
from keras_msf.training.checkpoint import RunState

_SAMPLE_FRAMES = 4
_MOST_SHARE_FOR_SAMPLES = 0.02


class RunFolder:
    """Only the chief worker has one."""

    def __init__(self, path: Path, records: Records, model: SegmentationNetwork, description: dict[str, Any]) -> None:
        self._path, self._records, self._model, self._description = path, records, model, description
        # The best model is saved from an uncompiled float32 twin, without the optimiser's three copies.
        self._twin = model.clone()
        self._samples_due = -math.inf
        with self._writing():
            storage.write_json(path / runs.DESCRIPTION, description)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            remedy = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Mend that"
            raise InputError(
                f"{self._path} cannot be written: {error.strerror or error}. Its last checkpoint is kept. "
                f"{remedy}, and start it the same way to resume."
            ) from error

    def has_finite_weights(self) -> bool:
        return all(np.isfinite(weight.numpy()).all() for weight in self._model.weights)

    def save_checkpoint(self, state: RunState) -> None:
        with self._writing():
            checkpoint.save(self._model, self._path / runs.CHECKPOINT, state)

    def save_best(self) -> None:
        self._twin.set_weights(self._model.get_weights())
        with self._writing(), storage.replacing(self._path / runs.MODEL, durable=True) as temporary:
            self._twin.save(temporary)
        if time.monotonic() > self._samples_due:
            self._draw_samples()

    def save_history(self, state: RunState) -> None:
        with self._writing():
            run_charts.write_history(self._path, state.history, self._description["started"])

    def _draw_samples(self) -> None:
        started = time.monotonic()
        with self._writing():
            run_charts.draw_samples(self._path / runs.SAMPLES, self._twin, self._records.frames("val", _SAMPLE_FRAMES))
        self._samples_due = started + (time.monotonic() - started) / _MOST_SHARE_FOR_SAMPLES

    def finish(self) -> None:
        best, samples = self._path / runs.MODEL, self._path / runs.SAMPLES
        if best.exists() and not (samples.exists() and samples.stat().st_mtime_ns >= best.stat().st_mtime_ns):
            self._twin.load_weights(best)
            self._draw_samples()
        with self._writing():
            storage.write_json(self._path / runs.DESCRIPTION, self._description | {"finished": True})
