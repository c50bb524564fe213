"""The run directory: what is in it, and finding a `.keras` file from it."""

from pathlib import Path
from typing import Any

from keras_msf.core import storage
from keras_msf.core.errors import InputError

FORMAT_VERSION = 1
DESCRIPTION = "run.json"
MODEL = "model.keras"
HISTORY = "history.csv"
LOGS = "logs"
CURVES = "curves.png"
SAMPLES = "samples.png"
CHECKPOINT = "checkpoint.keras"
FEATURES = "features"
DEMO_MARKER = ".msf-demo"


def read_description(run: Path) -> dict[str, Any] | None:
    path = run / DESCRIPTION
    return storage.read_json(path, FORMAT_VERSION) if path.is_file() else None


def keras_file(model: Path) -> Path:
    """Return the `.keras` file that a run directory or file name stands for."""
    path = model / MODEL if model.is_dir() else model
    if not path.is_file():
        raise InputError(f"There is no model at {path}. Give a preset (see msf models), run directory or .keras file.")
    if path.suffix != ".keras":
        raise InputError(f"{path} is not a Keras model. Give a run directory or a .keras file.")
    return path


def read_if_saved(folder: Path) -> dict[str, Any] | None:
    """Return the description, unless the run failed before it saved anything, and so may start afresh."""
    return read_description(folder) if any((folder / name).exists() for name in (MODEL, HISTORY, CHECKPOINT)) else None


def check_same_records(run: Path, description: dict[str, Any], fingerprint: str) -> None:
    if description["records_fingerprint"] != fingerprint:
        raise InputError(
            f"{run} was started with other records. To continue from its model with these, start a run in a new "
            f"folder, with `init={run}` or msf.load_model."
        )
