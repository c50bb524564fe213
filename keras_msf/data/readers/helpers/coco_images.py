"""Finding the file that an export's name for an image means, wherever an export keeps its images."""

import re
from collections import defaultdict
from pathlib import Path, PurePosixPath

from keras_msf.core import InputError
from keras_msf.data.readers.helpers.pairing import file_part, missing
from keras_msf.data.readers.helpers.sample_folder import read_note
from keras_msf.data.readers.helpers.split_lists import SPLIT_WORDS
from keras_msf.data.sample import Part
from keras_msf.imaging.decoding import IMAGE_SUFFIXES, Photo, read_photo
from keras_msf.imaging.folders import folder_in, frame_name, relative_name, walk

_NOT_PHOTOS = frozenset({"depth", "label", "labels", "mask", "masks", "panoptic", "semantic", "segmentationclass"})


def _words(path: object) -> list[str]:
    return re.findall(r"[a-z]+", str(path).lower())


def split_in(path: str) -> str | None:
    """Return the split named in a path, by its last part that names any. An ambiguous `train_val` gives None."""
    for part in reversed(path.split("/")):
        if splits := {SPLIT_WORDS[word] for word in _words(part) if word in SPLIT_WORDS}:
            return splits.pop() if len(splits) == 1 else None
    return None


def _loose_stem(name: str) -> str:
    """Uploading replaces spaces and drops punctuation, and CVAT names a video's frames without a suffix."""
    path = PurePosixPath(name.lower())
    return re.sub(r"[^-\w.]", "", (path.stem if path.suffix in IMAGE_SUFFIXES else path.name).replace(" ", "_"))


class ImageIndex:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._by_ending: dict[tuple[str, ...], list[tuple[PurePosixPath, Path]]] = defaultdict(list)
        self._skipped: dict[str, Path] = {}
        self._by_stem: dict[str, list[PurePosixPath]] = defaultdict(list)
        # An export that is unpacked into a folder from `msf sample` may bring copies of its photos.
        sampled = folder_in(root, "rgb") if read_note(root) else None
        for path in walk(sampled or root, IMAGE_SUFFIXES):
            relative = PurePosixPath(relative_name(path, root).lower())
            self._by_stem[_loose_stem(relative.name)].append(relative)
            for start in range(len(relative.parts)):
                # A mask of the same name is no candidate, unless `file_name` includes its folder.
                if _NOT_PHOTOS.isdisjoint(_words(relative.parts[:start])):
                    self._by_ending[relative.parts[start:]].append((relative, path))
                else:
                    self._skipped[relative.name] = path

    def find_exported(self, names: list[str], listed_in: Path) -> Part[Photo]:
        """Find the first of these names that fits a photo, exactly or else as a tool may have changed it."""
        paths = [PurePosixPath(frame_name(name).replace("\\", "/")) for name in names]
        exact = (path for path in paths if (path.name.lower(),) in self._by_ending)
        alike = (
            path.with_name(found.name)
            for path in paths
            for found in self._by_stem.get(_loose_stem(path.name), [])
            if (found.name,) in self._by_ending
        )
        return self.find(next(exact, None) or next(alike, paths[0]), listed_in)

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
