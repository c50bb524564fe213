"""Writing files so that a reader, or a crash, never sees half of one."""

import errno
import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from filelock import FileLock, Timeout

from keras_msf.core.errors import InputError
from keras_msf.core.frame import Array
from keras_msf.core.model_info import check_format_version

_STAGING_PREFIX = ".msf-staging-"


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Hold a staging folder's lock, and remove the folder afterwards. A free lock shows that its writer is dead."""
    lock = FileLock(f"{folder}.lock")
    lock.acquire(timeout=0)
    try:
        yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        lock.release()
        Path(lock.lock_file).unlink(missing_ok=True)


@contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    """Yield a hidden scratch folder from which a rename into `parent` is atomic."""
    parent.mkdir(parents=True, exist_ok=True)
    folder = parent / f"{_STAGING_PREFIX}{uuid.uuid4().hex}"
    with _locked(folder):
        folder.mkdir()
        yield folder


def remove_staging_folders(parent: Path) -> None:
    """Remove the staging folders of killed processes, and leave those of running ones."""
    for folder in filter(Path.is_dir, list(parent.glob(f"{_STAGING_PREFIX}*"))):
        with suppress(Timeout, PermissionError), _locked(folder):
            pass


@contextmanager
def writing(place: Path, then: str = "try again") -> Iterator[None]:
    """Turn a full disk, or any other failure to write, into a message."""
    try:
        yield
    except OSError as error:
        remedy = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Fix that"
        raise InputError(f"{place} cannot be written: {error.strerror or error}. {remedy}, and {then}.") from error


def cache_folder(*names: str) -> Path:
    """Return a folder, made if need be, for files that can be computed again."""
    folder = Path(os.environ.get("MSF_CACHE") or platformdirs.user_cache_path("keras_msf"), *names)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def check_archive(path: Path) -> None:
    """Raise `BadZipFile` if any checksum is wrong. Keras reads weights without checking them."""
    with zipfile.ZipFile(path) as archive:
        if damaged := archive.testzip():
            raise zipfile.BadZipFile(f"{damaged} in it is damaged")


@contextmanager
def replacing(path: Path, durable: bool = False) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` if the block succeeds. A `durable` file also survives a power cut."""
    with staging_folder(path.parent) as folder:
        yield folder / path.name
        if durable:
            with (folder / path.name).open("r+b") as file:
                os.fsync(file.fileno())
        (folder / path.name).replace(path)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def write_rows(path: Path, rows: Iterable[Array], dtype: "np.dtype[Any]", shape: tuple[int, ...]) -> None:
    """Write a `.npy` file a row at a time. Plain writes report a full disk, where a memory map would crash."""
    header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    with writing(path.parent), replacing(path) as temporary, temporary.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for row in rows:
            file.write(row.tobytes())


def write_json(path: Path, fields: dict[str, Any]) -> None:
    write_bytes(path, (json.dumps(fields, indent=2) + "\n").encode())


def read_json(path: Path, supported_version: int) -> dict[str, Any]:
    """Read one of our own JSON files, which have a `format_version`."""
    try:
        fields: dict[str, Any] = json.loads(path.read_bytes())
        check_format_version(fields, supported_version, path)
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or was not written by keras_msf.") from error
    return fields


def is_our_page(path: Path) -> bool:
    """Tell whether this is an HTML report that keras_msf wrote, which may therefore be replaced."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b'<meta name="generator" content="keras_msf">' in file.read(1024)


def check_output_folder(folder: Path, marker: str) -> None:
    """Refuse a folder that holds anything, unless the file `marker` shows that the same command made it."""
    if not folder.exists() or (folder / marker).is_file():
        return
    if not folder.is_dir() or any(not path.name.startswith(".") for path in folder.iterdir()):
        raise InputError(f"{folder} already holds other files. Choose a new or empty folder.")
