"""LabelMe: one JSON file of shapes for each image, drawn as LabelMe's own converter draws them."""

import base64
import math
import os
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from keras_msf.data.pairing import add_depth, file_part, missing
from keras_msf.data.readers.json_files import (
    checked_points,
    class_name,
    expecting,
    frame_size,
    has_keys,
    json_files,
    read_json,
)
from keras_msf.data.sample import Choices, Part, Sample, Source
from keras_msf.data.splitting import read_splits
from keras_msf.data.text_lists import make_classes, read_lines
from keras_msf.frames import decoding
from keras_msf.frames.classes import VOID, Classes
from keras_msf.frames.decoding import IMAGE_SUFFIXES, Embedded, Photo
from keras_msf.frames.errors import InputError, refuse_all
from keras_msf.frames.folders import child, frame_name, natural_order, relative_name, walk
from keras_msf.frames.frame import Array, Size
from keras_msf.progress import say_some

_KIND = "a LabelMe file"
_BACKGROUND, _IGNORE = "_background_", "__ignore__"
_LINE_WIDTH, _POINT_RADIUS = 10, 5


def _draw_shape(canvas: Image.Image, shape: dict[str, Any], class_id: int, path: Path) -> None:
    points = [(x, y) for x, y in checked_points(shape["points"], Size(*canvas.size)).tolist()]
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
            inside = decoding.read_rgb(Embedded(f"a mask in {path}", base64.b64decode(shape["mask"]))).any(-1)
            canvas.paste(class_id, (int(left), int(top)), Image.fromarray(inside))
        case kind, _:
            raise InputError(f"{path} has a {kind} of {len(points)} points.", "Redraw or delete such shapes.")


def _draw(path: Path, photo: Part[Photo], id_of: dict[str, int], class_file: Path | None) -> Array:
    with expecting(_KIND, path):
        document = read_json(path)
        # Early versions did not save the size.
        stated = document.get("imageWidth"), document.get("imageHeight")
        size = frame_size(*stated) if all(stated) else Size.of(photo.read().rgb)
        labels = [class_name(shape["label"]) for shape in document["shapes"]]
        if unknown := sorted(set(labels) - id_of.keys()):
            remedy = f"Add them to {class_file}, or mend the shapes." if class_file else "Give every shape a label."
            raise InputError(f"{path} has labels that name no class: {unknown}.", remedy)
        canvas = Image.new("L", size, id_of[_BACKGROUND])
        for shape, label in zip(document["shapes"], labels, strict=True):
            _draw_shape(canvas, shape, id_of[label], path)
    return np.asarray(canvas)


def _embedded_photo(path: Path) -> Photo:
    with expecting(_KIND, path):
        content = base64.b64decode(read_json(path)["imageData"])
    return decoding.read_photo(Embedded(f"the image in {path}", content))


def _find_photo(path: Path, document: dict[str, Any], namesakes: list[Path]) -> Part[Photo]:
    """Files renamed together keep their old `imagePath`, so a namesake comes first."""
    named = Path(os.path.normpath(path.parent / str(document.get("imagePath") or "").replace("\\", "/")))
    found = os.path.isfile(named)  # noqa: PTH113
    if found and frame_name(named.stem) == frame_name(path.stem):
        return file_part(named, decoding.read_photo)
    if len(namesakes) == 1:
        return file_part(namesakes[0], decoding.read_photo)
    if document.get("imageData"):
        return Part(str(path), partial(_embedded_photo, path))
    return file_part(named, decoding.read_photo) if found else missing(path, named.parent)


def _classes(root: Path, class_file: Path | None, first_use: dict[str, Path]) -> tuple[Classes, dict[str, int]]:
    if class_file:
        names = [line.text for line in read_lines(class_file) if line.is_entry]
    else:
        names = sorted(filter(None, first_use), key=natural_order)
        spelling: dict[str, str] = {}
        refuse_all(
            "These labels differ only in letter case. Spell them alike, or list both in labels.txt:",
            [
                f"{name} in {first_use[name]}, and {other} in {first_use[other]}"
                for name in names
                if (other := spelling.setdefault(name.casefold(), name)) != name
            ],
        )
    names = [name for name in names if name != _IGNORE]
    background = next((name for name in names if name.strip("_").lower() == "background"), _BACKGROUND)
    if not class_file or background not in names:
        names = [background, *(name for name in names if name != background)]
    id_of = {name: class_id for class_id, name in enumerate(names)}
    return make_classes(class_file or root, names), {_BACKGROUND: id_of[background], _IGNORE: VOID} | id_of


def recognises(root: Path) -> bool:
    return any(has_keys(path, "shapes", "imagePath") for path in json_files(root))


def read(root: Path, choices: Choices) -> Source:
    images = defaultdict(list)
    for path in (path for path in walk(root, 3) if path.suffix.lower() in IMAGE_SUFFIXES):
        images[path.parent, frame_name(path.stem)].append(path)
    photos: dict[Path, Part[Photo]] = {}
    first_use: dict[str, Path] = {}
    for path in json_files(root):
        namesakes = images.get((path.parent, frame_name(path.stem)), [])
        # A damaged file is kept, to be named with every other fault when it is drawn.
        photos[path] = (
            file_part(namesakes[0], decoding.read_photo) if namesakes else Part(path, partial(_embedded_photo, path))
        )
        with suppress(InputError), expecting(_KIND, path):
            document = read_json(path)
            if "shapes" not in document:
                del photos[path]
                continue
            photos[path] = _find_photo(path, document, namesakes)
            for shape in document["shapes"]:
                first_use.setdefault(class_name(shape["label"]), path)
    class_file = child(root, "labels.txt", "classes.txt", "class_names.txt")
    classes, id_of = _classes(root, class_file, first_use)
    top = Path(os.path.commonpath([path.parent.absolute() for path in photos] or [root]))
    samples = {
        (name := relative_name(path.with_suffix(""), top)): Sample(
            name, photo, Part(path, partial(_draw, path, photo, id_of, class_file))
        )
        for path, photo in photos.items()
    }
    used = {Path(os.path.normpath(photo.origin)) for photo in photos.values()}
    folders = {path.parent for path in used}
    spare = (Path(os.path.normpath(path)) for paths in images.values() for path in paths)
    say_some(
        "images have no JSON file, and are left out",
        [path for path in spare if path.parent in folders and path not in used],
    )
    return Source("labelme", classes, read_splits(root, add_depth(root, samples, choices)))
