"""Writing a model's labels for a person to correct in LabelMe, CVAT or Label Studio."""

import hashlib
import itertools
import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import cv2
import numpy as np
from PIL import Image, ImageDraw

from keras_msf.core import VOID, Array, Classes, Size, check_choice, storage, warn_about
from keras_msf.data import prelabel_marks
from keras_msf.data.prelabel_marks import FOLDER, mark_of
from keras_msf.imaging import run_lengths

_SPECK_FRACTION = 0.0002
# How far a polygon may stray from the outline, as a fraction of the diagonal. Fewer corners are quicker to correct.
_POLYGON_TOLERANCE = 0.0025
_ATTRIBUTE = "prelabel"


def _regions(labels: Array) -> Iterator[tuple[int, Array]]:
    """Yield the class and mask of each connected region, so that it can be relabelled alone. Specks share a mask."""
    for class_id in np.setdiff1d(labels, [VOID]).tolist():
        _, parts, stats, _ = cv2.connectedComponentsWithStats((labels == class_id).astype(np.uint8))
        is_speck = stats[:, cv2.CC_STAT_AREA] < _SPECK_FRACTION * labels.size
        is_speck[0] = False
        yield from ((class_id, parts == part) for part in range(1, len(stats)) if not is_speck[part])
        if is_speck.any():
            yield class_id, is_speck[parts]


def _polygons(labels: Array) -> list[tuple[int, list[tuple[int, int]]]]:
    """Return each region's class and outline, without specks. Polygons have no holes, so the largest come first."""
    found = []
    for class_id in np.unique(labels).tolist():
        mask = (labels == class_id).astype(np.uint8)
        outlines, tree = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
        for outline, (*_, parent) in zip(outlines, tree[0], strict=True):
            # An outline runs through its pixels' centres.
            length = cv2.arcLength(outline, True) + 2
            area = cv2.contourArea(outline) + length / 2
            if parent < 0 and area >= _SPECK_FRACTION * labels.size:
                # A cable's outline may stray by only half of its width.
                tolerance = min(_POLYGON_TOLERANCE * float(np.hypot(*labels.shape)), area / length)
                simple = cv2.approxPolyDP(outline, tolerance, True)
                corners = [(x, y) for x, y in (simple if len(simple) > 2 else outline)[:, 0].tolist()]
                found.append((area, class_id, corners + corners[-1:] * (3 - len(corners))))
    return [(class_id, corners) for _, class_id, corners in sorted(found, reverse=True)]


def _hex(colour: tuple[int, int, int]) -> str:
    return f"#{bytes(colour).hex()}"


def _xml(element: Element) -> str:
    ElementTree.indent(element)
    return ElementTree.tostring(element, encoding="unicode") + "\n"


def _add_fields(parent: Element, fields: dict[str, Any]) -> Element:
    for tag, text in fields.items():
        SubElement(parent, tag).text = str(text)
    return parent


class _Tool:
    """A tool's files. With a `list_name`, all frames go into that one file, between `head` and `tail`."""

    setup_name: str
    list_name: str | None = None
    separator = tail = ""
    advice: str

    def __init__(self, classes: Classes) -> None:
        self.classes = classes

    def setup(self) -> str:
        raise NotImplementedError

    def head(self) -> str:
        return ""

    def entry(self, index: int, image: str, labels: Array) -> tuple[str, str]:
        """Return a frame's text and its mark. `image` is its path within rgb/."""
        raise NotImplementedError


class _LabelMe(_Tool):
    """Polygons, because LabelMe cannot edit a mask."""

    setup_name = "labelme-labels.txt"
    advice = "Open {folder}/rgb in LabelMe, with {setup} as its list of labels."

    def setup(self) -> str:
        return "".join(f"{name}\n" for name in self.classes)

    def entry(self, index: int, image: str, labels: Array) -> tuple[str, str]:
        size = Size.of(labels)
        shapes: list[dict[str, Any]] = []
        canvas = Image.new("L", size, VOID)
        for class_id, corners in _polygons(labels):
            ImageDraw.Draw(canvas).polygon(corners, fill=class_id, outline=class_id)
            label = "__ignore__" if class_id == VOID else self.classes[class_id]
            shapes.append({"label": label, "points": corners, "group_id": None, "shape_type": "polygon", "flags": {}})
        mark = mark_of(np.asarray(canvas), self.classes)
        photo = {"imagePath": Path(image).name, "imageData": None, "imageHeight": size.height, "imageWidth": size.width}
        return json.dumps({"version": "5.0.0", "flags": {}, "shapes": shapes, **photo, _ATTRIBUTE: mark}), mark


class _Cvat(_Tool):
    setup_name, list_name, tail = "cvat-labels.json", "cvat.xml", "</annotations>\n"
    advice = (
        "In CVAT, make a task of the images in {folder}/rgb, with {setup} as its raw labels, "
        "and upload {frames} as CVAT 1.1 annotations."
    )

    def setup(self) -> str:
        attribute = {"name": _ATTRIBUTE, "mutable": False, "input_type": "text", "default_value": "", "values": [""]}
        colours = zip(self.classes, map(_hex, self.classes.colours), strict=True)
        labels = [{"name": name, "color": colour, "type": "any", "attributes": [attribute]} for name, colour in colours]
        return json.dumps(labels, indent=2)

    def head(self) -> str:
        meta = Element("meta")
        labels = SubElement(_add_fields(SubElement(meta, "task"), {"mode": "annotation"}), "labels")
        for label in json.loads(self.setup()):
            (attribute,) = label.pop("attributes")
            attributes = SubElement(_add_fields(SubElement(labels, "label"), label), "attributes")
            _add_fields(SubElement(attributes, "attribute"), attribute | {"values": ""})
        return f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version>\n{_xml(meta)}'

    def entry(self, index: int, image: str, labels: Array) -> tuple[str, str]:
        mark, size = mark_of(labels, self.classes), Size.of(labels)
        element = Element("image", id=str(index), name=image, width=str(size.width), height=str(size.height))
        for class_id, mask in _regions(labels):
            left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
            runs = ", ".join(map(str, run_lengths.to_runs(mask[top : top + height, left : left + width])))
            fields = {"label": self.classes[class_id], "source": "auto", "occluded": 0, "rle": runs, "z_order": 0}
            fields |= {"left": left, "top": top, "width": width, "height": height}
            shape = SubElement(element, "mask", {key: str(value) for key, value in fields.items()})
            SubElement(shape, "attribute", name=_ATTRIBUTE).text = mark
        return _xml(element), mark


class _LabelStudio(_Tool):
    setup_name, list_name, separator, tail = "label-studio-config.xml", "label-studio.json", ",\n", "\n]\n"
    advice = (
        "Start Label Studio with {folder} as the root of its local files. Make a project with {setup} as its "
        "labelling config, add {folder}/rgb as local storage without syncing it, and import {frames}."
    )

    def setup(self) -> str:
        view = Element("View")
        SubElement(view, "Image", name="image", value="$image", zoom="true", zoomControl="true")
        for tag, name in (("BrushLabels", "brush"), ("PolygonLabels", "polygon")):
            SubElement(view, "Header", value=name.title())
            control = SubElement(view, tag, name=name, toName="image")
            for label, colour in zip(self.classes, self.classes.colours, strict=True):
                SubElement(control, "Label", value=label, background=_hex(colour))
        return _xml(view)

    def head(self) -> str:
        return "[\n"

    def entry(self, index: int, image: str, labels: Array) -> tuple[str, str]:
        mark, size = mark_of(labels, self.classes), Size.of(labels)
        common = {"type": "brushlabels", "from_name": "brush", "to_name": "image", "image_rotation": 0}
        common |= {"original_width": size.width, "original_height": size.height}
        values = (
            {"format": "rle", "rle": run_lengths.to_bit_stream(mask), "brushlabels": [self.classes[class_id]]}
            for class_id, mask in _regions(labels)
        )
        results = [{"id": f"region{number}", **common, "value": value} for number, value in enumerate(values)]
        data = {"image": f"/data/local-files/?d={quote(f'rgb/{image}', errors='surrogateescape')}", _ATTRIBUTE: mark}
        task = {"data": data, "predictions": [{"model_version": "keras_msf", "result": results}]}
        return json.dumps(task, separators=(",", ":")), mark


_TOOLS: dict[str, type[_Tool]] = {"labelme": _LabelMe, "cvat": _Cvat, "label-studio": _LabelStudio}
FORMATS = tuple(_TOOLS)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


class PrelabelWriter:
    """Writes pre-labels into a folder, a frame at a time. Use it in a `with` block, and nothing a person made is lost.

    LabelMe's files lie beside the images in `folder/rgb`. For the other tools, each writer adds one new file to
    `folder/prelabels`, so that a later round imports only its own frames. That folder also gets the tool's set-up file.

    Args:
        folder: The output folder.
        classes: The model's classes.
        format: One of `FORMATS`.
    """

    def __init__(self, folder: Path, classes: Classes, format: str = FORMATS[0]) -> None:
        check_choice("pre-label format", format, FORMATS)
        self._folder, self._tool, self._ledger = folder, _TOOLS[format](classes), prelabel_marks.read_ledger(folder)
        self._ledger["classes"] = list(dict.fromkeys([*self._ledger["classes"], *classes]))
        self._stack, self._count = ExitStack(), 0
        self._kept: list[Path] = []
        self._list: IO[str] | None = None
        self._setup_path, self._list_path = folder / FOLDER / self._tool.setup_name, folder / "rgb"

    @property
    def advice(self) -> str:
        """How to open the pre-labels in the tool, once they are written."""
        return self._tool.advice.format(folder=self._folder, setup=self._setup_path, frames=self._list_path)

    def __enter__(self) -> "PrelabelWriter":
        return self

    def _open_list(self, name: str) -> IO[str]:
        first = self._folder / FOLDER / name
        later = (first.with_stem(f"{first.stem}-{number}") for number in itertools.count(2))
        self._list_path = next(path for path in itertools.chain([first], later) if not path.exists())
        temporary = self._stack.enter_context(storage.replacing(self._list_path))
        file = self._stack.enter_context(temporary.open("w", encoding="utf-8"))
        file.write(self._tool.head())
        return file

    def add(self, name: str, image_path: Path, labels: Array) -> None:
        """Add a frame's uint8 class ids, with 255 for void. An image outside `folder/rgb` is copied there as `name`."""
        rgb = (self._folder / "rgb").resolve()
        image = image_path.parent.resolve() / image_path.name
        with storage.writing(self._folder):
            if not image.is_relative_to(rgb):
                image = rgb / f"{name}{image_path.suffix}"
                with storage.replacing(image) as temporary:
                    shutil.copyfile(image_path, temporary)
            relative = image.relative_to(rgb).as_posix()
            text, mark = self._tool.entry(self._count, relative, labels)
            if self._tool.list_name:
                self._list = self._list or self._open_list(self._tool.list_name)
                self._list.write(self._tool.separator + text if self._count else text)
            elif (path := image.with_suffix(".json")).exists() and not self._is_as_written(path, relative):
                self._kept.append(path)
            else:
                storage.write_bytes(path, text.encode())
                self._ledger["files"][relative] = _digest(text.encode())
        self._ledger["marks"].append(mark)
        self._count += 1

    def _is_as_written(self, path: Path, image: str) -> bool:
        return self._ledger["files"].get(image) == _digest(path.read_bytes())

    def __exit__(self, *_: object) -> None:
        """Finish the files even after an interruption, so that the frames so far can be used."""
        with storage.writing(self._folder), self._stack:
            if self._list:
                self._list.write(self._tool.tail)
            if self._count:
                prelabel_marks.write_ledger(self._folder, self._ledger | {"marks": sorted(set(self._ledger["marks"]))})
                storage.write_bytes(self._setup_path, self._tool.setup().encode())
        warn_about("frames already have a person's labels, which are kept", self._kept)
