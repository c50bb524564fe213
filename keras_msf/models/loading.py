"""Opening a saved network."""

import os
import zipfile
import zlib
from pathlib import Path

import keras

from keras_msf.core import presets, runs, storage
from keras_msf.core.errors import InputError
from keras_msf.models.network import SegmentationNetwork
from keras_msf.models.presets.files import read_preset


def read_model(model: str | os.PathLike[str], compile: bool = True) -> SegmentationNetwork:
    """Read a preset, a run directory's best model or a `.keras` file, as it was stored."""
    if preset := presets.find(model):
        return read_preset(preset)
    path = runs.keras_file(Path(model))
    try:
        storage.check_archive(path)
        network = keras.saving.load_model(path, compile=compile, safe_mode=True)
    except (ValueError, TypeError, KeyError, OSError, zipfile.BadZipFile, zlib.error) as error:
        reason = str(error).strip().splitlines()[-1].removeprefix("Exception encountered: ")
        raise InputError(f"{path} cannot be loaded as a keras_msf network: {reason[:300]}") from error
    if not isinstance(network, SegmentationNetwork):
        raise InputError(f"{path} holds a Keras model, but not one of keras_msf's networks.")
    return network
