"""Writing files so that a reader, or a crash, never meets half of one."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from keras_msf.frames.errors import InputError
from keras_msf.frames.model_info import check_format_version

_STAGING_PREFIX = ".msf-staging-"


@contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    """Yield a hidden scratch folder from which a rename into `parent` is atomic."""
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=parent) as folder:
        yield Path(folder)


def remove_staging_folders(parent: Path) -> None:
    """Remove what a killed writer left. Only for a folder whose lock the caller holds."""
    for folder in parent.glob(f"{_STAGING_PREFIX}*"):
        shutil.rmtree(folder)


@contextmanager
def replacing(path: Path, durable: bool = False) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` if the block succeeds. A `durable` file also outlasts a power cut."""
    with staging_folder(path.parent) as folder:
        yield folder / path.name
        if durable:
            with (folder / path.name).open("r+b") as file:
                os.fsync(file.fileno())
        (folder / path.name).replace(path)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def write_json(path: Path, fields: dict[str, Any]) -> None:
    write_bytes(path, (json.dumps(fields, indent=2) + "\n").encode())


def read_json(path: Path, supported_version: int) -> dict[str, Any]:
    """Read one of our own versioned descriptions."""
    try:
        fields: dict[str, Any] = json.loads(path.read_bytes())
        check_format_version(fields, supported_version, path)
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or was not written by keras_msf.") from error
    return fields


def is_our_page(path: Path) -> bool:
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
