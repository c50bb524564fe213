"""`run.json`: what a run was started with, what each start ran on, and the check that a `fit` resumes the same way."""

import json
import platform
import sys
import time
from pathlib import Path
from typing import Any

import keras

import keras_msf
from keras_msf.core import InputError, runs, storage
from keras_msf.core.runs import FORMAT_VERSION
from keras_msf.data.pipeline.batches import Batches
from keras_msf.data.records import holds
from keras_msf.data.records.store import Records
from keras_msf.models.fitting.frame_model import FRAME_LISTS
from keras_msf.training.precision import gpu_capability
from keras_msf.training.schedule import BudgetSchedule


def _settings_of(part: Any) -> dict[str, Any]:
    config = part.get_config() if hasattr(part, "get_config") else {}
    kept = {
        key: value
        for key, value in config.items()
        if key not in ("name", "temperature", "logit_shifts", "model", *FRAME_LISTS)
    }
    return {"class": getattr(part, "__name__", type(part).__name__), **kept}


def recipe_of_fit(
    model: keras.Model,
    train: Batches,
    validation: Batches,
    schedule: BudgetSchedule | None,
    earlier: dict[str, Any] | None,
) -> dict[str, Any]:
    """Return what decides a `fit` that has no recipe."""
    optimizer = _settings_of(getattr(model.optimizer, "inner_optimizer", model.optimizer))
    if schedule:
        optimizer.pop("learning_rate", None)
    elif earlier and int(model.optimizer.iterations):
        # Callbacks may have changed the rate since this optimiser started.
        optimizer["learning_rate"] = earlier["recipe"].get("optimizer learning_rate")
    # A MultiOptimizer's groups hold their current rates, and a wrapped model's layers have generated names.
    optimizer.pop("optimizer_map", None)
    parts = {
        "network": _settings_of(model) | {"trainable weights": len(model.trainable_weights)},
        "optimizer": optimizer,
        "loss": _settings_of(model.loss),
        "train": train.settings | {"seed": train.seed},
        "validation": validation.settings,
        "schedule": {key: getattr(schedule, key, None) for key in ("peak_rate", "steps", "seconds")},
    }
    return {f"{part} {key}": value for part, settings in parts.items() for key, value in settings.items()}


def describe(
    recipe: dict[str, Any], records: Records, seed: int, earlier: dict[str, Any] | None = None, **ran: Any
) -> dict[str, Any]:
    """`ran` is what this start really uses. `starts` keeps that for each start, and the top level for the latest."""
    backend = keras.config.backend()
    versions = {name: sys.modules[name].__version__ for name in ("keras", backend, "numpy")}
    ran |= {
        "hardware": "cpu" if gpu_capability() is None else "gpu",
        "backend": backend,
        "versions": {"keras_msf": keras_msf.__version__, "python": platform.python_version(), **versions},
    }
    # A run of 0.4.0 describes only its latest start.
    before = earlier.get("starts", [{key: earlier[key] for key in ran if key in earlier}]) if earlier else []
    return {
        "format_version": FORMAT_VERSION,
        "recipe": json.loads(json.dumps(recipe, default=str)),
        "seed": seed,
        "records": str(records.folder.resolve()),
        "records_fingerprint": records.manifest.fingerprint,
        **ran,
        "starts": [*before, ran],
        "started": (earlier or {}).get("started", time.time()),
        "finished": False,
    }


def write(run: Path, description: dict[str, Any], records: Records) -> None:
    """Until it finishes, a run keeps its frames in the records' folder."""
    storage.write_json(run / runs.DESCRIPTION, description)
    if description["finished"]:
        holds.release_for_run(records.folder, run, description["records_fingerprint"])
    else:
        records.hold_for(run)


def check_same_fit(run: Path, earlier: dict[str, Any], recipe: dict[str, Any]) -> None:
    stored, wanted = earlier["recipe"], json.loads(json.dumps(recipe, default=str))
    if "model" in stored:
        raise InputError(f"{run} was started with msf train. Resume it that way, or choose a new folder.")
    # Runs of 0.4.0 do not name their upsampling.
    stored = {"network upsampling": "bilinear"} | stored
    if changes := [
        f"{key} {stored[key]}, not {value}" for key, value in wanted.items() if stored.get(key, value) != value
    ]:
        raise InputError(f"{run} was started with {'; '.join(changes)}. Start it the same way, or choose a new folder.")
