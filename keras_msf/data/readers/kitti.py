"""KITTI semantic segmentation (Abu Alhaija et al., 2018): `training/`, with Cityscapes' classes and no depth."""

from pathlib import Path

import numpy as np

from keras_msf.core import Array
from keras_msf.data.cityscapes_labels import CLASSES, INSTANCES_PER_LABEL
from keras_msf.data.readers import cityscapes
from keras_msf.data.readers.helpers.pairing import pair, photos, planes
from keras_msf.data.readers.helpers.split_lists import read_splits
from keras_msf.data.sample import ReaderOptions, Source
from keras_msf.imaging.folders import folder_in


def _read_instances(path: Path) -> Array:
    """KITTI keeps the labelId in the high byte, and counts instances from 1 in the low one."""
    label_ids, numbers = np.divmod(cityscapes.read_instances(path), 256)
    return np.where(numbers > 0, label_ids * INSTANCES_PER_LABEL + numbers, label_ids)


def _training(root: Path) -> Path:
    return folder_in(root, "training") or root


def recognises(root: Path) -> bool:
    return all((_training(root) / name).is_dir() for name in ("image_2", "semantic"))


def read(root: Path, _: ReaderOptions) -> Source:
    folder = _training(root)
    samples = pair(
        photos(folder / "image_2"),
        planes(folder / "semantic", cityscapes.label_id_table().read),
        instances=planes(folder / "instance", _read_instances) if (folder / "instance").is_dir() else None,
    )
    return Source("kitti", CLASSES, read_splits(root, samples))
