"""Dividing frames into splits: by lists, by folder names, or by carving validation from train."""

import hashlib
import re
from collections import Counter
from collections.abc import Hashable, Mapping
from pathlib import Path, PureWindowsPath
from typing import TypeAlias, TypeVar

from keras_msf.data.sample import SPLITS, Sample
from keras_msf.data.text_lists import Line, read_lines
from keras_msf.frames.decoding import PLANE_SUFFIXES
from keras_msf.frames.errors import refuse_all
from keras_msf.frames.folders import entries
from keras_msf.progress import say

Item = TypeVar("Item")
Splits: TypeAlias = dict[str, list[Sample]]
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_VALIDATION_SHARE = 0.1
_BLOCK_FRAMES = 8


def _listed_name(line: str, samples: Mapping[str, Sample]) -> str | None:
    """Return the frame that a line names: as it is, as a path, or as the first of several paths."""
    for text in (line, line.strip("\"'"), line.split("\t")[0], re.split(r"[\s,]", line)[0]):
        if text in samples:
            return text
        # A Windows path object splits on both kinds of slash.
        path = PureWindowsPath(text)
        parts = (path.with_suffix("") if path.suffix.lower() in PLANE_SUFFIXES else path).parts
        for start in range(len(parts)):
            if (name := "/".join(parts[start:])) in samples:
                return name
    return None


def divide(samples: Mapping[str, Sample], lists: Mapping[str, list[Line]]) -> Splits:
    """Divide samples by the lines that list each split. Without a list for train, it is all the rest."""
    split_of: dict[str, str] = {}
    problems = []
    for split in (split for split in SPLITS if split in lists):
        for line in lists[split]:
            if (name := _listed_name(line.text, samples) if line.text else None) is None:
                if line.is_entry:
                    problems.append(f"{line.place}: there is no frame {line.text!r}")
            elif split_of.setdefault(name, split) != split:
                problems.append(f"{line.place}: {name} is also in {split_of[name]}")
        if split not in split_of.values():
            problems.append(f"{lists[split][0].place.removesuffix(' line 1')} lists no frames of its own")
    refuse_all("A split list holds one frame name a line, and a frame belongs to one split:", problems)
    if "train" not in lists:
        split_of = dict.fromkeys(samples, "train") | split_of
    elif unlisted := len(samples) - len(split_of):
        say(f"{unlisted} frames are in no split list, and are left out.")
    return {split: [samples[name] for name in samples if split_of.get(name) == split] for split in SPLITS}


def read_splits(folder: Path, samples: Mapping[str, Sample]) -> Splits:
    """Divide samples by a folder's `train.txt`, `val.txt` and `test.txt`, or else by folders of those names."""
    lists: dict[str, list[Line]] = {}
    for path in entries(folder):
        if path.suffix.lower() == ".txt" and (split := SPLIT_WORDS.get(path.stem.lower())):
            lists.setdefault(split, []).extend(read_lines(path))
    if lists:
        return divide(samples, lists)
    splits: Splits = {split: [] for split in SPLITS}
    for name, sample in samples.items():
        named = (SPLIT_WORDS[part] for part in name.lower().split("/")[:-1] if part in SPLIT_WORDS)
        splits[next(named, "train")].append(sample)
    return splits


def carve_validation(frames: list[Item]) -> tuple[list[Item], list[Item]]:
    """Return (train, val). Val is a tenth, in evenly spaced blocks, since neighbours show the same scene."""
    wanted = max(1, round(len(frames) * _VALIDATION_SHARE)) if len(frames) > 1 else 0
    blocks = -(-wanted // _BLOCK_FRAMES)
    held_out: set[int] = set()
    for block in range(blocks):
        end = len(frames) * (block + 1) // blocks
        held_out.update(range(end - (wanted + block) // blocks, end))
    return [frame for i, frame in enumerate(frames) if i not in held_out], [frames[i] for i in sorted(held_out)]


def hold_out(samples: list[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Carve val from train, with all copies of one image file on the same side."""
    origins = [sample.rgb.origin for sample in samples]
    sizes = [origin.stat().st_size if isinstance(origin, Path) and origin.is_file() else None for origin in origins]
    counts = Counter(sizes)
    identities: list[Hashable] = [
        hashlib.sha256(Path(origin).read_bytes()).digest() if size and counts[size] > 1 else index
        for index, (origin, size) in enumerate(zip(origins, sizes, strict=True))
    ]
    held_out = set(carve_validation(list(dict.fromkeys(identities)))[1])
    if not held_out:
        return carve_validation(samples)
    sides = list(zip(samples, (identity in held_out for identity in identities), strict=True))
    return [sample for sample, in_val in sides if not in_val], [sample for sample, in_val in sides if in_val]
