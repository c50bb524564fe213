"""What `msf sample` and pre-labelling leave in a folder, besides the frames."""

from pathlib import Path
from typing import Any

from keras_msf.core import storage
from keras_msf.data import prelabel_marks
from keras_msf.data.readers.helpers.json_files import has_keys
from keras_msf.imaging.folders import walk


def root_of(src: Path) -> Path:
    """Return the dataset's folder, given that or one of its annotation files."""
    if src.is_dir():
        return src
    folder = src.absolute().parent
    return folder.parent if folder.name.lower() in ("annotations", prelabel_marks.FOLDER) else folder


def read_note(root: Path) -> dict[str, Any] | None:
    """Return the note that `msf sample` writes. A user's own file may have its name."""
    path = root / "sample.json"
    return storage.read_json(path, 1) if path.is_file() and has_keys(path, "format_version", "frames") else None


def find_marks(src: Path) -> frozenset[str]:
    """Return the marks of pre-labels, from the ledger and from the annotation files themselves."""
    files = walk(src, [".json", ".xml"]) if src.is_dir() else [src]
    found = (prelabel_marks.marks_in(path.read_bytes()) for path in files)
    return frozenset(prelabel_marks.read_ledger(root_of(src))["marks"]).union(*found)
