"""What every reader gives: a dataset's classes, and its frames as files."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from keras_msf.frames.classes import Classes
from keras_msf.frames.depth import DepthUnit
from keras_msf.frames.errors import refuse_all
from keras_msf.frames.folders import images_by_name

SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Sample:
    name: str
    rgb: Path
    labels: Path
    depth: Path | None


@dataclass(frozen=True)
class Source:
    """`id_table` maps each value that a mask may hold to a class id or to void."""

    layout: str
    classes: Classes
    id_table: Mapping[int, int]
    splits: Mapping[str, list[Sample]]
    depth_unit: DepthUnit | None = None


def pair_files(rgb: Path, labels: Path, depth: Path | None = None) -> dict[str, Sample]:
    """Match the folders' files by name, refusing any that lacks a partner."""
    found = {folder: images_by_name(folder) for folder in (rgb, labels, depth) if folder}
    everything = {name: path for images in reversed(found.values()) for name, path in images.items()}
    refuse_all(
        "Each frame needs a file of the same name in every folder. Add the partners, or move these away:",
        [
            f"{path} has no partner in {folder}"
            for name, path in everything.items()
            for folder, images in found.items()
            if name not in images
        ],
    )
    return {
        name: Sample(name, path, found[labels][name], found[depth][name] if depth else None)
        for name, path in found[rgb].items()
    }
