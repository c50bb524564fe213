"""Keeping the newest valid SavedModel version of a folder loaded."""

import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_msf.core import InputError, as_input_error, logger
from keras_msf.export.contract import batch_of_one
from keras_msf.export.targets.saved_model.backend import SavedModelBackend
from keras_msf.export.targets.saved_model.versions import find_versions

_POLL_SECONDS = 1.0


class Served(NamedTuple):
    version: int
    model: SavedModelBackend


def _load(path: Path) -> SavedModelBackend:
    """Run one frame, to check the weights and so that no client gets the slow first call."""
    model = SavedModelBackend(path)
    blank = np.zeros((1, 1, 3), np.uint8)
    with as_input_error((KeyError, ValueError, tf.errors.OpError), f"{path} loads, but cannot label a frame"):
        model.run(batch_of_one(blank, None, model.info.working_size, model.info.uses_depth))
    return model


class ModelWatcher:
    """`current` is replaced atomically, so a request that has read it uses one model throughout."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._failed: dict[int, object] = {}
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        served = self._newest_valid(find_versions(folder), None)
        if served is None:
            raise InputError(f"{folder} holds no version that loads.")
        self.current = served

    def _newest_valid(self, versions: dict[int, Path], loaded: int | None) -> Served | None:
        for version in sorted(versions, reverse=True):
            if version == loaded:
                return None
            # A version that is still being copied is tried again once its files have changed.
            files = sorted(
                (str(path), path.lstat().st_size, path.lstat().st_mtime_ns) for path in versions[version].rglob("*")
            )
            if self._failed.get(version) != files:
                try:
                    return Served(version, _load(versions[version]))
                except Exception as error:  # Whatever is wrong with one version, the others must still be served.
                    self._failed[version] = files
                    logger.warning(f"Version {version} is skipped: {error}")
        return None

    def _watch(self) -> None:
        while not self._stopping.wait(_POLL_SECONDS):
            # Files may vanish as they are listed, and a supervisor may have closed the log.
            with suppress(OSError):
                if served := self._newest_valid(find_versions(self._folder), self.current.version):
                    self.current = served
                    logger.info(f"Serving version {served.version}.")

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()
