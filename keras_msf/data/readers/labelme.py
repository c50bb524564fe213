"""LabelMe: one JSON file of shapes for each image, drawn as LabelMe's own converter draws them."""

import base64
import math
import os
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from keras_msf.core import Array, InputError
from keras_msf.data.readers.helpers import json_files
from keras_msf.data.readers.helpers.canvas import Canvas
from keras_msf.data.readers.helpers.drawings import Drawing, Kind, Listing
from keras_msf.data.readers.helpers.json_files import class_name, expecting, has_keys, read_json
from keras_msf.data.readers.helpers.pairing import file_part, missing
from keras_msf.data.sample import Part
from keras_msf.imaging.decoding import IMAGE_SUFFIXES, Embedded, Photo, read_photo, read_rgb
from keras_msf.imaging.folders import folder_in, frame_name, walk

_KIND = "a LabelMe file"
_STROKES = ("line", "linestrip", "point")


def _draw_shape(canvas: Canvas, shape: dict[str, Any], class_id: int, path: Path) -> None:
    points = canvas.points(shape["points"])
    match shape.get("shape_type") or "polygon", points:
        case "polygon" | "oriented_rectangle", [_, _, _, *_]:
            canvas.pen.polygon(points, fill=class_id, outline=class_id)
        case "rectangle", [_, _] | [_, _, _, _]:
            canvas.pen.rectangle([*np.min(points, 0).tolist(), *np.max(points, 0).tolist()], fill=class_id)
        case "circle", [centre, rim]:
            canvas.dots(centre, class_id, math.dist(centre, rim))
        case "point", [_]:
            canvas.dots(points, class_id)
        case "line" | "linestrip", [_, *_]:
            canvas.line(points, class_id)
        case "mask", [(left, top), _]:
            inside = read_rgb(Embedded(f"a mask in {path}", base64.b64decode(shape["mask"]))).max(-1) > 0
            canvas.mask(inside, class_id, round(left), round(top))
        case kind, _:
            raise InputError(f"{path} has a {kind} of {len(points)} points.", "Redraw or delete such shapes.")


def _draw(path: Path, photo: Part[Photo], id_of: Mapping[str, int], outside: int) -> Array:
    with expecting(_KIND, path):
        document = read_json(path)
        # Early versions did not save the size.
        stated = document.get("imageWidth"), document.get("imageHeight")
        canvas = Canvas(json_files.frame_size(*stated) if all(stated) else photo.read().full_size, outside)
        for shape in document["shapes"]:
            _draw_shape(canvas, shape, id_of[class_name(shape["label"])], path)
    return canvas.labels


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


def recognises(root: Path) -> bool:
    """A truncated file lacks `imagePath`, which comes after the shapes."""
    paths = walk(root, [".json"], json_files.DETECTION_LEVELS)
    return any(has_keys(path, "shapes", "imagePath") or has_keys(path, "flags", "shapes") for path in paths)


def add_drawings(root: Path, listing: Listing) -> None:
    images = _Photos(root)
    for path in walk(root, [".json"]):
        with listing.collecting(_KIND, path):
            if not json_files.is_from_label_studio(path) and "shapes" in (document := read_json(path)):
                shapes = [
                    (class_name(shape["label"]), Kind.STROKE if shape.get("shape_type") in _STROKES else Kind.AREA)
                    for shape in document["shapes"]
                ]
                photo = images.find(path, document)
                listing.drawings.append(Drawing(path, photo, shapes, partial(_draw, path, photo), file=path))
