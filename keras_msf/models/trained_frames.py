"""Recovering the training frames of a model of 0.4.0, whose file does not list them."""

from contextlib import suppress
from pathlib import Path

from keras_msf.core import Array, InputError, presets, runs
from keras_msf.data.prepare.replacing import fingerprints_as_of
from keras_msf.imaging import fingerprints

# A run may have started from another, which may since have been replaced by its own descendant.
_MAX_ANCESTORS = 16


def frames_of_run(run: Path, ancestors: int = _MAX_ANCESTORS) -> Array:
    """Return their fingerprints. The run names its records, and the model that it started from."""
    found: list[Array] = []
    with suppress(InputError):
        description = runs.read_description(run) or {"recipe": {}}
        if init := description["recipe"].get("init"):
            # The path is relative to a working directory that was not recorded, but is likely to lie above the run.
            candidates = (base / init for base in (*run.resolve().parents, Path()) if (base / init).exists())
            if preset := presets.find(init):
                found.append(fingerprints.from_text(preset.description["config"]["trained_on"]))
            elif ancestors and (source := next(candidates, None)):
                found.append(frames_of_run(source if source.is_dir() else source.parent, ancestors - 1))
        if "records" in description:
            splits = fingerprints_as_of(Path(description["records"]), description["records_fingerprint"])
            trained = ("train", "val") if description["recipe"].get("train_on_val") else ("train",)
            found += [splits[split] for split in trained if split in splits]
    return fingerprints.union(*found)
