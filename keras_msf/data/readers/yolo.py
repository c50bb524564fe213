"""Ultralytics' YOLO: a YAML file, and for each image a text file of polygons or, with `masks_dir`, a PNG of ids."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from keras_msf.core import VOID, Array, InputError, errors_at, logger, refuse_all
from keras_msf.data.readers.helpers import coco_masks, yaml_files
from keras_msf.data.readers.helpers.class_lists import from_ids, read_names
from keras_msf.data.readers.helpers.json_files import background_among, class_name, expecting
from keras_msf.data.readers.helpers.label_table import LabelTable
from keras_msf.data.readers.helpers.pairing import add_depth, file_part, no_partner
from keras_msf.data.readers.helpers.split_lists import SPLIT_WORDS, divide, find_lists
from keras_msf.data.readers.helpers.text_files import make_classes, read_lines
from keras_msf.data.sample import Part, ReaderOptions, Sample, Shapes, Source
from keras_msf.imaging.decoding import IMAGE_SUFFIXES, PLANE_SUFFIXES, read_photo, read_size, reduced_size
from keras_msf.imaging.folders import by_name, child, folder_in, relative_name, walk

_EXAMPLE = "train: images/train\nval: images/val\nnames: [crate, hose]"
_NAMES_KEY = re.compile(rb"""(?m)^(\xef\xbb\xbf)?["']?names["']?\s*:""")
_CLASS_FILES = ("classes.txt", "labels/classes.txt", "obj.names")
_NOT_PHOTOS = frozenset({"depth", "labels", "masks"})


def _descriptions(src: Path) -> list[Path]:
    paths = walk(src, [".yaml", ".yml"], 0) if src.is_dir() else [src]
    small = (path for path in paths if path.stat().st_size <= yaml_files.MAX_BYTES)
    return [path for path in small if _NAMES_KEY.search(path.read_bytes())]


def _description(src: Path) -> tuple[Path, dict[str, Any]]:
    """Return the file that names the classes, and its fields. Label Studio's export has only a list of names."""
    paths = _descriptions(src)
    if len(paths) > 1:
        raise InputError(f"{paths[0]} and {paths[1]} each describe a dataset.", "Give one of them as SRC.")
    if paths:
        with errors_at(paths[0]):
            return paths[0], yaml_files.read_mapping(paths[0], _EXAMPLE)
    if not (class_file := child(src, *_CLASS_FILES)):
        raise InputError(f"{src} has no YAML file with `names:`, nor classes.txt.", f"Write a data.yaml:\n{_EXAMPLE}")
    return class_file, {"names": read_names(class_file)}


def _names(path: Path, fields: dict[str, Any]) -> dict[int, str]:
    listed = dict(enumerate(names)) if isinstance(names := fields["names"], list) else names
    if not (
        listed
        and isinstance(listed, dict)
        and all(re.fullmatch(r"\d{1,5}", str(key)) and name and isinstance(name, str) for key, name in listed.items())
    ):
        raise InputError(f"In {path}, `names:` takes a list of names, or a line such as `0: crate` for each.")
    return dict(sorted((int(key), class_name(name)) for key, name in listed.items()))


def _locate(text: str, root: Path, others: list[Path]) -> Path | None:
    """Find a path that may have been written on another machine: by its end within `root`, or else as it stands."""
    path = PureWindowsPath(text)
    parts = path.parts[bool(path.anchor) :]
    endings = [parts[start:] for start in range(len(parts)) if ".." not in parts[start:]] if parts else [()]
    places = [root.joinpath(*ending) for ending in endings] + [other / path.as_posix() for other in (*others, root)]
    return next((Path(os.path.normpath(place)) for place in places if os.path.exists(place)), None)  # noqa: PTH110


def _photos_in(folder: Path, labels_name: str) -> list[Path]:
    found, skipped = walk(folder, IMAGE_SUFFIXES), _NOT_PHOTOS | {labels_name.lower()}
    return [path for path in found if skipped.isdisjoint(relative_name(path.parent, folder).lower().split("/"))]


def _listed_photos(path: Path, root: Path, fields: dict[str, Any], labels_name: str) -> dict[Path, str | None]:
    """Return each photo with its split. Without any in the description, the folders' names decide."""
    keys = [key for key in SPLIT_WORDS if fields.get(key) and fields[key] not in ("null", "~")]
    if not keys:
        return dict.fromkeys(_photos_in(root, labels_name))
    home = _locate(str(fields.get("path") or "."), root, [])
    bases, problems = [home] if home else [], []
    split_of: dict[Path, str | None] = {}
    for key in keys:
        for text in map(str, fields[key] if isinstance(fields[key], list) else [fields[key]]):
            place, photos = _locate(text, root, bases), []
            if place and place.is_dir():
                photos = _photos_in(place, labels_name)
            elif place:
                for line in (line for line in read_lines(place) if line.is_entry):
                    if photo := _locate(line.text, place.parent, [*bases, root]):
                        photos.append(photo)
                    else:
                        problems.append(f"{line.place}: there is no image {line.text}")
            elif SPLIT_WORDS[key] == "train":
                problems.append(f"`{key}: {text}` is not in {root}")
            else:
                # Roboflow lists all three splits, even those that it does not export.
                logger.warning(f"{path} has `{key}: {text}`, which is not in {root}, and is skipped.")
            if repeats := sum(split_of.setdefault(photo, SPLIT_WORDS[key]) != SPLIT_WORDS[key] for photo in photos):
                logger.warning(f"{repeats:,} images of `{key}:` are in an earlier split too, and stay only there.")
    refuse_all(f"{path} names files that are missing. Fix its paths, or export again with the images:", problems)
    return split_of


def _label_folder(photos: Path, labels_name: str) -> Path:
    """The labels' folder stands where the last `images` does. Without one, labels lie beside their photos."""
    for folder in (photos, *photos.parents):
        if folder.name.lower() == "images" and (labels := folder_in(folder.parent, labels_name)):
            return labels / photos.relative_to(folder)
    return photos


def _draw(
    photo: Path, ids: dict[int, int], outside: int, overlaps: coco_masks.Overlaps, path: Path | None = None
) -> Array:
    size, objects = reduced_size(read_size(photo)), []
    for line in (line for line in (read_lines(path) if path else []) if line.is_entry):
        with expecting("a class id and numbers", line.place):
            class_id, *values = map(float, line.text.split())
        if len(values) == 4:
            raise InputError(f"{line.place} is a box.", "Export polygons: boxes do not say which pixels are an object.")
        if len(values) < 6 or len(values) % 2 or not (np.abs(np.array(values) - 0.5) <= 1).all():
            raise InputError(f"{line.place} is not a polygon.", "Give x and y, from 0 to 1, of 3 corners or more.")
        if class_id not in ids:
            raise InputError(f"{line.place} has the class {class_id:g}, which has no name.", "Add it to the names.")
        objects.append((ids[int(class_id)], [np.reshape(values, (-1, 2)) * size]))
    return coco_masks.draw(objects, size, outside, partial(overlaps.add, photo))


def _mask_ids(path: Path, fields: dict[str, Any], ids: dict[int, int]) -> dict[int, int]:
    """Apply `label_mapping:`, which gives a mask's values other ids."""
    with expecting("a mapping of ids to those in `names:`", f"`label_mapping:` in {path}"):
        mapping = (fields.get("label_mapping") or {}).items()
        return ids | {int(value): VOID if new == "ignore_label" else ids[int(new)] for value, new in mapping}


def _samples(
    photos: dict[str, Path], labels_name: str, suffixes: frozenset[str], part: Callable[[Path, Path | None], Any]
) -> tuple[dict[str, Sample], list[InputError]]:
    """Pair each photo with its label file. Also return an error for each such file that has no photo."""
    found: dict[Path, dict[str, Path]] = {}
    problems = []
    for folder in dict.fromkeys(photo.parent for photo in photos.values()):
        place = _label_folder(folder, labels_name)
        # Beside the photos, an image is no mask and another text file may be anything.
        is_apart = place != folder
        paths = walk(place, suffixes, 0) if place.is_dir() and (is_apart or ".txt" in suffixes) else ()
        found[folder] = by_name((relative_name(path.with_suffix(""), place), path) for path in paths)
        stems = {relative_name(path.with_suffix(""), folder) for path in walk(folder, IMAGE_SUFFIXES, 0)} | {"classes"}
        lone = [path for stem, path in found[folder].items() if is_apart and stem not in stems]
        problems += [no_partner(path, folder) for path in lone]
    samples = {}
    for name, photo in photos.items():
        label_file = found[photo.parent].get(name.rpartition("/")[2])
        samples[name] = Sample(name, file_part(photo, read_photo), part(photo, label_file))
    return samples, problems


def recognises(src: Path) -> bool:
    if _descriptions(src) or not src.is_dir():
        return bool(_descriptions(src))
    labels = folder_in(src, "labels", "train/labels")
    return bool(labels and any(path.stem != "classes" for path in walk(labels, [".txt"], 1)))


def read(src: Path, options: ReaderOptions) -> Source:
    root = (src if src.is_dir() else src.parent).absolute()
    path, fields = _description(src)
    if "kpt_shape" in fields:
        raise InputError(f"{path} describes key points, not segmentation.", "Export polygons.")
    name_of, masks_name = _names(path, fields), str(fields.get("masks_dir") or "")
    split_of = _listed_photos(path, root, fields, masks_name or "labels")
    top = Path(os.path.commonpath([photo.parent for photo in split_of] or [root]))
    photos = by_name((relative_name(photo.with_suffix(""), top), photo) for photo in split_of)
    overlaps, shapes = coco_masks.Overlaps(), None
    if masks_name:
        classes, ids, *_ = from_ids(path, list(name_of.items()))
        table = LabelTable(_mask_ids(path, fields, dict(ids)), f"Name them in {path}.")
        samples, problems = _samples(
            photos, masks_name, frozenset(PLANE_SUFFIXES), lambda _, mask: mask and file_part(mask, table.read)
        )
    else:
        background = background_among(list(name_of.values())) or "background"
        classes = make_classes(path, list(dict.fromkeys([background, *name_of.values()])))
        ids = {value: classes.names.index(name) for value, name in name_of.items()}
        outside = VOID if options.unlabelled == "void" else 0

        def polygons(photo: Path, text: Path | None) -> Part[Array] | None:
            draw = partial(_draw, photo, dict(ids), outside, overlaps, text)
            return Part(text or photo, draw) if text or options.unlabelled == "background" else None

        samples, problems = _samples(photos, "labels", frozenset({".txt"}), polygons)
        # By YOLO's convention every object is drawn, so there is nothing to ask.
        shapes = Shapes(0, background in name_of.values()) if options.unlabelled else None
    given = {name: split for name, photo in photos.items() if (split := split_of[photo])}
    splits = divide(add_depth(root, samples, options), {} if given else find_lists(root), given)
    return Source("yolo", classes, splits, shapes=shapes, problems=problems, report=overlaps.report)
