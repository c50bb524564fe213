"""Opening a saved network."""

import os
import zipfile
import zlib
from pathlib import Path

import keras

from keras_msf.core import InputError, catalog, presets, runs, storage
from keras_msf.models.network import SegmentationNetwork
from keras_msf.models.presets.io import read_preset
from keras_msf.models.trained_frames import frames_of_run


def load_model(model: str | os.PathLike[str], compile: bool = True) -> SegmentationNetwork:
    """Load a network, in the global precision policy. No code from the file is run.

    Args:
        model: A preset, a run directory (for its best model) or a `.keras` file.
        compile: Whether to restore the optimiser, loss and metrics, if the file has them.

    Returns:
        The network.

    Example:
        >>> model.save("model.keras")
        >>> msf.load_model("model.keras").classes == model.classes
        True
    """
    if preset := presets.find(model):
        return read_preset(preset)
    path = runs.keras_file(Path(model))
    catalog.read_config(path)
    try:
        storage.check_archive(path)
        network = keras.saving.load_model(path, compile=compile, safe_mode=True)
    except (ValueError, TypeError, KeyError, OSError, zipfile.BadZipFile, zlib.error) as error:
        reason = str(error).strip().splitlines()[-1].removeprefix("Exception encountered: ")
        raise InputError(f"{path} cannot be loaded as a keras_msf network: {reason[:300]}") from error
    if not len(network.trained_on) and path.name in (runs.MODEL, runs.CHECKPOINT):
        network.trained_on = frames_of_run(path.parent)
    return network
