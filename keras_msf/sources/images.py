"""Frames from image files: one, a folder of them, or those that match a pattern."""

from collections.abc import Collection
from functools import partial
from pathlib import Path

from keras_msf.core import Array, InputError, Size, refuse_all, warn_about
from keras_msf.core.depth import DepthConverter
from keras_msf.imaging.decoding import IMAGE_SUFFIXES, PLANE_SUFFIXES, read_depth, read_rgb
from keras_msf.imaging.folders import by_name, entries, frame_name, images_by_name
from keras_msf.imaging.patterns import Pattern
from keras_msf.sources.stream import LazyFrame, Request, Stream

_SIDECAR_SUFFIXES = (".txt", ".md", ".json", ".xml", ".yaml", ".csv", ".xmp", ".aae", ".db", ".ini")


def _files(source: str, suffixes: Collection[str], taken: Collection[Path] = ()) -> dict[str, Path]:
    path = Path(source)
    if path.exists():
        return images_by_name(path, suffixes) if path.is_dir() else {frame_name(path.stem): path}
    if "*" in source:
        found = Pattern(Path(), source).matches().items()
        if files := [(name, file) for file, name in found if file.suffix.lower() in suffixes and file not in taken]:
            return by_name(files)
    raise InputError(f"{source} {'fits no image' if '*' in source else 'does not exist'}.")


def _read(image: Path, depth: Path | None, to_metres: DepthConverter) -> tuple[Array, Array | None]:
    rgb = read_rgb(image)
    if depth is None:
        return rgb, None
    stored = read_depth(depth)
    if Size.of(stored) != Size.of(rgb):
        raise InputError(
            f"{depth} is {Size.of(stored)} and its image {Size.of(rgb)}, so it is not registered to colour.",
            "Align depth to the colour image, as the camera's driver can.",
        )
    return rgb, to_metres(stored)


def find_images(source: str, request: Request) -> Stream:
    """Pair each image with its depth: two files directly, and otherwise by name."""
    depths = _files(request.depth, PLANE_SUFFIXES) if request.depth else {}
    # `run/*.png` also matches the files of `run/*_depth.png`.
    images = _files(source, IMAGE_SUFFIXES, set(depths.values()) if request.depth != source else ())
    if Path(source).is_dir():
        used = {*images.values(), *depths.values()}
        others = [p.name for p in entries(Path(source)) if p not in used and p.suffix.lower() not in _SIDECAR_SUFFIXES]
        warn_about(f"files or folders in {source} are not read as images", others)
    if request.depth and Path(source).is_file() and Path(request.depth).is_file():
        depths = dict.fromkeys(images, Path(request.depth))
    elif request.depth:
        unpaired = [str(image) for name, image in images.items() if depths.get(name, image) == image]
        refuse_all(f"{request.depth} has no depth of the same name for:", unpaired)
    # A pattern may find one stem in several folders.
    repeats = len({image.stem for image in images.values()}) < len(images)
    names = by_name((name.replace("/", "_") if repeats else image.stem, image) for name, image in images.items())
    to_metres = DepthConverter(request.depth_unit)
    readers = (partial(_read, image, depths.get(name), to_metres) for name, image in images.items())
    title = "images" if "*" in source else Path(source).resolve().stem
    return Stream(title, str(Path(source).resolve()), map(LazyFrame, names, readers), len(images), files=names)
