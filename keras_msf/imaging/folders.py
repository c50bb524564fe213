"""Finding files by name, in any letter case, skipping hidden and system files."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from keras_msf.core import InputError, refuse_all
from keras_msf.imaging.decoding import IMAGE_SUFFIXES, UNREADABLE_SUFFIXES

ALL_LEVELS = 32
_SYSTEM_NAMES = frozenset({"__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found"})


def frame_name(stem: str) -> str:
    """Return the name that pairs files. macOS and other systems encode accents differently."""
    return unicodedata.normalize("NFC", stem)


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts `frame9` before `frame10`, and leaves no tie for the file system to settle."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))], name


def entries(folder: Path) -> list[Path]:
    """Return a folder's entries without hidden and system ones, in natural order."""
    names = (path.name for path in folder.iterdir())
    visible = (name for name in names if not name.startswith(".") and name.lower() not in _SYSTEM_NAMES)
    return [folder / name for name in sorted(visible, key=natural_order)]


def subfolders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.is_dir()]


def child(folder: Path, *names: str) -> Path | None:
    """Return the first of the names that the folder holds, in any letter case. A name may have slashes."""
    for name in names:
        head, _, rest = name.partition("/")
        if (folder / head).exists():
            found = folder / head
        elif folder.is_dir() and (alike := [path for path in entries(folder) if path.name.lower() == head.lower()]):
            found = alike[0]
        else:
            continue
        if inner := child(found, rest) if rest else found:
            return inner
    return None


def folder_in(folder: Path, *names: str) -> Path | None:
    """Like `child`, for folders alone."""
    return next((found for name in names if (found := child(folder, name)) and found.is_dir()), None)


def walk(folder: Path, suffixes: Collection[str], levels: int = ALL_LEVELS) -> Iterator[Path]:
    """Yield the files with these suffixes in a folder, and in `levels` levels of folders below it."""
    for path in entries(folder):
        if not path.is_dir():
            if path.suffix.lower() in suffixes:
                yield path
        elif levels and not (path.is_symlink() and folder.resolve().is_relative_to(path.resolve())):
            yield from walk(path, suffixes, levels - 1)


def by_name(named: Iterable[tuple[str, Path]]) -> dict[str, Path]:
    """Return files by frame name, refusing two for one frame."""
    files: dict[str, Path] = {}
    pairs = list(named)
    # A camera may save each photo both as JPEG and as HEIC or raw.
    readable = {name for name, path in pairs if path.suffix.lower() not in UNREADABLE_SUFFIXES}
    pairs = [
        (name, path) for name, path in pairs if name not in readable or path.suffix.lower() not in UNREADABLE_SUFFIXES
    ]
    duplicates = [f"{first} and {path}" for name, path in pairs if (first := files.setdefault(name, path)) != path]
    refuse_all("These name the same frame. Remove or rename one of each pair:", duplicates)
    return files


def images_by_name(folder: Path, suffixes: Collection[str] = IMAGE_SUFFIXES, nested: bool = False) -> dict[str, Path]:
    """Return a folder's images by stem. With `nested`, those in its subfolders too, as `folder/stem`."""
    if not folder.is_dir():
        raise InputError(f"The folder {folder} does not exist.")
    paths = walk(folder, suffixes, ALL_LEVELS if nested else 0)
    images = by_name((relative_name(path.with_suffix(""), folder), path) for path in paths)
    if not images:
        raise InputError(f"{folder} holds no images, such as PNG or JPEG.")
    return images


def relative_name(path: Path, folder: Path) -> str:
    return frame_name(os.path.relpath(path, folder).replace(os.sep, "/"))
