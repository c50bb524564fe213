"""COCO instance annotations, as CVAT, Roboflow and COCO itself lay them out."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from keras_msf.core.classes import VOID
from keras_msf.core.errors import InputError, refuse_all
from keras_msf.core.frame import Array, Size
from keras_msf.data.readers.helpers import coco_masks
from keras_msf.data.readers.helpers.coco_images import ImageIndex, split_in
from keras_msf.data.readers.helpers.json_files import (
    LEVELS_TO_RECOGNISE,
    background_among,
    class_name,
    expecting,
    frame_size,
    has_keys,
    json_files,
    read_json,
)
from keras_msf.data.readers.helpers.pairing import add_depth
from keras_msf.data.readers.helpers.split_lists import read_splits
from keras_msf.data.readers.helpers.text_files import make_classes
from keras_msf.data.sample import SPLITS, Part, ReaderOptions, Sample, Shapes, Source
from keras_msf.imaging.decoding import Photo
from keras_msf.imaging.folders import ALL_LEVELS, frame_name, natural_order, relative_name

_KIND = "a COCO instances file"
_OTHER_TASKS = re.compile(r"(captions|person_keypoints|image_info|panoptic|stuff)_")


def _annotation_files(root: Path, levels: int = ALL_LEVELS) -> list[Path]:
    """A file cut short lacks its last keys, so any one of its three lists will do."""
    paths = (path for path in json_files(root, levels) if not _OTHER_TASKS.match(path.name))
    return [
        path
        for path in paths
        if has_keys(path, "annotations") or has_keys(path, "categories") or has_keys(path, "images", "file_name")
    ]


def _is_from_label_studio(document: dict[str, Any]) -> bool:
    return isinstance(info := document.get("info"), dict) and info.get("contributor") == "Label Studio"


def _draw(
    origin: str,
    image: dict[str, Any],
    objects: list[dict[str, Any]],
    ids: dict[Any, int],
    outside: int,
    shown: Part[Photo] | None,
) -> Array:
    """Label Studio shows a photo upright, and then scales the shapes to its stored size. `shown` undoes that."""
    with expecting("an image in COCO's form", origin):
        if boxes := [found.get("id") for found in objects if not found.get("segmentation")]:
            remedy = "Export polygons or masks. Boxes alone would count as background."
            raise InputError(f"{origin} has annotations without a segmentation: {boxes}.", remedy)
        if unknown := {found["category_id"] for found in objects} - ids.keys():
            raise InputError(f"{origin} has category ids that name no class: {unknown}.", "List them under categories.")
        masks = [(ids[found["category_id"]], found["segmentation"]) for found in objects]
        size = frame_size(image["width"], image["height"])
        if shown and (photo := shown.read()).rotated and (upright := Size.of(photo.rgb)) == size[::-1]:
            zoom = upright.width / size.width, upright.height / size.height
            masks, size = [(class_id, coco_masks.stretched(shape, *zoom)) for class_id, shape in masks], upright
        return coco_masks.draw(masks, size, outside)


def _read_frames(
    path: Path, document: dict[str, Any], index: ImageIndex, names: list[str], outside: int
) -> list[tuple[Sample, bool]]:
    """Return each frame, and whether it has no annotations."""
    categories = {category["id"]: class_name(category["name"]) for category in document["categories"]}
    ids = {category: names.index(name) for category, name in categories.items() if name in names}
    objects: dict[Any, list[dict[str, Any]]] = {image["id"]: [] for image in document["images"]}
    if len(objects) < len(document["images"]) or len(categories) < len(document["categories"]):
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
        photo, own = index.find(file_name, path), objects[image["id"]]
        draw = partial(_draw, origin, image, own, ids, outside, photo if _is_from_label_studio(document) else None)
        samples.append((Sample(str(file_name.with_suffix("")), photo, Part(origin, draw)), not own))
    return samples


def _class_names(document: dict[str, Any]) -> list[str]:
    categories = sorted(document["categories"], key=lambda category: category["id"])
    # Roboflow lists the project itself, as the others' supercategory.
    parents = {
        category.get("supercategory") for category in categories if category.get("supercategory") != category["name"]
    }
    used = {found["category_id"] for found in document["annotations"]}
    return [class_name(entry["name"]) for entry in categories if entry["id"] in used or entry["name"] not in parents]


def recognises(root: Path) -> bool:
    return bool(_annotation_files(root, LEVELS_TO_RECOGNISE))


def read(src: Path, options: ReaderOptions) -> Source:
    root = src
    if not src.is_dir():
        root = src.absolute().parent
        root = root.parent if root.name.lower() == "annotations" else root
    documents, listed = {}, []
    for path in _annotation_files(root) if src.is_dir() else [src]:
        with expecting(_KIND, path):
            documents[path] = read_json(path)
            listed += _class_names(documents[path])
    background = background_among(listed) or "background"
    names = list(dict.fromkeys([background, *listed]))
    classes, index = make_classes(src, names), ImageIndex(root)

    outside = VOID if options.unlabelled == "void" else 0
    frames: list[tuple[Path, Sample]] = []
    blank_origins, is_drawn = set(), False
    for path, document in documents.items():
        with expecting(_KIND, path):
            for sample, is_blank in _read_frames(path, document, index, names, outside):
                frames.append((path, sample))
                if is_blank:
                    blank_origins.add(sample.labels.origin)
            own = {category["id"] for category in document["categories"] if class_name(category["name"]) == background}
            is_drawn |= any(found["category_id"] in own for found in document["annotations"])
    splits = _divide(root, frames, options)
    blank = frozenset(s.name for samples in splits.values() for s in samples if s.labels.origin in blank_origins)
    return Source("coco", classes, splits, shapes=Shapes(0, is_drawn, blank=blank), can_renumber=True)


def _divide(root: Path, frames: list[tuple[Path, Sample]], options: ReaderOptions) -> dict[str, list[Sample]]:
    """Each annotation file's name gives its frames' split. Where none does, split lists may."""
    split_of = {path: split_in(relative_name(path, root)) for path in {path for path, _ in frames}}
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
    samples = add_depth(root, samples, options)
    if not {"val", "test"} & set(homes.values()):
        return read_splits(root, samples)
    return {split: [sample for name, sample in samples.items() if homes[name] == split] for split in SPLITS}
