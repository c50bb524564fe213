"""Dividing frames into splits: by lists, or by folder names."""

import re
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path, PureWindowsPath

from keras_msf.core import logger, refuse_all
from keras_msf.data.readers.helpers.text_files import Line, read_lines
from keras_msf.data.sample import SPLITS, Sample, Splits
from keras_msf.imaging.decoding import PLANE_SUFFIXES
from keras_msf.imaging.folders import frame_name, walk

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class _FrameLookup:
    """Finds the frame that a line names: as it is, as a path, or as the first of several paths."""

    def __init__(self, samples: Mapping[str, Sample]) -> None:
        self._samples = samples

    @cached_property
    def _by_path_ending(self) -> dict[str, str | None]:
        """None stands for an ending that several frames' files share."""
        names: dict[str, str | None] = {}
        for name, sample in self._samples.items():
            for ending in _endings(str(sample.rgb.origin)):
                names[ending] = None if ending in names else name
        return names

    def find(self, line: str) -> str | None:
        texts = [line, line.strip("\"'")]
        if first_column := re.match(r"([^\t]+)\t|([^\s,]+)[\s,]+(?:\S*[/\\]|-?\d+$)", line):
            texts.append(first_column[1] or first_column[2])
        for text in texts:
            if text in self._samples:
                return text
            for ending in _endings(text):
                if ending in self._samples:
                    return ending
                if name := self._by_path_ending.get(ending):
                    return name
        return None


def _endings(text: str) -> list[str]:
    """Return a path without its suffix, then without its first folder, and so on."""
    # A Windows path object splits on both kinds of slash.
    path = PureWindowsPath(frame_name(text))
    parts = (path.with_suffix("") if path.suffix.lower() in PLANE_SUFFIXES else path).parts
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _split_by_folder(name: str) -> str:
    return next((SPLIT_WORDS[part] for part in name.lower().split("/")[:-1] if part in SPLIT_WORDS), "train")


def group_by_split(samples: Mapping[str, Sample], split_of: Callable[[str], str | None]) -> Splits:
    return {split: [sample for name, sample in samples.items() if split_of(name) == split] for split in SPLITS}


def divide(
    samples: Mapping[str, Sample], lists: Mapping[str, list[Line]], known: Mapping[str, str] | None = None
) -> Splits:
    """Divide samples by the lines that list each split. Without one for train, the rest go by `known` or by folder."""
    split_of: dict[str, str] = {}
    problems, finder = [], _FrameLookup(samples)
    for split in (split for split in SPLITS if split in lists):
        for line in lists[split]:
            if (name := finder.find(line.text)) is None:
                if line.is_entry:
                    problems.append(f"{line.place}: there is no frame {line.text!r}")
            elif split_of.setdefault(name, split) != split:
                problems.append(f"{line.place}: {name} is also in {split_of[name]}")
        if split not in split_of.values():
            problems.append(f"{lists[split][0].place.removesuffix(' line 1')} lists no frames of its own")
    refuse_all("A split list holds one frame name a line, and a frame belongs to one split:", problems)
    # A list for train names labelled frames, so it says nothing against the photos that have no labels.
    rest = [name for name, sample in samples.items() if "train" not in lists or not sample.labels]
    split_of = {name: (known or {}).get(name) or _split_by_folder(name) for name in rest} | split_of
    if unlisted := len(samples) - len(split_of):
        logger.warning(f"{unlisted} frames are in no split list, and are left out.")
    return group_by_split(samples, split_of.get)


def find_lists(folder: Path) -> dict[str, list[Line]]:
    lists: dict[str, list[Line]] = {}
    for path in walk(folder, [".txt"], 0):
        if split := SPLIT_WORDS.get(path.stem.lower()):
            lists.setdefault(split, []).extend(read_lines(path))
    return lists


def read_splits(folder: Path, samples: Mapping[str, Sample]) -> Splits:
    """Divide samples by a folder's `train.txt`, `val.txt` and `test.txt`, if it has any."""
    return divide(samples, find_lists(folder))
