"""COCO instance annotations, as CVAT, Roboflow and COCO itself lay them out."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from keras_msf.data.pairing import add_depth, file_part, missing
from keras_msf.data.readers import coco_masks
from keras_msf.data.readers.json_files import class_name, expecting, frame_size, has_keys, json_files, read_json
from keras_msf.data.sample import SPLITS, Choices, Part, Sample, Source
from keras_msf.data.splitting import SPLIT_WORDS, read_splits
from keras_msf.data.text_lists import make_classes
from keras_msf.frames.decoding import IMAGE_SUFFIXES, Photo, read_photo
from keras_msf.frames.errors import InputError, refuse_all
from keras_msf.frames.folders import frame_name, natural_order, relative_name, walk
from keras_msf.frames.frame import Array
from keras_msf.progress import say_some

_KIND = "a COCO instances file"
_OTHER_TASKS = ("captions", "person_keypoints", "image_info", "panoptic", "stuff")


def _split_in(path: str) -> str | None:
    words = re.findall(r"[a-z]+", path.lower())
    return next((SPLIT_WORDS[word] for word in reversed(words) if word in SPLIT_WORDS), None)


def _annotation_files(root: Path) -> list[Path]:
    """A file cut short lacks its last keys, so any one of them will do."""
    paths = (path for path in json_files(root) if not path.name.startswith(_OTHER_TASKS))
    return [path for path in paths if any(has_keys(path, key) for key in ("annotations", "categories", "file_name"))]


class _ImageIndex:
    """Finds the file that a `file_name` means, wherever an export keeps its images."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._paths: dict[str, list[PurePosixPath]] = defaultdict(list)
        self._spelling: dict[PurePosixPath, Path] = {}
        for path in (path for path in walk(root) if path.suffix.lower() in IMAGE_SUFFIXES):
            relative = PurePosixPath(relative_name(path, root).lower())
            if relative.parts[0] != "depth":
                self._paths[relative.name].append(relative)
                self._spelling[relative] = path

    def find(self, file_name: PurePosixPath, listed_in: Path) -> Part[Photo]:
        wanted = PurePosixPath(str(file_name).lower())
        folder = PurePosixPath(relative_name(listed_in.parent, self._root).lower())
        split = _split_in(relative_name(listed_in, self._root))

        def fit(path: PurePosixPath) -> tuple[int, bool, bool]:
            shared = max(n for n in range(1, len(wanted.parts) + 1) if path.parts[-n:] == wanted.parts[-n:])
            return shared, path == folder / wanted, _split_in(str(path.parent)) == split

        ranked = sorted(self._paths.get(wanted.name, []), key=fit, reverse=True)
        if not ranked:
            return missing(f"{file_name} of {listed_in}", self._root)
        if ranked[1:] and fit(ranked[0]) == fit(ranked[1]):
            first, second = (self._spelling[path] for path in ranked[:2])
            raise InputError(f"{file_name} of {listed_in} could be {first} or {second}. Move one of them away.")
        return file_part(self._spelling[ranked[0]], read_photo)


def _draw(origin: str, image: dict[str, Any], objects: list[dict[str, Any]], ids: dict[Any, int]) -> Array:
    with expecting("an image in COCO's form", origin):
        if boxes := [found.get("id") for found in objects if not found.get("segmentation")]:
            remedy = "Export polygons or masks. Boxes alone would count as background."
            raise InputError(f"{origin} has annotations without a segmentation: {boxes}.", remedy)
        if unknown := {found["category_id"] for found in objects} - ids.keys():
            raise InputError(f"{origin} has category ids that name no class: {unknown}.", "List them under categories.")
        masks = [(ids[found["category_id"]], found["segmentation"]) for found in objects]
        return coco_masks.draw(masks, frame_size(image["width"], image["height"]))


def _read_frames(path: Path, document: dict[str, Any], index: _ImageIndex, names: list[str]) -> list[Sample]:
    ids = {category["id"]: names.index(class_name(category["name"])) for category in document["categories"]}
    objects: dict[Any, list[dict[str, Any]]] = {image["id"]: [] for image in document["images"]}
    if len(objects) < len(document["images"]) or len(ids) < len(document["categories"]):
        raise InputError(
            f"{path} gives one id to several images or categories, as a careless merge does. Renumber them."
        )
    lost = []
    for found in document["annotations"]:
        if found["image_id"] in objects:
            objects[found["image_id"]].append(found)
        else:
            lost.append(f"annotation {found.get('id')} is of image {found['image_id']!r}")
    refuse_all(f"{path} has annotations of images that it does not list. Export it again:", lost)
    samples = []
    for image in document["images"]:
        file_name = PurePosixPath(frame_name(image["file_name"]).replace("\\", "/"))
        origin = f"{file_name} of {path}"
        labels = Part(origin, partial(_draw, origin, image, objects[image["id"]], ids))
        samples.append(Sample(str(file_name.with_suffix("")), index.find(file_name, path), labels))
    bare = [image["file_name"] for image in document["images"] if not objects[image["id"]]]
    say_some(f"images of {path} have no annotations, and count as all {names[0]}", bare)
    return samples


def recognises(root: Path) -> bool:
    return bool(_annotation_files(root))


def read(src: Path, choices: Choices) -> Source:
    root = src
    if not src.is_dir():
        root = src.absolute().parent
        root = root.parent if root.name.lower() == "annotations" else root
    documents, listed = {}, []
    for path in _annotation_files(root) if src.is_dir() else [src]:
        with expecting(_KIND, path):
            documents[path] = read_json(path)
            categories = sorted(documents[path]["categories"], key=lambda category: category["id"])
            listed += [class_name(category["name"]) for category in categories]
    background = next((name for name in listed if name.strip("_").lower() == "background"), "background")
    names = list(dict.fromkeys([background, *listed]))
    classes, index = make_classes(src, names), _ImageIndex(root)

    frames: list[tuple[Path, Sample]] = []
    for path, document in documents.items():
        with expecting(_KIND, path):
            frames += [(path, sample) for sample in _read_frames(path, document, index, names)]
    return Source("coco", classes, _divide(root, frames, choices))


def _divide(root: Path, frames: list[tuple[Path, Sample]], choices: Choices) -> dict[str, list[Sample]]:
    """Each annotation file's name gives its frames' split. Where none does, split lists may."""
    split_of = {path: _split_in(relative_name(path, root)) for path in {path for path, _ in frames}}
    # Each split may number its images from 0.
    clash = len({sample.name for _, sample in frames}) < len(frames)
    samples: dict[str, Sample] = {}
    homes, twice = {}, []
    for path, sample in sorted(frames, key=lambda frame: natural_order(frame[1].name)):
        name = f"{split_of[path] or 'train'}/{sample.name}" if clash else sample.name
        if name in samples:
            twice.append(f"{samples[name].labels.origin} and {sample.labels.origin}")
        samples[name], homes[name] = replace(sample, name=name), split_of[path] or "train"
    refuse_all("These frames are listed twice. Give one JSON file as SRC, or remove the repeats:", twice)
    samples = add_depth(root, samples, choices)
    if not {"val", "test"} & set(homes.values()):
        return read_splits(root, samples)
    return {split: [sample for name, sample in samples.items() if homes[name] == split] for split in SPLITS}
