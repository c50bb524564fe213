"""Opening a model with the frames that it trained on, and the records of its run."""

import os
from contextlib import suppress
from pathlib import Path

from keras_msf import presets, runs
from keras_msf.data.records import Records
from keras_msf.frames import fingerprints
from keras_msf.frames.errors import InputError
from keras_msf.frames.frame import Array
from keras_msf.models import SegmentationNetwork
from keras_msf.models.loading import read_model

# A run may have started from another, which may since have been replaced by its own descendant.
_MAX_ANCESTORS = 16


def _frames_of_run(run: Path, ancestors: int = _MAX_ANCESTORS) -> Array:
    """A model of 0.4.0 lists no frames. Its run's records do, while they are unchanged."""
    found = [fingerprints.stack([])]
    with suppress(InputError):
        description = runs.read_description(run) or {}
        if init := description.get("recipe", {}).get("init"):
            if preset := presets.find(init):
                found.append(fingerprints.from_text(preset.frames.read_bytes()))
            elif ancestors and Path(init).exists():
                found.append(_frames_of_run(runs.keras_file(Path(init)).parent, ancestors - 1))
        if (
            description
            and (records := Records(description["records"])).manifest.fingerprint == description["records_fingerprint"]
        ):
            records = records.with_val_in_train() if description["recipe"].get("train_on_val") else records
            found.append(records.fingerprints("train"))
    return fingerprints.union(*found)


def load_model(model: str | os.PathLike[str], compile: bool = True) -> SegmentationNetwork:
    """Load a preset, a run directory's best model or a `.keras` file, in the global precision policy."""
    network = read_model(model, compile)
    if not (len(network.trained_on) or presets.find(model)) and (path := runs.keras_file(Path(model))).name in (
        runs.MODEL,
        runs.CHECKPOINT,
    ):
        network.trained_on = _frames_of_run(path.parent)
    return network
