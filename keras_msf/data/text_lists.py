"""The text files that users type: class lists and split lists."""

from pathlib import Path, PureWindowsPath

from keras_msf.data.sample import SPLITS, Sample
from keras_msf.frames.classes import Classes
from keras_msf.frames.decoding import IMAGE_SUFFIXES
from keras_msf.frames.errors import InputError, refuse_all
from keras_msf.frames.folders import frame_name
from keras_msf.progress import say


def _read_lines(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.")
    return [frame_name(line.strip()) for line in text.rstrip().split("\n")]


def read_classes(path: Path) -> Classes:
    """Line k names id k, so a blank or comment line among the names would be ambiguous."""
    names = _read_lines(path)
    refuse_all(
        f"In {path}, each line names one class, starting at id 0. Name or remove these:",
        [
            f"line {number} is {'a comment' if name else 'blank'}"
            for number, name in enumerate(names, 1)
            if not name or name.startswith("#")
        ],
    )
    try:
        return Classes.of(names)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _listed_name(line: str, samples: dict[str, Sample]) -> str:
    if line in samples:
        return line
    # A Windows path object splits on both kinds of slash.
    path = PureWindowsPath(line)
    return path.stem if path.suffix.lower() in IMAGE_SUFFIXES else path.name


def read_splits(root: Path, samples: dict[str, Sample]) -> dict[str, list[Sample]]:
    """Divide samples by `train.txt`, `val.txt` and `test.txt`. Without the first, train is all the rest."""
    lists = {path.stem.lower(): path for path in root.iterdir() if path.suffix.lower() == ".txt"}
    split_of: dict[str, str] = {}
    problems = []
    for split in (split for split in SPLITS if split in lists):
        for number, line in enumerate(_read_lines(lists[split]), 1):
            name = _listed_name(line, samples)
            if name not in samples:
                if line and not line.startswith("#"):
                    problems.append(f"{lists[split]} line {number}: there is no frame {line!r}")
            elif split_of.setdefault(name, split) != split:
                problems.append(f"{lists[split]} line {number}: {name} is also in {split_of[name]}")
        if split not in split_of.values():
            problems.append(f"{lists[split]} lists no frames of its own")
    refuse_all("A split list holds one frame name a line, and a frame belongs to one split:", problems)
    if "train" not in lists:
        split_of = dict.fromkeys(samples, "train") | split_of
    elif unlisted := len(samples) - len(split_of):
        say(f"{unlisted} frames are in no split list, and are left out.")
    return {split: [samples[name] for name in samples if split_of.get(name) == split] for split in SPLITS}
