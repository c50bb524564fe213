"""`run.json`: what a run was started with, and the check that a later start is the same."""

import json
import platform
import sys
import time
from pathlib import Path
from typing import Any

import keras

import keras_msf
from keras_msf.core import runs, storage
from keras_msf.core.errors import InputError
from keras_msf.core.runs import FORMAT_VERSION
from keras_msf.data.pipeline.batches import Batches
from keras_msf.data.records import holds
from keras_msf.data.records.store import Records
from keras_msf.training.schedule import BudgetSchedule


def _settings_of(part: Any) -> dict[str, Any]:
    config = part.get_config() if hasattr(part, "get_config") else {}
    kept = {key: value for key, value in config.items() if key not in ("name", "trained_on")}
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
        del optimizer["learning_rate"]
    elif earlier and int(model.optimizer.iterations):
        # Callbacks may have changed the rate since this optimiser started.
        optimizer["learning_rate"] = earlier["recipe"].get("optimizer learning_rate")
    parts = {
        "network": _settings_of(model) | {"trainable weights": len(model.trainable_weights)},
        "optimizer": optimizer,
        "loss": _settings_of(model.loss),
        "train": train.settings | {"seed": train.seed},
        "validation": validation.settings,
        "schedule": {key: getattr(schedule, key, None) for key in ("peak_rate", "steps", "seconds")},
    }
    return {f"{part} {key}": value for part, settings in parts.items() for key, value in settings.items()}


def describe(recipe: dict[str, Any], records: Records, seed: int, precision: str, devices: int) -> dict[str, Any]:
    backend = keras.config.backend()
    versions = {name: sys.modules[name].__version__ for name in ("keras", backend, "numpy")}
    return {
        "format_version": FORMAT_VERSION,
        "recipe": json.loads(json.dumps(recipe, default=str)),
        "seed": seed,
        "records": str(records.folder.resolve()),
        "records_fingerprint": records.manifest.fingerprint,
        "versions": {"keras_msf": keras_msf.__version__, "python": platform.python_version(), **versions},
        "backend": backend,
        "precision": precision,
        "devices": devices,
        "started": time.time(),
        "finished": False,
    }


def write(run: Path, description: dict[str, Any], records: Records) -> None:
    """Until it finishes, a run keeps its frames in the records' folder."""
    storage.write_json(run / runs.DESCRIPTION, description)
    if description["finished"]:
        holds.release_for_run(records.folder, run, description["records_fingerprint"])
    else:
        records.hold_for(run)


def check_same(run: Path, earlier: dict[str, Any], recipe: dict[str, Any], records: Records) -> None:
    started, wanted = earlier["recipe"], json.loads(json.dumps(recipe, default=str))
    if ("model" in started) != ("model" in wanted):
        changes = ["msf train" if "model" in started else "model.fit"]
    else:
        changes = [
            f"{key} {started.get(key)}, not {value}" for key, value in wanted.items() if started.get(key) != value
        ]
    if earlier["records_fingerprint"] != records.manifest.fingerprint:
        raise InputError(
            f"{run} was started with other records. To go on from its model with these, start a new run in a new "
            f"folder, with --init {run} or msf.load_model."
        )
    if changes:
        raise InputError(f"{run} was started with {'; '.join(changes)}. Start it the same way, or choose a new folder.")
