"""NYUv2 (Silberman et al., 2012) with 40 classes (Gupta et al., 2013): `rgb/`, `depth/`, `label40/`."""

from pathlib import Path

from keras_msf.data.sample import Source, pair_files
from keras_msf.data.text_lists import read_splits
from keras_msf.frames.classes import VOID, Classes

MARKER = "label40"
CLASSES = Classes.of((
    "wall", "floor", "cabinet", "bed", "chair", "sofa", "table", "door", "window", "bookshelf",
    "picture", "counter", "blinds", "desk", "shelves", "curtain", "dresser", "pillow", "mirror", "floor mat",
    "clothes", "ceiling", "books", "refrigerator", "television", "paper", "towel", "shower curtain", "box",
    "whiteboard", "person", "night stand", "toilet", "sink", "lamp", "bathtub", "bag", "otherstructure",
    "otherfurniture", "otherprop",
))  # fmt: skip
ID_TABLE = {0: VOID} | {class_id + 1: class_id for class_id in range(len(CLASSES))}


def read(root: Path) -> Source:
    samples = pair_files(root / "rgb", root / MARKER, root / "depth")
    return Source("nyuv2", CLASSES, ID_TABLE, read_splits(root, samples), depth_unit="mm")
