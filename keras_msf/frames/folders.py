"""Finding the images of a folder by name."""

import re
import unicodedata
from pathlib import Path

from keras_msf.frames.decoding import IMAGE_SUFFIXES
from keras_msf.frames.errors import InputError


def frame_name(stem: str) -> str:
    """Return the name that pairs files. macOS and other systems spell accents differently."""
    return unicodedata.normalize("NFC", stem)


def _natural_order(path: Path) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path.name))]


def images_by_name(folder: Path) -> dict[str, Path]:
    """Return a folder's images, with `frame9` before `frame10`. Hidden and other files are passed over."""
    if not folder.is_dir():
        raise InputError(f"The folder {folder} does not exist.")
    images: dict[str, Path] = {}
    for path in sorted(folder.iterdir(), key=_natural_order):
        if path.name.startswith(".") or path.suffix.lower() not in IMAGE_SUFFIXES:
            continue
        if (first := images.setdefault(frame_name(path.stem), path)) != path:
            raise InputError(f"{first} and {path} name the same frame. Remove or rename one.")
    if not images:
        raise InputError(f"{folder} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))}).")
    return images
