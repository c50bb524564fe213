"""Matching a frame's files by name. A missing partner fails when it is read, and so is reported with other errors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, NoReturn

from keras_msf.core import Array, InputError, refuse_all
from keras_msf.data.sample import Content, Part, ReaderOptions, Sample
from keras_msf.imaging.decoding import PLANE_SUFFIXES, Photo, read_depth, read_photo
from keras_msf.imaging.folders import folder_in, images_by_name


def no_partner(partner: object, place: object) -> InputError:
    return InputError(f"{partner} has no partner in {place}.", "Add the partners, or move these files away.")


def missing(partner: object, place: object) -> Part[Content]:
    def fail() -> NoReturn:
        raise no_partner(partner, place)

    return Part(str(partner), fail)


def file_part(path: Path, reader: Callable[[Path], Content]) -> Part[Content]:
    return Part(path, partial(reader, path))


@dataclass(frozen=True)
class Files(Generic[Content]):
    """One kind of file, by frame name. `place` says where they were looked for."""

    place: object
    paths: Mapping[str, Path]
    reader: Callable[[Path], Content]

    def part(self, name: str, partner: object) -> Part[Content]:
        return file_part(self.paths[name], self.reader) if name in self.paths else missing(partner, self.place)

    def without_ending(self, ending: str) -> "Files[Content]":
        """Keep the files whose stem has this ending, and name their frames without it."""
        kept = {
            name[: -len(ending)]: path for name, path in self.paths.items() if name.lower().endswith(ending.lower())
        }
        return replace(self, paths=kept)


def photos(folder: Path, nested: bool = False) -> Files[Photo]:
    return Files(folder, images_by_name(folder, nested=nested), read_photo)


def planes(folder: Path, reader: Callable[[Path], Array], nested: bool = False) -> Files[Array]:
    return Files(folder, images_by_name(folder, PLANE_SUFFIXES, nested), reader)


def pair(
    rgb: Files[Photo],
    labels: Files[Array],
    depth: Files[Array] | None = None,
    instances: Files[Array] | None = None,
    partly_labelled: bool = False,
) -> dict[str, Sample]:
    """Return a sample for every name that any of the files has. If `partly_labelled`, a photo may lack its mask."""
    first_file: dict[str, Path] = {}
    kinds: list[Files[Any] | None] = [rgb, labels, depth, instances]
    for files in filter(None, kinds):
        if rgb.paths.keys().isdisjoint(files.paths):
            refuse_all(
                f"No file in {files.place} is named like one in {rgb.place}. Give each frame's files one name, "
                "or describe their names in a YAML file:",
                [f"{path} has no partner." for path in (*rgb.paths.values(), *files.paths.values())],
            )
        for name, path in files.paths.items():
            first_file.setdefault(name, path)
    return {
        name: Sample(
            name,
            rgb.part(name, path),
            None if partly_labelled and name in rgb.paths and name not in labels.paths else labels.part(name, path),
            depth.part(name, path) if depth else None,
            instances.part(name, path) if instances else None,
        )
        for name, path in first_file.items()
    }


def _stem(name: str) -> str:
    return name.rpartition("/")[2]


def add_depth(root: Path, samples: dict[str, Sample], options: ReaderOptions) -> dict[str, Sample]:
    """Add depth from a `depth/` folder to an annotation tool's export, which has none of its own."""
    folder = folder_in(root, "depth")
    if not folder or options.depth_kind == "none":
        return samples
    depth = planes(folder, read_depth, nested=True)
    # Exports move images between folders, so the stem decides wherever it can.
    by_stem = all(len(set(map(_stem, names))) == len(names) for names in (samples, depth.paths))
    if by_stem:
        depth = replace(depth, paths={_stem(name): path for name, path in depth.paths.items()})
    return {
        name: replace(sample, depth=depth.part(_stem(name) if by_stem else name, sample.rgb.origin))
        for name, sample in samples.items()
    }
