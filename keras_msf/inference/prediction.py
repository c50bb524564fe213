"""Labelling image files."""

import zlib
from pathlib import Path
from typing import TypeAlias

import numpy as np
from PIL import Image, PngImagePlugin

from keras_msf import progress, storage
from keras_msf.frames import decoding
from keras_msf.frames.depth import MissingUnitError, to_metres
from keras_msf.frames.errors import InputError, refuse_all
from keras_msf.frames.folders import frame_name, images_by_name
from keras_msf.frames.frame import Array
from keras_msf.inference.segmenter import Segmenter

Inputs: TypeAlias = list[tuple[Path, Path | None]]
_FOLDERS = ("labels", "overlays")
# A checksum in each PNG tells a prediction from a dataset's mask of the same name, or from a corrected one.
_STAMP = "keras_msf"


def _images(path: Path) -> dict[str, Path]:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    return images_by_name(path) if path.is_dir() else {frame_name(path.stem): path}


def find_inputs(source: Path, depth: Path | None) -> Inputs:
    """Pair each image with its depth: two files directly, and folders by name."""
    images = _images(source)
    if depth is None or (source.is_file() and depth.is_file()):
        return [(image, depth) for image in images.values()]
    depths = _images(depth)
    lonely = [str(image) for name, image in images.items() if name not in depths]
    refuse_all(f"{depth} has no depth of the same name for:", lonely)
    return [(image, depths[name]) for name, image in images.items()]


def _checksum(pixels: Array) -> str:
    return str(zlib.crc32(pixels.tobytes()))


def _write_stamped(path: Path, pixels: Array) -> None:
    text = PngImagePlugin.PngInfo()
    text.add_text(_STAMP, _checksum(pixels))
    storage.write_bytes(path, decoding.encode_png(pixels, pnginfo=text))


def _may_replace(path: Path) -> bool:
    try:
        with Image.open(path, formats=["PNG"]) as image:
            return _STAMP in image.info and image.info[_STAMP] == _checksum(np.asarray(image))
    except OSError:
        return not path.exists()


def predict_files(segmenter: Segmenter, inputs: Inputs, out: Path, integer_unit: str | None = None) -> None:
    """Write `labels/STEM.png` and `overlays/STEM.png`. Bad frames are reported after the rest are done.

    `integer_unit` is for a segmenter without a depth unit, and leaves float depth in metres.
    """
    if segmenter.info.needs_depth and inputs[0][1] is None:
        raise InputError(f"This {segmenter.info.network} model was trained with depth. Give it with --depth.")
    targets = (out / folder / f"{image.stem}.png" for folder in _FOLDERS for image, _ in inputs)
    refuse_all(
        "These would be replaced, and are not predictions as msf wrote them. Choose another --out:",
        [str(path) for path in targets if not _may_replace(path)],
    )
    problems = []
    for image, depth in progress.track(inputs, "Predicting", len(inputs)):
        try:
            counts = decoding.read_depth(depth) if depth and segmenter.info.uses_depth else None
            if integer_unit and counts is not None and counts.dtype.kind != "f":
                counts = to_metres(counts, integer_unit)
            result = segmenter(decoding.read_rgb(image), counts)
        except MissingUnitError:
            raise
        except InputError as error:
            problems.append(f"{image.name}: {error}")
            continue
        for folder, picture in zip(_FOLDERS, (result.labels, result.overlay()), strict=True):
            _write_stamped(out / folder / f"{image.stem}.png", picture)
    refuse_all(f"{len(problems)} of {len(inputs)} frames were not labelled:", problems)
