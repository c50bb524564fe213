"""Presets as float TFLite files in the user's cache, so that labelling a photo need not start TensorFlow."""

import hashlib
from pathlib import Path

import keras_msf
from keras_msf.core import InputError, logger, storage
from keras_msf.core.presets import Preset
from keras_msf.export.targets.tflite.metadata import read_tflite

_FOLDER = "presets"
# Each holds a whole encoder, of 100 MB or more.
_MAX_FILES = 4


def cached_file(preset: Preset) -> Path:
    """Return where this release keeps that preset, whether it exists or not."""
    digest = hashlib.sha256(keras_msf.__version__.encode() + preset.path.read_bytes()).hexdigest()[:32]
    return storage.cache_folder(_FOLDER) / f"{digest}.tflite"


def is_cached(preset: Preset) -> bool:
    """A damaged file counts as missing."""
    try:
        read_tflite(cached_file(preset))
    except (FileNotFoundError, InputError):
        return False
    return True


def write_cached_file(preset: Preset) -> None:
    """Convert it for frames of any size, so that its labels are the Keras model's."""
    from keras_msf.export.graph import float32_network
    from keras_msf.export.targets.tflite.writer import TFLiteWriter

    path, network = cached_file(preset), float32_network(preset.path)
    logger.info(f"Keeping a converted copy in {path.parent}, so that this preset starts quickly next time.")
    storage.remove_staging_folders(path.parent)
    with storage.replacing(path, durable=True) as temporary:
        TFLiteWriter(network.folded(), None, temporary.parent / "scratch").write_float(temporary)
    for old in sorted(path.parent.glob("*.tflite"), key=lambda file: file.stat().st_mtime)[:-_MAX_FILES]:
        old.unlink(missing_ok=True)
