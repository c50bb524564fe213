"""Labelling image files."""

from pathlib import Path
from typing import TypeAlias

from keras_msf import progress, storage
from keras_msf.frames import decoding
from keras_msf.frames.errors import InputError, refuse_all
from keras_msf.frames.folders import frame_name, images_by_name
from keras_msf.inference.segmenter import Segmenter

Inputs: TypeAlias = list[tuple[Path, Path | None]]
# Tells our labels from a dataset's own, which has a labels/ folder with the same file names.
_MARKER = ".msf-predictions"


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


def predict_files(segmenter: Segmenter, inputs: Inputs, out: Path) -> None:
    """Write `labels/STEM.png` and `overlays/STEM.png`. Bad frames are reported after the rest are done."""
    if segmenter.info.uses_depth and inputs[0][1] is None:
        raise InputError(f"This {segmenter.info.network} model was trained with depth. Give it with --depth.")
    if not (out / _MARKER).exists():
        for folder in ("labels", "overlays"):
            storage.check_output_folder(out / folder, _MARKER)
        storage.write_bytes(out / _MARKER, b"")
    problems = []
    for image, depth in progress.track(inputs, "Predicting", len(inputs)):
        try:
            counts = decoding.read_depth(depth) if depth and segmenter.info.uses_depth else None
            result = segmenter(decoding.read_rgb(image), counts)
        except InputError as error:
            problems.append(f"{image.name}: {error}")
            continue
        for folder, picture in (("labels", result.labels), ("overlays", result.overlay())):
            storage.write_bytes(out / folder / f"{image.stem}.png", decoding.encode_png(picture))
    refuse_all(f"{len(problems)} of {len(inputs)} frames were not labelled:", problems)
