"""CamVid (Brostow et al., 2009) in SegNet's 11-class version: `SPLIT/` beside `SPLITannot/`."""

from pathlib import Path

from keras_msf.data.sample import SPLITS, Source, pair_files
from keras_msf.frames.classes import VOID, Classes

MARKER = "trainannot"
_COLOURS = {
    "Sky": (128, 128, 128),
    "Building": (128, 0, 0),
    "Pole": (192, 192, 128),
    "Road": (128, 64, 128),
    "Pavement": (60, 40, 222),
    "Tree": (128, 128, 0),
    "SignSymbol": (192, 128, 128),
    "Fence": (64, 64, 128),
    "Car": (64, 0, 128),
    "Pedestrian": (64, 64, 0),
    "Bicyclist": (0, 128, 192),
}
CLASSES = Classes(tuple(_COLOURS), tuple(_COLOURS.values()))
ID_TABLE = {class_id: class_id for class_id in range(len(CLASSES))} | {11: VOID}


def read(root: Path) -> Source:
    splits = {
        split: list(pair_files(root / split, root / f"{split}annot").values())
        for split in SPLITS
        if (root / split).is_dir() or (root / f"{split}annot").is_dir()
    }
    return Source("camvid", CLASSES, ID_TABLE, splits)
