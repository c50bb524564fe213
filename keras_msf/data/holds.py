"""Keeping earlier shards, when a folder is prepared again, for those who still need them.

An unfinished run leaves a copy of its manifest in the folder. A reader holds a shared lock on one of its shards.
"""

import hashlib
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from keras_msf import runs, storage
from keras_msf.data.manifest import FORMAT_VERSION, Manifest
from keras_msf.frames.errors import InputError

_PREFIX = ".msf-run-"


def _hold_file(folder: Path, run: Path) -> Path:
    return folder / f"{_PREFIX}{hashlib.sha256(os.fsencode(run.resolve())).hexdigest()[:16]}.json"


def hold_for_run(folder: Path, manifest: Manifest, run: Path) -> None:
    # A folder that cannot be written cannot be prepared again either.
    with suppress(OSError):
        storage.write_json(_hold_file(folder, run), manifest.to_json() | {"run": str(run.resolve())})


def release_for_run(folder: Path, run: Path) -> None:
    with suppress(OSError):
        _hold_file(folder, run).unlink()


def held_manifest(folder: Path, fingerprint: str) -> Manifest | None:
    manifests = map(Manifest.from_file, folder.glob(f"{_PREFIX}*.json"))
    return next((manifest for manifest in manifests if manifest.fingerprint == fingerprint), None)


def unfinished_runs(folder: Path) -> dict[Path, Manifest]:
    """Return the runs that may yet resume on this folder's shards, and forget the others."""
    waiting = {}
    for path in list(folder.glob(f"{_PREFIX}*.json")):
        with suppress(InputError):
            run, manifest = Path(storage.read_json(path, FORMAT_VERSION).get("run", "")), Manifest.from_file(path)
            description = runs.read_description(run) or {}
            if description.get("records_fingerprint") == manifest.fingerprint and not description.get("finished"):
                waiting[run] = manifest
                continue
        path.unlink()
    return waiting


def _lock(file: BinaryIO, exclusive: bool) -> None:
    # Windows has no shared locks, but does not delete an open file.
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)


def hold_for_reading(shard: Path) -> BinaryIO:
    """Return a file that holds the whole folder's shards until it is closed."""
    file = shard.open("rb")
    # Some network file systems have no locks.
    with suppress(OSError):
        _lock(file, exclusive=False)
    return file


def is_being_read(shard: Path) -> bool:
    with suppress(PermissionError), shard.open("r+b") as file:
        try:
            _lock(file, exclusive=True)
        except BlockingIOError:
            return True
    return False
