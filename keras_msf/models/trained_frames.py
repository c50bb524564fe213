"""Opening a model with the frames that it trained on."""

import os
from contextlib import suppress
from pathlib import Path

from keras_msf.core import presets, runs
from keras_msf.core.errors import InputError
from keras_msf.core.frame import Array
from keras_msf.data.prepare.replacing import fingerprints_as_of
from keras_msf.imaging import fingerprints
from keras_msf.models.loading import read_model
from keras_msf.models.network import SegmentationNetwork

# A run may have started from another, which may since have been replaced by its own descendant.
_MAX_ANCESTORS = 16


def _frames_of_run(run: Path, ancestors: int = _MAX_ANCESTORS) -> Array:
    """A model of 0.4.0 lists no frames. Its run names its records, and the model that it started from."""
    found: list[Array] = []
    with suppress(InputError):
        description = runs.read_description(run) or {"recipe": {}}
        if init := description["recipe"].get("init"):
            # The path is relative to a working directory that was not noted, but is likely to lie above the run.
            places = (place / init for place in (*run.resolve().parents, Path()) if (place / init).exists())
            if preset := presets.find(init):
                found.append(fingerprints.from_text(preset.frames.read_bytes()))
            elif ancestors and (source := next(places, None)):
                found.append(_frames_of_run(source if source.is_dir() else source.parent, ancestors - 1))
        if "records" in description:
            splits = fingerprints_as_of(Path(description["records"]), description["records_fingerprint"])
            trained = ("train", "val") if description["recipe"].get("train_on_val") else ("train",)
            found += [splits[split] for split in trained if split in splits]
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
