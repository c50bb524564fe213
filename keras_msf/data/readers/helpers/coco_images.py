"""Finding the file that a COCO `file_name` means, wherever an export keeps its images."""

import re
from collections import defaultdict
from pathlib import Path, PurePosixPath

from keras_msf.core import InputError
from keras_msf.data.readers.helpers.pairing import file_part, missing
from keras_msf.data.readers.helpers.split_lists import SPLIT_WORDS
from keras_msf.data.sample import Part
from keras_msf.imaging.decoding import IMAGE_SUFFIXES, Photo, read_photo
from keras_msf.imaging.folders import relative_name, walk

_NOT_PHOTOS = frozenset({"depth", "label", "labels", "mask", "masks", "panoptic", "semantic", "segmentationclass"})


def _words(path: object) -> list[str]:
    return re.findall(r"[a-z]+", str(path).lower())


def split_in(path: str) -> str | None:
    """Return the split named in a path, by its last part that names any. An ambiguous `train_val` gives None."""
    for part in reversed(path.split("/")):
        if splits := {SPLIT_WORDS[word] for word in _words(part) if word in SPLIT_WORDS}:
            return splits.pop() if len(splits) == 1 else None
    return None


class ImageIndex:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._by_ending: dict[tuple[str, ...], list[tuple[PurePosixPath, Path]]] = defaultdict(list)
        self._skipped: dict[str, Path] = {}
        for path in walk(root, IMAGE_SUFFIXES):
            relative = PurePosixPath(relative_name(path, root).lower())
            for start in range(len(relative.parts)):
                # A mask of the same name is no candidate, unless `file_name` includes its folder.
                if _NOT_PHOTOS.isdisjoint(_words(relative.parts[:start])):
                    self._by_ending[relative.parts[start:]].append((relative, path))
                else:
                    self._skipped[relative.name] = path

    def find(self, file_name: PurePosixPath, listed_in: Path) -> Part[Photo]:
        wanted = PurePosixPath(str(file_name).lower())
        endings = (wanted.parts[start:] for start in range(len(wanted.parts)))
        found = next((self._by_ending[ending] for ending in endings if ending in self._by_ending), None)
        if not found and (skipped := self._skipped.get(wanted.name)):
            raise InputError(
                f"{file_name} of {listed_in} is not in {self._root}, unless it is {skipped}, whose folder is named "
                "like one of masks or depth. If that holds the photos, rename it images."
            )
        if not found:
            return missing(f"{file_name} of {listed_in}", self._root)
        listing = PurePosixPath(relative_name(listed_in, self._root).lower())
        found = [entry for entry in found if entry[0] == listing.parent / wanted] or found
        if len({tuple(word for word in _words(relative) if word not in SPLIT_WORDS) for relative, _ in found}) == 1:
            found = [entry for entry in found if split_in(str(entry[0].parent)) == split_in(str(listing))] or found
        if len(found) > 1:
            raise InputError(f"{file_name} of {listed_in} could be {found[0][1]} or {found[1][1]}. Move one away.")
        return file_part(found[0][1], read_photo)
