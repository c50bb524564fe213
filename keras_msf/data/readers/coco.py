"""COCO instance annotations, as CVAT, Roboflow and COCO itself lay them out."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from keras_msf.core import VOID, Array, InputError, refuse_all
from keras_msf.data.readers.helpers import coco_masks, json_files
from keras_msf.data.readers.helpers.coco_images import ImageIndex, split_in
from keras_msf.data.readers.helpers.json_files import background_among, class_name, expecting, has_keys, read_json
from keras_msf.data.readers.helpers.pairing import add_depth
from keras_msf.data.readers.helpers.sample_folder import root_of
from keras_msf.data.readers.helpers.split_lists import group_by_split, read_splits
from keras_msf.data.readers.helpers.text_files import make_classes
from keras_msf.data.sample import Part, ReaderOptions, Sample, Shapes, Source, Splits
from keras_msf.imaging.decoding import Photo
from keras_msf.imaging.folders import ALL_LEVELS, frame_name, natural_order, relative_name, walk

_KIND = "a COCO instances file"
_SIGNATURES = (["annotations"], ["categories"], ["images", "file_name"])
_OTHER_TASKS = re.compile(r"(captions|person_keypoints|image_info|panoptic|stuff)_|notes\.json$")


def _annotation_files(root: Path, levels: int = ALL_LEVELS) -> list[Path]:
    """A truncated file lacks its last keys, so any one of its three lists will do."""
    paths = (path for path in walk(root, [".json"], levels) if not _OTHER_TASKS.match(path.name))
    fitting = (path for path in paths if any(has_keys(path, *keys) for keys in _SIGNATURES))
    return [path for path in fitting if not json_files.is_from_label_studio(path)]


def _is_from_label_studio(document: dict[str, Any]) -> bool:
    return isinstance(info := document.get("info"), dict) and info.get("contributor") == "Label Studio"


def _draw(
    origin: str,
    image: dict[str, Any],
    objects: list[dict[str, Any]],
    ids: dict[Any, int],
    outside: int,
    overlaps: coco_masks.Overlaps,
    upright_photo: Part[Photo] | None,
) -> Array:
    """Label Studio scales a rotated photo's shapes to its stored size. Give `upright_photo` to scale them back."""
    with expecting("an image in COCO's form", origin):
        if boxes := [annotation.get("id") for annotation in objects if not annotation.get("segmentation")]:
            remedy = "Export polygons or masks. Boxes alone would count as background."
            raise InputError(f"{origin} has annotations without a segmentation: {boxes}.", remedy)
        if unknown := {annotation["category_id"] for annotation in objects} - ids.keys():
            raise InputError(f"{origin} has category ids that name no class: {unknown}.", "List them under categories.")
        masks = [(ids[annotation["category_id"]], annotation["segmentation"]) for annotation in objects]
        size = json_files.frame_size(image["width"], image["height"])
        if upright_photo and (photo := upright_photo.read()).rotated and (upright := photo.full_size) == size[::-1]:
            zoom = upright.width / size.width, upright.height / size.height
            masks, size = [(class_id, coco_masks.stretched(shape, *zoom)) for class_id, shape in masks], upright
        return coco_masks.draw(masks, size, outside, partial(overlaps.add, origin))


def _read_frames(
    path: Path,
    document: dict[str, Any],
    index: ImageIndex,
    names: list[str],
    outside: int,
    overlaps: coco_masks.Overlaps,
) -> list[tuple[Sample, bool]]:
    """Return each frame, and whether it has no annotations."""
    categories = {category["id"]: class_name(category["name"]) for category in document["categories"]}
    ids = {category: names.index(name) for category, name in categories.items() if name in names}
    objects: dict[Any, list[dict[str, Any]]] = {image["id"]: [] for image in document["images"]}
    if len(objects) < len(document["images"]) or len(categories) < len(document["categories"]):
        raise InputError(f"{path} gives one id to several images or categories, as merging can. Renumber them.")
    orphans = []
    for annotation in document["annotations"]:
        if annotation["image_id"] in objects:
            objects[annotation["image_id"]].append(annotation)
        else:
            orphans.append(f"annotation {annotation.get('id')} is of image {annotation['image_id']!r}")
    refuse_all(f"{path} has annotations of images that it does not list. Export it again:", orphans)
    samples = []
    for image in document["images"]:
        file_name = PurePosixPath(frame_name(image["file_name"]).replace("\\", "/"))
        origin = f"{file_name} of {path}"
        photo, own = index.find(file_name, path), objects[image["id"]]
        draw = partial(
            _draw, origin, image, own, ids, outside, overlaps, photo if _is_from_label_studio(document) else None
        )
        samples.append((Sample(str(file_name.with_suffix("")), photo, Part(origin, draw)), not own))
    return samples


def _class_names(document: dict[str, Any]) -> list[str]:
    categories = sorted(document["categories"], key=lambda category: category["id"])
    # Roboflow lists the project itself, as the others' supercategory.
    parents = {
        category.get("supercategory") for category in categories if category.get("supercategory") != category["name"]
    }
    used = {annotation["category_id"] for annotation in document["annotations"]}
    return [class_name(entry["name"]) for entry in categories if entry["id"] in used or entry["name"] not in parents]


def recognises(root: Path) -> bool:
    return bool(_annotation_files(root, json_files.DETECTION_LEVELS))


def read(src: Path, options: ReaderOptions) -> Source:
    root, overlaps = root_of(src), coco_masks.Overlaps()
    documents, listed = {}, []
    for path in _annotation_files(root) if src.is_dir() else [src]:
        with expecting(_KIND, path):
            documents[path] = read_json(path)
            listed += _class_names(documents[path])
    if not listed:
        raise InputError(f"{src} has no COCO file that lists categories.", "Export it again with the annotations.")
    background = background_among(listed) or "background"
    names = list(dict.fromkeys([background, *listed]))
    classes, index = make_classes(src, names), ImageIndex(root)

    outside = VOID if options.unlabelled == "void" else 0
    frames: list[tuple[str, Sample]] = []
    blank_origins, is_drawn = set(), False
    for path, document in documents.items():
        split = split_in(relative_name(path, root)) or "train"
        with expecting(_KIND, path):
            for sample, is_blank in _read_frames(path, document, index, names, outside, overlaps):
                frames.append((split, sample))
                if is_blank:
                    blank_origins.add(_origin(sample))
            ids = {category["id"] for category in document["categories"] if class_name(category["name"]) == background}
            is_drawn |= any(annotation["category_id"] in ids for annotation in document["annotations"])
    source = Source("coco", classes, _divide(root, frames, options), can_renumber=True, report=overlaps.report)
    blank = frozenset(sample.name for sample in source.samples if _origin(sample) in blank_origins)
    return replace(source, shapes=Shapes(0, is_drawn, blank=blank))


def _origin(sample: Sample) -> object:
    return sample.labels and sample.labels.origin


def _divide(root: Path, frames: list[tuple[str, Sample]], options: ReaderOptions) -> Splits:
    """Each frame comes with the split in its annotation file's path. If all are train, split lists may decide."""
    # Each split may number its images from 0.
    names_clash = len({sample.name for _, sample in frames}) < len(frames)
    samples: dict[str, Sample] = {}
    split_of, repeats = {}, []
    for split, sample in sorted(frames, key=lambda frame: natural_order(frame[1].name)):
        name = f"{split}/{sample.name}" if names_clash else sample.name
        if name in samples:
            repeats.append(f"{_origin(samples[name])} and {_origin(sample)}")
        samples[name], split_of[name] = replace(sample, name=name), split
    refuse_all("These frames are listed twice. Give one JSON file as SRC, or remove the repeats:", repeats)
    samples = add_depth(root, samples, options)
    has_splits = any(split != "train" for split in split_of.values())
    return group_by_split(samples, split_of.get) if has_splits else read_splits(root, samples)
