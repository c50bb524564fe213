"""LabelMe: one JSON file of shapes for each image, drawn as LabelMe's own converter draws them."""

import base64
import math
import os
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from keras_msf.core import VOID, Array, Classes, InputError, Size, logger, refuse_all, warn_about
from keras_msf.data.readers.helpers import json_files
from keras_msf.data.readers.helpers.class_lists import read_names
from keras_msf.data.readers.helpers.json_files import background_among, class_name, expecting, has_keys, read_json
from keras_msf.data.readers.helpers.pairing import add_depth, file_part, missing
from keras_msf.data.readers.helpers.split_lists import read_splits
from keras_msf.data.readers.helpers.text_files import make_classes
from keras_msf.data.sample import Part, ReaderOptions, Sample, Shapes, Source
from keras_msf.imaging.decoding import IMAGE_SUFFIXES, Embedded, Photo, read_photo, read_rgb
from keras_msf.imaging.folders import child, folder_in, frame_name, natural_order, relative_name, walk

_KIND = "a LabelMe file"
_BACKGROUND, _IGNORE = "_background_", "__ignore__"
_LINE_WIDTH, _POINT_RADIUS = 10, 5
_STROKES = ("line", "linestrip", "point")


def _draw_shape(canvas: Image.Image, shape: dict[str, Any], class_id: int, path: Path) -> None:
    points = [(x, y) for x, y in json_files.checked_points(shape["points"], Size(*canvas.size)).tolist()]
    pen = ImageDraw.Draw(canvas)
    match shape.get("shape_type") or "polygon", points:
        case "polygon" | "oriented_rectangle", [_, _, _, *_]:
            pen.polygon(points, fill=class_id, outline=class_id)
        case "rectangle", [_, _] | [_, _, _, _]:
            pen.rectangle([*np.min(points, 0).tolist(), *np.max(points, 0).tolist()], fill=class_id)
        case "circle", [(x, y), rim]:
            radius = math.dist((x, y), rim)
            pen.ellipse([x - radius, y - radius, x + radius, y + radius], fill=class_id)
        case "point", [(x, y)]:
            pen.ellipse([x - _POINT_RADIUS, y - _POINT_RADIUS, x + _POINT_RADIUS, y + _POINT_RADIUS], fill=class_id)
        case "line" | "linestrip", [_, *_]:
            pen.line(points, fill=class_id, width=_LINE_WIDTH)
        case "mask", [(left, top), _]:
            inside = read_rgb(Embedded(f"a mask in {path}", base64.b64decode(shape["mask"]))).any(-1)
            canvas.paste(class_id, (int(left), int(top)), Image.fromarray(inside))
        case kind, _:
            raise InputError(f"{path} has a {kind} of {len(points)} points.", "Redraw or delete such shapes.")


def _draw(path: Path, photo: Part[Photo], id_of: dict[str, int], class_file: Path | None, outside: int) -> Array:
    with expecting(_KIND, path):
        document = read_json(path)
        # Early versions did not save the size.
        stated = document.get("imageWidth"), document.get("imageHeight")
        size = json_files.frame_size(*stated) if all(stated) else Size.of(photo.read().rgb)
        labels = [class_name(shape["label"]) for shape in document["shapes"]]
        if unknown := sorted(set(labels) - id_of.keys()):
            remedy = f"Add them to {class_file}, or fix the shapes." if class_file else "Give every shape a label."
            raise InputError(f"{path} has labels that name no class: {unknown}.", remedy)
        canvas = Image.new("L", size, outside)
        for shape, label in zip(document["shapes"], labels, strict=True):
            _draw_shape(canvas, shape, id_of[label], path)
    return np.asarray(canvas)


def _embedded_photo(path: Path) -> Photo:
    with expecting(_KIND, path):
        content = base64.b64decode(read_json(path)["imageData"])
    return read_photo(Embedded(f"the image in {path}", content))


class _Photos:
    """The images below a folder, and which of them each JSON file means."""

    def __init__(self, root: Path) -> None:
        depth = folder_in(root, "depth")
        self._beside: dict[tuple[Path, str], list[Path]] = defaultdict(list)
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        self._used: set[Path] = set()
        for path in walk(root, IMAGE_SUFFIXES):
            if not (depth and path.is_relative_to(depth)):
                self._beside[path.parent, frame_name(path.stem)].append(path)
                self._by_name[frame_name(path.name)].append(path)

    def _use(self, path: Path) -> Part[Photo]:
        self._used.add(path.resolve())
        return file_part(path, read_photo)

    def find(self, path: Path, document: dict[str, Any]) -> Part[Photo]:
        """Files that were renamed or moved keep their old `imagePath`, so it counts only while the stems agree."""
        named = Path(os.path.normpath(path.parent / str(document.get("imagePath") or "").replace("\\", "/")))
        exists, stem = os.path.isfile(named), frame_name(path.stem)  # noqa: PTH113
        if exists and frame_name(named.stem) == stem:
            return self._use(named)
        if len(beside := self._beside.get((path.parent, stem), [])) == 1:
            return self._use(beside[0])
        if document.get("imageData"):
            return Part(str(path), partial(_embedded_photo, path))
        if exists:
            return self._use(named)
        moved = self._by_name.get(stem + named.suffix, [])
        if len(moved) == 1 and moved[0].resolve() not in self._used:
            return self._use(moved[0])
        return missing(path, named.parent)

    def unlabelled(self) -> list[Path]:
        folders = {path.parent for path in self._used}
        paths = (path for paths in self._beside.values() for path in paths)
        return [path for path in paths if path.resolve().parent in folders and path.resolve() not in self._used]


def _classes(root: Path, class_file: Path | None, used_in: dict[str, Path]) -> tuple[Classes, dict[str, int]]:
    if class_file:
        names = read_names(class_file)
    else:
        names = sorted(filter(None, used_in), key=natural_order)
        spelling: dict[str, str] = {}
        clashes = [(name, other) for name in names if (other := spelling.setdefault(name.casefold(), name)) != name]
        places = [f"{name} in {used_in[name]}, and {other} in {used_in[other]}" for name, other in clashes]
        refuse_all("These labels differ only in letter case. Spell them alike, or list both in labels.txt:", places)
    names = [name for name in names if name != _IGNORE]
    background = background_among(names) or _BACKGROUND
    if not class_file or background not in names:
        names = [background, *(name for name in names if name != background)]
    id_of = {name: class_id for class_id, name in enumerate(names)}
    return make_classes(class_file or root, names), {_BACKGROUND: id_of[background], _IGNORE: VOID} | id_of


def recognises(root: Path) -> bool:
    return any(has_keys(path, "shapes", "imagePath") for path in walk(root, [".json"], json_files.DETECTION_LEVELS))


def read(root: Path, options: ReaderOptions) -> Source:
    images = _Photos(root)
    photos: dict[Path, Part[Photo]] = {}
    used_in: dict[str, Path] = {}
    kinds: Counter[str] = Counter()
    blank: set[Path] = set()
    for path in walk(root, [".json"]):
        try:
            with expecting(_KIND, path):
                if "shapes" in (document := read_json(path)):
                    used_in |= {class_name(shape["label"]): path for shape in document["shapes"]}
                    photos[path] = images.find(path, document)
                    kinds.update(str(shape.get("shape_type")) for shape in document["shapes"])
                    if not document["shapes"]:
                        blank.add(path)
        except InputError:
            # It fails again when it is read, and is then reported with every other error.
            photos[path] = Part(path, partial(_embedded_photo, path))
    class_file = child(root, "labels.txt", "classes.txt", "class_names.txt")
    classes, id_of = _classes(root, class_file, used_in)
    top = Path(os.path.commonpath([path.parent.absolute() for path in photos] or [root]))
    if not class_file:
        logger.info(f"New records may number the labels differently. To pin their ids, list them in {root}/labels.txt.")
    background = id_of[_BACKGROUND]
    is_drawn = any(id_of.get(label) == background for label in used_in)
    outside = VOID if options.unlabelled == "void" else background
    names = {path: relative_name(path.with_suffix(""), top) for path in photos}
    samples = {
        names[path]: Sample(names[path], photo, Part(path, partial(_draw, path, photo, id_of, class_file, outside)))
        for path, photo in photos.items()
    }
    warn_about("images have no JSON file, and are left out", images.unlabelled())
    mostly_strokes = 2 * sum(kinds[kind] for kind in _STROKES) > kinds.total()
    shapes = Shapes(background, is_drawn, mostly_strokes, frozenset(names[path] for path in blank))
    splits = read_splits(root, add_depth(root, samples, options))
    return Source("labelme", classes, splits, shapes=shapes, can_renumber=not class_file)
