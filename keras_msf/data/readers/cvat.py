"""CVAT's own XML format, "CVAT for images 1.1"."""

import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from keras_msf.core import Array, InputError
from keras_msf.data.prelabel_marks import marks_in
from keras_msf.data.readers.helpers import archives, json_files
from keras_msf.data.readers.helpers.canvas import Canvas, box_corners, ellipse_corners, rotated
from keras_msf.data.readers.helpers.coco_images import ImageIndex, split_in
from keras_msf.data.readers.helpers.drawings import Drawing, Kind, Listing
from keras_msf.data.readers.helpers.json_files import class_name, expecting
from keras_msf.data.readers.helpers.sample_folder import read_note, root_of
from keras_msf.imaging import run_lengths
from keras_msf.imaging.folders import ALL_LEVELS, walk

_KIND, _FILE_NAME = "a CVAT annotations file", "annotations.xml"
_KINDS = {
    "polygon": Kind.AREA,
    "ellipse": Kind.AREA,
    "box": Kind.BOX,
    "mask": Kind.BRUSH,
    "polyline": Kind.STROKE,
    "points": Kind.STROKE,
}


def _numbers(shape: Element, *names: str) -> Array:
    return np.array([float(shape.attrib[name]) for name in names])


def _draw_shape(canvas: Canvas, shape: Element, class_id: int) -> None:
    if shape.tag == "mask":
        left, top, width, height = map(int, _numbers(shape, "left", "top", "width", "height"))
        runs = [int(run) for run in shape.attrib["rle"].split(",")]
        canvas.mask(run_lengths.from_runs(runs, json_files.frame_size(width, height)), class_id, left, top)
    elif shape.tag in ("box", "ellipse"):
        if shape.tag == "box":
            corners = box_corners(*_numbers(shape, "xtl", "ytl", "xbr", "ybr"))
        else:
            corners = ellipse_corners(_numbers(shape, "cx", "cy"), _numbers(shape, "rx", "ry"))
        canvas.polygon(rotated(corners, corners.mean(0), float(shape.get("rotation", 0))), class_id)
    else:
        draw = {"polygon": canvas.polygon, "polyline": canvas.line, "points": canvas.dots}[shape.tag]
        draw(re.split("[,;]", shape.attrib["points"]), class_id)  # type: ignore[operator]


def _draw(origin: str, image: Element, id_of: Mapping[str, int], outside: int) -> Array:
    with expecting("an image in CVAT's form", origin):
        canvas = Canvas(json_files.frame_size(image.attrib["width"], image.attrib["height"]), outside)
        for shape in sorted(image, key=lambda shape: int(shape.get("z_order", 0))):
            if shape.tag in _KINDS:
                _draw_shape(canvas, shape, id_of[class_name(shape.attrib["label"])])
            elif shape.tag in ("cuboid", "skeleton"):
                raise InputError(f"{origin} has a {shape.tag}, which marks no pixels.", "Redraw or delete such shapes.")
    return canvas.labels


def _is_cvat(path: Path) -> bool:
    if path.suffix.lower() == ".zip":
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return _FILE_NAME in archive.namelist()
        return False
    with path.open("rb") as file:
        return re.search(rb"<annotations[\s>]", file.read(1024)) is not None


def _files(src: Path, levels: int) -> Iterator[Path]:
    """In a folder from `msf sample`, a zip is CVAT's download. Elsewhere it is what the folder was unpacked from."""
    return filter(_is_cvat, walk(src, [".xml", ".zip"] if read_note(src) else [".xml"], levels))


def _add_file(path: Path, index: ImageIndex, is_sampled: bool, listing: Listing) -> None:
    content = archives.read_member(path, _FILE_NAME) if path.suffix.lower() == ".zip" else path.read_bytes()
    listing.marks |= marks_in(content)
    document = ElementTree.fromstring(content)
    if document.find("track") is not None:
        raise InputError(f"{path} holds tracks, from CVAT for video.", "Export it as CVAT for images 1.1.")
    saved = datetime.fromisoformat(text).timestamp() if (text := document.findtext("meta/dumped")) else None
    for label in document.iterfind("meta//labels/label"):
        if label.findtext("type") not in ("tag", "cuboid", "skeleton") and label.find("parent") is None:
            listing.classes.append(class_name(label.findtext("name")))
    for image in document.iterfind("image"):
        name, subset = image.attrib["name"], image.get("subset")
        origin = f"{name} of {path}"
        shapes = [(class_name(shape.attrib["label"]), _KINDS[shape.tag]) for shape in image if shape.tag in _KINDS]
        # CVAT lists every image of a task, whether anyone has looked at it or not.
        draw = None if is_sampled and not shapes else partial(_draw, origin, image)
        photo = index.find_exported([f"{subset}/{name}" if subset else name], path)
        listing.drawings.append(Drawing(origin, photo, shapes, draw, split=split_in(subset or ""), saved=saved))


def recognises(root: Path) -> bool:
    return any(_files(root, json_files.DETECTION_LEVELS))


def add_drawings(src: Path, listing: Listing) -> None:
    root = root_of(src)
    index, is_sampled = ImageIndex(root), read_note(root) is not None
    for path in _files(src, ALL_LEVELS) if src.is_dir() else [src]:
        with listing.collecting(_KIND, path):
            _add_file(path, index, is_sampled, listing)
