"""The files of one recording, in order. `metadata.yaml` is only a hint, because a crash loses it."""

import re
from contextlib import suppress
from pathlib import Path, PurePosixPath

from keras_msf.core import InputError, warn_about
from keras_msf.imaging.folders import entries, natural_order

ROS1_ENDINGS = (".bag", ".bag.active")
ENDINGS = (*ROS1_ENDINGS, ".db3", ".mcap", ".db3.zstd", ".mcap.zstd")
_DATE = re.compile(r"_?\d{4}([-_]\d\d){5}")


def stem_of(name: str) -> str:
    return next((name[: -len(ending)] for ending in ENDINGS if name.lower().endswith(ending)), name)


def _place(name: str) -> tuple[str, int | None]:
    """Return a file's series, and its number there. Each part of a split recording may have a date of its own."""
    stem = _DATE.sub("", stem_of(name))
    match = re.fullmatch(r"(?P<series>.*)_(?P<number>\d{1,5})", stem)
    match = match or re.fullmatch(r"(?P<number>\d{1,5})_(?P<series>.*)", stem)
    return (match["series"], int(match["number"])) if match else (stem_of(name), None)


def _listed(folder: Path) -> list[str]:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    with suppress(OSError, YAMLError, KeyError, TypeError, ValueError):
        metadata = YAML(typ="safe").load(folder / "metadata.yaml")["rosbag2_bagfile_information"]
        return [PurePosixPath(name).name for name in metadata["relative_file_paths"]]
    return []


def files_of(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = [file for file in entries(path) if file.name.lower().endswith(ENDINGS) and file.is_file()]
    # A file and its .zstd both remain if the recorder died while compressing. The first of them is whole.
    files = {stem_of(file.name): file for file in sorted(found, key=lambda file: file.suffix.lower() != ".zstd")}
    listed = list(map(stem_of, _listed(path)))
    series = {_place(stem)[0] for stem in listed if stem in files}
    stems = sorted((stem for stem in files if not series or _place(stem)[0] in series), key=natural_order)
    places = list(map(_place, stems))
    if not series and (len(dict(places)) > 1 or len(set(places)) < len(places)):
        raise InputError(f"{path} holds several recordings. Give one of: {', '.join(files[s].name for s in stems)}.")
    numbers = {number for _, number in places if number is not None}
    gaps = [f"number {n}" for n in range(min(numbers, default=0), max(numbers, default=0)) if n not in numbers]
    warn_about(f"files of {path} are missing", [stem for stem in listed if series and stem not in files] or gaps)
    return [files[stem] for stem in stems]
