"""Cityscapes (Cordts et al., 2016): `leftImg8bit/` and `gtFine/`, and for depth `disparity/` and `camera/`."""

from functools import partial
from pathlib import Path

import numpy as np

from keras_msf.core import VOID, Array, InputError, logger
from keras_msf.data.cityscapes_labels import CLASSES, INSTANCES_PER_LABEL, LABELS
from keras_msf.data.readers.helpers.json_files import expecting, read_json
from keras_msf.data.readers.helpers.label_table import LabelTable, counted_from
from keras_msf.data.readers.helpers.pairing import Files, pair, photos, planes
from keras_msf.data.sample import SPLITS, ReaderOptions, Source, Splits
from keras_msf.imaging import decoding
from keras_msf.imaging.folders import folder_in, subfolders

_LABEL_IDS = 34
# Beyond this, a fraction of a pixel of disparity is tens of metres.
_MAX_METRES = 300


def label_id_table() -> LabelTable:
    """A table remembers the palettes that it has met, so each use takes a new one."""
    ids = dict.fromkeys(range(_LABEL_IDS), VOID) | {label.label_id: train_id for train_id, label in enumerate(LABELS)}
    return LabelTable(ids, "These masks must hold Cityscapes' labelIds, from 0 to 33, not trainIds.")


def read_instances(path: Path) -> Array:
    ids = decoding.read_mask(path).values
    if ids.ndim != 2 or ids.min() < 0 or ids.max() >= _LABEL_IDS * INSTANCES_PER_LABEL:
        raise InputError(f"{path} does not hold instance ids.", "Use the dataset's own 16-bit files.")
    return ids.astype(np.uint16)


def _read_metres(disparities: Path, cameras: Path, path: Path) -> Array:
    camera_file = cameras / path.parent.relative_to(disparities) / f"{path.stem.rpartition('_')[0]}_camera.json"
    if not camera_file.is_file():
        raise InputError(f"{path} has no partner {camera_file}.", "Unpack the camera files again.")
    with expecting("a Cityscapes camera file", camera_file):
        camera = read_json(camera_file)
        metre_pixels = float(camera["extrinsic"]["baseline"]) * float(camera["intrinsic"]["fx"])
    pixels = (decoding.read_depth(path).astype(np.float32) - 1) / 256
    return np.divide(metre_pixels, pixels, out=np.zeros_like(pixels), where=pixels * _MAX_METRES >= metre_pixels)


def _download(root: Path, name: str) -> Path | None:
    """Find one download's folder, which may lie in a folder named after its archive."""
    places = (root, *(folder for folder in subfolders(root) if folder.name.lower().startswith(name.lower())))
    return next((found for place in places if (found := folder_in(place, name))), None)


def _depth(root: Path, split: str) -> Files[Array] | None:
    disparities, cameras = _download(root, "disparity"), _download(root, "camera")
    if not disparities:
        return None
    if not cameras:
        raise InputError(f'{disparities} needs the camera download beside it. For RGB only, give `depth_kind="none"`.')
    read_metres = partial(_read_metres, disparities, cameras)
    return planes(disparities / split, read_metres, nested=True).without_ending("_disparity")


def _masks(folder: Path) -> Files[Array]:
    files = planes(folder, label_id_table().read, nested=True)
    label_ids = files.without_ending("_gtFine_labelIds")
    if label_ids.paths:
        return label_ids
    train_ids = LabelTable(counted_from(0, len(LABELS)), "These masks must hold trainIds: 0 to 18, and 255.")
    return Files(folder, files.paths, train_ids.read).without_ending("_gtFine_labelTrainIds")


def _is_withheld(folder: Path) -> bool:
    """The official test masks mark nothing but the car and the border."""
    if not folder.is_dir():
        return True
    masks = _masks(folder)
    return all((masks.reader(path) == VOID).all() for path in list(masks.paths.values())[:3])


def recognises(root: Path) -> bool:
    return bool(_download(root, "leftImg8bit") or _download(root, "gtFine"))


def read(root: Path, options: ReaderOptions) -> Source:
    images, truth = _download(root, "leftImg8bit"), _download(root, "gtFine")
    if not (images and truth):
        raise InputError(f"Cityscapes needs two downloads, leftImg8bit and gtFine. Unpack both in {root}.")
    splits: Splits = {}
    for split in (split for split in SPLITS if (images / split).is_dir() or (truth / split).is_dir()):
        if split == "test" and _is_withheld(truth / split):
            logger.info("Cityscapes withholds its test labels, so that split is left out.")
            continue
        instances = planes(truth / split, read_instances, nested=True).without_ending("_gtFine_instanceIds")
        samples = pair(
            photos(images / split, nested=True).without_ending("_leftImg8bit"),
            _masks(truth / split),
            _depth(root, split) if options.depth_kind != "none" else None,
            instances if instances.paths else None,
        )
        splits[split] = list(samples.values())
    return Source("cityscapes", CLASSES, splits, depth_unit="m")
