"""The callback that keeps a run directory, for `msf train` and for any `model.fit`."""

import math
import os
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from operator import itemgetter
from pathlib import Path
from typing import Any, Self

import keras
from filelock import FileLock, Timeout

from keras_msf.core import InputError, logger, runs, storage
from keras_msf.core.scores import Confusion, named_scores
from keras_msf.data.pipeline.batches import Batches
from keras_msf.data.records.store import Records
from keras_msf.models.fitting.hooks import FitHooks
from keras_msf.models.loading import load_model
from keras_msf.training.cluster import Cluster
from keras_msf.training.run import checkpoint, description
from keras_msf.training.run.directory import RunFolder
from keras_msf.training.run.interrupts import Interrupts
from keras_msf.training.schedule import BudgetSchedule

_USAGE = "with msf.Run(FOLDER, records) as run: model.fit(**run.resume(train, val, callbacks), epochs=N)"
_LOSS_FRAMES = 16


class Run(keras.callbacks.Callback):
    """A callback that keeps a run directory for `model.fit`: the best model, the history and a checkpoint.

    Use it as a context manager, which locks the folder and makes Ctrl-C save first. The same code again resumes.

    Args:
        folder: The run directory.
        records: The records that it trains on.
        strategy: The `tf.distribute` strategy that the model was built under, if any.
        save_seconds: The longest time between checkpoints. One is also saved after each epoch.

    Attributes:
        records: The frames that the run started with, even if their folder has been prepared again since.

    Example:
        >>> model.compile("adam", msf.SegmentationLoss(), metrics=[msf.MeanIoU(model.classes)])
        >>> with msf.Run("runs/first", records) as run:
        ...     arguments = run.resume(records.batches("train", seed=0), records.batches("val"))
        ...     history = model.fit(**arguments, epochs=2, verbose=0)
        >>> msf.load_model("runs/first").classes == model.classes
        True
    """

    def __init__(
        self, folder: str | os.PathLike[str], records: Records, strategy: Any = None, save_seconds: float = 600
    ) -> None:
        super().__init__()
        records.check_can_train()
        self.folder, self.records, self.cluster = Path(folder), records, Cluster(strategy)
        self.recipe: dict[str, Any] | None = None
        """`msf train`'s. Without one, what a later start must repeat is read from the model and the batches."""
        self.notes: dict[str, Any] = {}
        """More to record about this start."""
        self._save_seconds = save_seconds
        self._resources: ExitStack | None = None
        self._batches: tuple[Batches, ...] = ()
        self._writer: RunFolder | None = None

    def __enter__(self) -> Self:
        storage.check_output_folder(self.folder, runs.DESCRIPTION)
        self._interrupts = Interrupts()
        with ExitStack() as resources:
            if self.cluster.is_chief:
                with storage.writing(self.folder):
                    try:
                        resources.enter_context(FileLock(self.folder / ".lock", timeout=0))
                    except Timeout as error:
                        raise InputError(f"Another process is training in {self.folder}.") from error
                storage.remove_staging_folders(self.folder)
            self._read_folder()
            self.records = self.records.as_started_by(self.earlier)
            if self.earlier:
                runs.check_same_records(self.folder, self.earlier, self.records.manifest.fingerprint)
            resources.enter_context(self._interrupts.installed())
            self._resources = resources.pop_all()
        return self

    def _read_folder(self) -> None:
        self.state = checkpoint.read_state(self.folder / runs.CHECKPOINT)
        self.earlier = runs.read_if_saved(self.folder)
        if self.earlier and (self.folder / runs.HISTORY).exists() and not (self.folder / runs.MODEL).exists():
            raise InputError(f"{self.folder} has lost its {runs.MODEL}. Put it back, or choose a new folder.")

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self._resources:
            self._resources.close()
        self._resources = None
        failures = [failure for batches in self._batches for failure in batches.failures]
        if failures and isinstance(error, Exception):
            raise failures[0] from None

    def resume(
        self, train: Batches, validation: Batches, callbacks: Sequence[keras.callbacks.Callback] = (), passes: int = 1
    ) -> dict[str, Any]:
        """Prepare `fit` to continue from the step where this run stopped, or to start.

        Args:
            train: Batches from `Records.batches` or a feature cache's `batches`.
            validation: Likewise.
            callbacks: Your callbacks, which come before the run. Any `BudgetSchedule` among them resumes too.
            passes: The number of passes over `train` that make one epoch of `fit`.

        Returns:
            Keyword arguments for `model.fit`.
        """
        if not self._resources or not all(isinstance(batches, Batches) for batches in (train, validation)):
            raise InputError(f"Give batches from records.batches(SPLIT), and write: {_USAGE}")
        schedule = next((callback for callback in callbacks if isinstance(callback, BudgetSchedule)), None)
        self._batches, self._schedule, self._steps_per_epoch = (train, validation), schedule, passes * len(train)
        self._read_folder()
        steps = self.state.steps
        if self.earlier and not steps:
            raise InputError(f"{self.folder} has results but no checkpoint to resume from. Choose a new folder.")
        for batches in self._batches:
            batches.failures.clear()
            if (
                batches.records.folder == self.records.folder
                and batches.records.manifest.fingerprint != self.records.manifest.fingerprint
            ):
                raise InputError(f"{self.folder} has other frames than these batches. Take them from run.records.")
        if self.cluster.mean([steps]) != [steps]:
            raise InputError(f"The workers see different checkpoints. {self.folder} must be one shared folder.")
        if schedule and schedule.seconds and self.cluster.has_other_workers:
            raise InputError("Machines' clocks differ, so several cannot share a time limit. Give epochs or steps.")
        if self.earlier and not train.is_seeded:
            train.seed = self.earlier.get("seed", train.seed)
        elif not train.is_seeded:
            train.seed = round(self.cluster.mean([train.seed])[0])
        if schedule and (steps or schedule.steps_done):
            schedule.continue_from(steps, self.state.seconds, self.state.preparation)
        self._started = time.monotonic() - (schedule.seconds_done if schedule else self.state.seconds)
        self._hooks = FitHooks(train, validation, self.cluster.feed, _LOSS_FRAMES if self.recipe else None)
        return {
            "x": self.cluster.feed(train, steps),
            "steps_per_epoch": self._steps_per_epoch,
            "initial_epoch": sys.maxsize if self.state.stopped else steps // self._steps_per_epoch,
            "callbacks": [self._hooks, *callbacks, self],
            "validation_freq": 1,
            "validation_data": self.cluster.feed(validation),
            "shuffle": False,
        }

    @property
    def epoch(self) -> int:
        """Passes over the frames so far, the one under way included."""
        return math.ceil(self.state.steps / len(self._batches[0]))

    def on_train_begin(self, logs: Any = None) -> None:
        if not (self._resources and self._batches):
            raise InputError(f"Use a run like this: {_USAGE}")
        model, (train, validation) = self.model, self._batches
        if getattr(getattr(model, "distribute_strategy", None), "num_replicas_in_sync", 1) != self.cluster.replicas:
            raise InputError("The model and the run must have one strategy: msf.Run(FOLDER, records, strategy).")
        if model.steps_per_execution != 1:
            raise InputError("A run counts single steps. Compile without steps_per_execution.")
        recipe = self.recipe or description.recipe_of_fit(model, train, validation, self._schedule, self.earlier)
        if self.earlier and not self.recipe:
            description.check_same_fit(self.folder, self.earlier, recipe)
        if self.state.steps:
            with self.cluster.scope():
                checkpoint.restore(model, self.folder / runs.CHECKPOINT, self.state)
        if self.cluster.is_chief:
            ran = {
                "from_step": self.state.steps,
                "precision": model.dtype_policy.name,
                "devices": self.cluster.replicas,
                "batch_size": train.batch_size,
                **self.notes,
            }
            described = description.describe(recipe, self.records, train.seed, self.earlier, **ran)
            self._writer = RunFolder(self.folder, self.records, model, described)
            # The process may have been killed after its checkpoint, before it wrote these.
            if self.state.best.get("steps") == self.state.steps and self._writer.model_is_older():
                self._writer.save_best()
            if self.state.history:
                self._writer.save_history(self.state)
        if self.state.history and not self.state.best and self._hooks.scored is not None:
            self._score_kept_model()
        self._saved_at, self._interrupts.deferring, self._interrupts.requested = time.monotonic(), True, False

    def _score_kept_model(self) -> None:
        """A run of 0.4.0 has scores on a coarser grid, which later epochs could not match."""
        if kept := max(
            (row for row in self.state.history if "val_miou" in row), key=itemgetter("val_miou"), default=None
        ):
            confusion = self._hooks.score(load_model(self.folder, compile=False))
            self._keep(kept | {"val_miou": confusion.miou}, confusion)

    def _keep(self, row: dict[str, float], confusion: Confusion | None) -> None:
        best: dict[str, Any] = {
            key.removeprefix("val_"): row[key] for key in ("steps", "epoch", "val_miou") if key in row
        }
        if confusion and self._hooks.scored is not None:
            class_iou = named_scores(self.records.classes, confusion.class_iou)
            best |= {"frames": len(self._hooks.scored.indices), "class_iou": class_iou}
        self.state.best = best

    def _is_best(self, row: dict[str, float]) -> bool:
        """Without validation, the last epoch is kept. Also with strokes, which are too easy to tell epochs apart."""
        if self.records.is_sparse("val"):
            return True
        if "val_miou" in row:
            return row["val_miou"] > self.state.best.get("miou", -math.inf)
        losses = [earlier["val_loss"] for earlier in self.state.history if "val_loss" in earlier]
        return "val_loss" not in row or row["val_loss"] < min(losses, default=math.inf)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._loss_before, self._cut_short = self.state.loss_sum, False

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.state.steps += 1
        self._refuse_unless_finite(math.isfinite(loss := float(logs["loss"])), f"The loss became {loss}")
        self.state.loss_sum = self._loss_before + loss * (batch + 1)
        if self.state.steps % self._steps_per_epoch:
            due = time.monotonic() - self._saved_at > self._save_seconds
            stopping, saving = map(bool, self.cluster.mean([self._interrupts.requested, due]))
            # On JAX, each use of `self.model` copies every variable back into it. Only a save needs that.
            if (stopping or saving) and not self.model.stop_training:
                self._check_weights()
                self._save(stopping)
        elif batch + 1 < self._steps_per_epoch and not self.model.stop_training:
            # The only way to end a resumed epoch where it belongs. It is reset before `fit` checks it again.
            self.model.stop_training = self._cut_short = True

    def on_test_begin(self, logs: Any = None) -> None:
        if self._cut_short:
            self.model.stop_training = self._cut_short = False

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        state = self.state
        if self._cut_short:
            self.on_test_begin()
        self._check_weights()
        epoch_steps = state.steps - (state.history[-1]["steps"] if state.history else 0)
        row = {"epoch": self.epoch, "steps": state.steps, "seconds": round(time.monotonic() - self._started, 1)}
        row |= {key: float(value) for key, value in logs.items()} | {"loss": state.loss_sum / epoch_steps}
        self.is_best = self._is_best(row)
        if self.is_best:
            self._keep(row, self._hooks.confusion)
        state.history.append(row)
        state.loss_sum, state.stopped = 0.0, bool(self.model.stop_training)
        self._save(bool(self.cluster.mean([self._interrupts.requested])[0]), ends_epoch=True)
        if self._schedule:
            # A slow disk may have used the rest of the time.
            self._schedule.stop_if_spent()

    def on_train_end(self, logs: Any = None) -> None:
        self._interrupts.deferring = False
        if self._writer:
            self._writer.finish(self.state)

    def _refuse_unless_finite(self, finite: bool, what: str) -> None:
        if not finite:
            raise InputError(
                f"{what} at step {self.state.steps}. {self.folder} keeps what it had saved before that. "
                "Start a new run with a lower learning rate or, from float16, another precision."
            )

    def _check_weights(self) -> None:
        """The last step may have made them NaN, and the loss would show it only after they were saved."""
        invalid = self._writer is not None and not self._writer.has_finite_weights()
        self._refuse_unless_finite(not self.cluster.mean([invalid])[0], "The weights contain NaN or Inf")

    def _save(self, stopping: bool, ends_epoch: bool = False) -> None:
        self.state.seconds = time.monotonic() - self._started
        self.state.preparation = self._schedule.preparation if self._schedule else 0.0
        if self._writer:
            self._writer.save_checkpoint(self.state)
            if ends_epoch and self.is_best:
                self._writer.save_best()
            if ends_epoch:
                self._writer.save_history(self.state)
        # No worker may leave while the chief is writing.
        self.cluster.mean([0])
        self._saved_at = time.monotonic()
        if stopping:
            self._interrupts.deferring = False
            logger.info(f"Saved at step {self.state.steps}. Start it again to resume.")
            raise KeyboardInterrupt
