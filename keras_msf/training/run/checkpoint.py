"""A run's checkpoint: a compiled `.keras` file that also holds the run's state, so one rename replaces both."""

import json
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import keras

from keras_msf.core import InputError, storage

_STATE_ENTRY = "run_state.json"


@dataclass
class RunState:
    steps: int = 0
    seconds: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)
    preparation: float = 0.0
    loss_sum: float = 0.0
    """Over the steps of an unfinished epoch."""
    stopped: bool = False
    """Whether a callback has ended the run."""
    best: dict[str, Any] = field(default_factory=dict)
    """Of the best model: its `steps` and `epoch` and, where it was scored, `miou`, `class_iou` and `frames`."""
    seeds: list[list[int]] = field(default_factory=list)


def _cannot_resume(path: Path) -> InputError:
    return InputError(f"{path} is damaged, so the run cannot resume. Choose a new folder.")


def read_state(path: Path) -> RunState:
    if not path.exists():
        return RunState()
    try:
        storage.check_archive(path)
        with zipfile.ZipFile(path) as archive:
            return RunState(**json.loads(archive.read(_STATE_ENTRY)))
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError) as error:
        raise _cannot_resume(path) from error


def restore(model: keras.Model, path: Path, state: RunState) -> None:
    if not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    try:
        model.load_weights(path)
    except (ValueError, OSError, KeyError, zipfile.BadZipFile) as error:
        raise _cannot_resume(path) from error
    for variable, value in zip(model.seed_variables(), state.seeds, strict=False):
        variable.assign(value)


def save(model: keras.Model, path: Path, state: RunState) -> None:
    state.seeds = [variable.numpy().tolist() for variable in model.seed_variables()]
    with storage.replacing(path, durable=True) as temporary:
        model.save(temporary)
        with zipfile.ZipFile(temporary, "a") as archive:
            archive.writestr(_STATE_ENTRY, json.dumps(asdict(state)))
