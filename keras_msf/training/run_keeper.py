"""Keeping a run directory up to date: its history, its best model, and a checkpoint to resume from."""

import csv
import json
import math
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import keras

from keras_msf import progress, runs, storage
from keras_msf.frames.errors import InputError
from keras_msf.training.schedule import BudgetSchedule

# Kept inside the checkpoint's archive, so that one rename replaces both.
_STATE_ENTRY = "run_state.json"


@dataclass
class RunState:
    steps: int = 0
    seconds: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)
    preparation: float = 0.0

    @classmethod
    def read(cls, checkpoint: Path) -> "RunState":
        try:
            with zipfile.ZipFile(checkpoint) as archive:
                return cls(**json.loads(archive.read(_STATE_ENTRY)))
        except (zipfile.BadZipFile, KeyError) as error:
            raise InputError(f"{checkpoint} is damaged, so the run cannot resume. Choose a new --out.") from error


class RunKeeper(keras.callbacks.Callback):
    """Shows progress, stops on a loss that is not finite, and saves after each epoch."""

    def __init__(
        self,
        run: Path,
        schedule: BudgetSchedule,
        history: list[dict[str, float]],
        epoch_steps: int = 1,
        keep_last: bool = False,
    ) -> None:
        super().__init__()
        self._run, self._schedule, self._history = run, schedule, history
        self._epoch_steps, self._keep_last = epoch_steps, keep_last

    @property
    def _epoch(self) -> int:
        """Passes over the frames so far. Keras's epochs may hold several."""
        return math.ceil(self._schedule.steps_done / self._epoch_steps)

    def on_train_begin(self, logs: Any = None) -> None:
        # The best model is saved from an uncompiled twin, without the optimiser's three copies.
        self._twin = self.model.clone()
        self._bar = progress.bar("Training", 1.0, bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}")

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        loss = float(logs["loss"])
        if not math.isfinite(loss):
            raise InputError(f"The loss became {loss}. Start a new run with a lower --learning-rate.")
        self._bar.set_postfix_str(f"epoch {self._epoch}, loss {loss:.3f}", refresh=False)
        self._bar.update(max(0.0, self._schedule.spent - self._bar.n))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        steps, seconds = self._schedule.steps_done, round(self._schedule.seconds_done, 1)
        row = {"epoch": self._epoch, "steps": steps, "seconds": seconds} | {k: float(v) for k, v in logs.items()}
        is_best = self._keep_last or all(row["val_miou"] > earlier["val_miou"] for earlier in self._history)
        self._history.append(row)
        if is_best:
            self._twin.set_weights(self.model.get_weights())
            with storage.replacing(self._run / runs.MODEL) as path:
                self._twin.save(path)
        with storage.replacing(self._run / runs.HISTORY) as path, path.open("w", newline="") as file:
            writer = csv.DictWriter(file, row)
            writer.writeheader()
            writer.writerows(self._history)
        if not self.model.stop_training:
            self._save_checkpoint(RunState(steps, seconds, self._history, self._schedule.preparation))
            # A slow disk may have used the rest of the time.
            self._schedule.stop_if_spent()
        best = " (best)" if is_best and not self._keep_last else ""
        progress.say(f"Epoch {self._epoch}: loss {row['loss']:.3f}, validation mIoU {row['val_miou']:.1%}{best}")

    def on_train_end(self, logs: Any = None) -> None:
        self._bar.close()

    def _save_checkpoint(self, state: RunState) -> None:
        with storage.replacing(self._run / runs.CHECKPOINT) as path:
            self.model.save(path)
            with zipfile.ZipFile(path, "a") as archive:
                archive.writestr(_STATE_ENTRY, json.dumps(asdict(state)))
