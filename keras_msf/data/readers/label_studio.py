"""Label Studio's JSON and JSON-MIN exports: a list of tasks, whose shapes are in percent of the image."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

from keras_msf.core import Array
from keras_msf.data.readers.helpers import json_files
from keras_msf.data.readers.helpers.canvas import Canvas, box_corners, ellipse_corners, rotated
from keras_msf.data.readers.helpers.coco_images import ImageIndex
from keras_msf.data.readers.helpers.drawings import Drawing, Kind, Listing
from keras_msf.data.readers.helpers.json_files import class_name, expecting, read_json
from keras_msf.data.readers.helpers.sample_folder import root_of
from keras_msf.data.sample import Part
from keras_msf.imaging import run_lengths
from keras_msf.imaging.decoding import IMAGE_SUFFIXES, Photo
from keras_msf.imaging.folders import ALL_LEVELS, walk

_KIND = "a Label Studio export"
_Region = dict[str, Any]


def _kind(region: _Region) -> Kind | None:
    """Return None for a result that is no shape, such as a choice or a relation."""
    if "rle" in region or "imageDataURL" in region:
        return Kind.BRUSH
    if "points" in region or "radiusX" in region or ("vertices" in region and region.get("closed")):
        return Kind.AREA
    if "height" in region:
        return Kind.BOX
    return Kind.STROKE if "x" in region or "vertices" in region else None


def _label(region: _Region) -> str:
    return next((class_name(names[0]) for key, names in region.items() if key.endswith("labels") and names), "")


def _draw_region(canvas: Canvas, region: _Region, class_id: int) -> None:
    def pixels(x: str, y: str, of: _Region = region) -> Array:
        return np.array([of[x], of[y]], float) * canvas.size / 100

    if "rle" in region:
        canvas.mask(run_lengths.from_bit_stream(region["rle"], canvas.size), class_id)
    elif "imageDataURL" in region:
        raise ValueError("it has a bitmask, and only brush masks are read")
    elif "points" in region:
        canvas.polygon(np.array(region["points"], float).reshape(-1, 2) * canvas.size / 100, class_id)
    elif "vertices" in region:
        corners = [pixels("x", "y", vertex) for vertex in region["vertices"]]
        (canvas.polygon if region.get("closed") else canvas.line)(corners, class_id)
    elif _kind(region) == Kind.STROKE:
        canvas.dots(pixels("x", "y"), class_id)
    else:
        # This is an ellipse's centre, and a rectangle's first corner.
        pivot = pixels("x", "y")
        if "radiusX" in region:
            outline = ellipse_corners(pivot, pixels("radiusX", "radiusY"))
        else:
            outline = box_corners(*pivot, *pivot + pixels("width", "height"))
        canvas.polygon(rotated(outline, pivot, float(region.get("rotation") or 0)), class_id)


def _draw(origin: str, photo: Part[Photo], regions: list[_Region], id_of: Mapping[str, int], outside: int) -> Array:
    with expecting("a task in Label Studio's form", origin):
        # Percentages fit any copy of the photo, but a brush mask has a size of its own.
        brush = next((region for region in regions if "rle" in region and "original_width" in region), None)
        stated = brush and json_files.frame_size(brush["original_width"], brush["original_height"])
        canvas = Canvas(stated or photo.read().full_size, outside)
        for region in regions:
            _draw_region(canvas, region, id_of[_label(region)])
    return canvas.labels


def _regions(results: list[dict[str, Any]]) -> list[_Region]:
    """Flatten each result. A config with a separate `<Labels>` gives one region several results with one id."""
    regions: dict[object, _Region] = {}
    for position, result in enumerate(results):
        key = result.get("id") or position
        # Scripts that make pre-annotations often give all their shapes one id.
        if key in regions and result.get("type") == regions[key].get("type"):
            key = position
        regions.setdefault(key, {}).update(result | (result.get("value") or {}))
    return [region for region in regions.values() if _kind(region)]


def _saved(annotation: dict[str, Any]) -> float | None:
    return datetime.fromisoformat(text).timestamp() if (text := annotation.get("updated_at")) else None


def _image_names(data: dict[str, Any]) -> list[str]:
    """Return the path that a task's URL stands for, and that path without the prefix that uploading adds."""
    for text in (value for value in (data.get("image"), *data.values()) if isinstance(value, str)):
        url = urlsplit(text)
        query = parse_qs(url.query.replace("+", "%2B"))
        name = query["d"][0] if "d" in query else unquote(url.path)
        if Path(name).suffix.lower() in IMAGE_SUFFIXES:
            return [name, re.sub(r"(?<![^/])[0-9a-f]{8}-(?=[^/]+$)", "", name)]
    raise ValueError("a task names no image file")


def _drawing(task: dict[str, Any], path: Path, index: ImageIndex) -> Drawing:
    names = _image_names(task.get("data", task))
    origin, photo = f"{Path(names[0]).name} of {path}", index.find_exported(names, path)
    if "data" not in task:
        lists = (value for value in task.values() if isinstance(value, list))
        results = [result for value in lists for result in value if isinstance(result, dict)]
        task = {"annotations": [task | {"result": results}] if results or task.get("annotation_id") else []}
    submitted = [entry for entry in task.get("annotations") or [] if not entry.get("was_cancelled")]
    submitted.sort(key=lambda entry: (bool(entry.get("ground_truth")), _saved(entry) or 0))
    # An export gives only the predictions' ids. A task that someone skipped keeps no labels.
    predicted = [] if task.get("annotations") else [p for p in task.get("predictions") or [] if isinstance(p, dict)]
    if not (submitted or predicted):
        return Drawing(origin, photo)
    entry = (submitted or predicted)[-1]
    regions = _regions(entry["result"])
    return Drawing(
        origin,
        photo,
        [(_label(region), kind) for region in regions if (kind := _kind(region))],
        partial(_draw, origin, photo, regions) if submitted or regions else None,
        saved=_saved(entry),
        model_labelled=not submitted or {region.get("origin") for region in regions} == {"prediction"},
    )


def _files(src: Path, levels: int) -> Iterator[Path]:
    return filter(json_files.is_from_label_studio, walk(src, [".json"], levels) if src.is_dir() else [src])


def recognises(src: Path) -> bool:
    return any(_files(src, json_files.DETECTION_LEVELS))


def add_drawings(src: Path, listing: Listing) -> None:
    index = ImageIndex(root_of(src))
    for path in _files(src, ALL_LEVELS):
        with listing.collecting(_KIND, path):
            document = read_json(path)
            for task in document if isinstance(document, list) else [document]:
                # Cloud storage gets a file for each annotation, with its task inside.
                whole = task["task"] | {"annotations": [task]} if "result" in task else task
                listing.drawings.append(_drawing(whole, path, index))
