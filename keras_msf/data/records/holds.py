"""Holds, which keep old shards from being deleted when a folder is prepared again while they are in use.

An unfinished run leaves a copy of its manifest in the folder. A reader holds a shared lock on one of its shards.
"""

import hashlib
import os
import sys
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from keras_msf.core import InputError, runs, storage
from keras_msf.data.records.manifest import FORMAT_VERSION, Manifest

_PREFIX = ".msf-run-"


def _hold_file(folder: Path, run: Path) -> Path:
    return folder / f"{_PREFIX}{hashlib.sha256(os.fsencode(run.resolve())).hexdigest()[:16]}.json"


def hold_for_run(folder: Path, manifest: Manifest, run: Path) -> None:
    # A folder that cannot be written cannot be prepared again either.
    with suppress(OSError):
        storage.write_json(_hold_file(folder, run), manifest.to_json() | {"run": str(run.resolve())})


def _holds(folder: Path) -> Iterator[tuple[Path, Path, Manifest]]:
    """Yield each hold's file, run and manifest."""
    for path in sorted(folder.glob(f"{_PREFIX}*.json")):
        with suppress(InputError):
            yield path, Path(storage.read_json(path, FORMAT_VERSION).get("run", "")), Manifest.from_file(path)


def release_for_run(folder: Path, run: Path, fingerprint: str) -> None:
    """Release a run's hold, including one that it took before its folder was moved."""
    for path, holder, manifest in _holds(folder):
        if holder == run.resolve() or (manifest.fingerprint == fingerprint and not holder.exists()):
            with suppress(OSError):
                path.unlink()


def held_manifest(folder: Path, fingerprint: str) -> Manifest | None:
    return next((manifest for *_, manifest in _holds(folder) if manifest.fingerprint == fingerprint), None)


def unfinished_runs(folder: Path) -> dict[str, Manifest]:
    """Describe the runs that may yet resume on this folder's shards, and delete other runs' holds."""
    waiting = {}
    for path, run, manifest in _holds(folder):
        with suppress(InputError):
            description = runs.read_description(run)
            if description and (description["finished"] or description["records_fingerprint"] != manifest.fingerprint):
                path.unlink()
                continue
        # A missing run may only have been moved, so its hold stays.
        waiting[str(run) if run.exists() else f"{run} (if it is deleted, delete {path})"] = manifest
    return waiting


def _lock(file: BinaryIO, exclusive: bool) -> None:
    # Windows has no shared locks, but does not delete an open file.
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)


class ReadingHold:
    """Holds the whole folder's shards for as long as it lives."""

    def __init__(self, shards: Sequence[Path]) -> None:
        if not all(shard.exists() for shard in shards):
            raise InputError(f"{shards[0].parent} has been prepared again or removed. Open it again with msf.Records.")
        file = shards[0].open("rb")
        weakref.finalize(self, file.close)
        # Some network file systems have no locks.
        with suppress(OSError):
            _lock(file, exclusive=False)


def is_being_read(shard: Path) -> bool:
    with suppress(PermissionError), shard.open("r+b") as file:
        try:
            _lock(file, exclusive=True)
        except BlockingIOError:
            return True
    return False
