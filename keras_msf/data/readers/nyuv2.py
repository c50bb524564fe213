"""NYUv2 (Silberman et al., 2012), with 40 classes (Gupta et al., 2013) or 13: the official .mat, or image folders."""

import re
from pathlib import Path

from keras_msf.core import VOID, Classes, InputError, logger
from keras_msf.data.readers.helpers import matlab
from keras_msf.data.readers.helpers.label_table import LabelTable, counted_from
from keras_msf.data.readers.helpers.pairing import pair, photos, planes
from keras_msf.data.readers.helpers.split_lists import read_splits
from keras_msf.data.sample import SPLITS, Part, ReaderOptions, Sample, Source, Splits
from keras_msf.imaging.decoding import Photo, read_depth
from keras_msf.imaging.folders import child, folder_in, walk

CLASSES = Classes.of((
    "wall", "floor", "cabinet", "bed", "chair", "sofa", "table", "door", "window", "bookshelf",
    "picture", "counter", "blinds", "desk", "shelves", "curtain", "dresser", "pillow", "mirror", "floor mat",
    "clothes", "ceiling", "books", "refrigerator", "television", "paper", "towel", "shower curtain", "box",
    "whiteboard", "person", "night stand", "toilet", "sink", "lamp", "bathtub", "bag", "otherstructure",
    "otherfurniture", "otherprop",
))  # fmt: skip
CLASSES_13 = Classes.of((
    "bed", "books", "ceiling", "chair", "floor", "furniture", "objects", "picture", "sofa", "table", "tv", "wall",
    "window",
))  # fmt: skip
# Each of the 40 classes' id among the 13.
COARSE_IDS = (
    11, 4, 5, 0, 3, 8, 9, 11, 12, 5, 7, 5, 12, 9, 5, 12, 5, 6, 6, 4,
    6, 2, 1, 5, 10, 6, 6, 6, 6, 6, 6, 5, 6, 6, 6, 6, 6, 6, 5, 6,
)  # fmt: skip
_MAT = "nyu_depth_v2_labeled.mat"
_FOLDERS_40 = ("label40", "labels40", "labels_40", "semantic_40")
_FOLDERS_13 = ("label13", "labels13", "labels_13", "semantic_13")
_REMEDY = "NYUv2's masks hold 0 for void, and classes from 1. Check that these are of the right label set."


def _from_40(ids: dict[int, int], coarse: bool) -> LabelTable:
    return LabelTable({value: COARSE_IDS[i] if coarse and i != VOID else i for value, i in ids.items()}, _REMEDY)


def _companion(mat: Path, name: str) -> Path:
    for path in walk(mat.parent, [".mat"], 1):
        if path.name.lower() == name.lower():
            return path
    raise InputError(f"{mat} needs {name}, which is a separate download. Put it in the same folder.")


def _read_mat(mat: Path, coarse: bool, depth_kind: str | None) -> Splits:
    frames = matlab.length(mat, "images")
    mapping = matlab.variable(_companion(mat, "classMapping40.mat"), "mapClass").tolist()
    if set(mapping) != set(range(1, len(CLASSES) + 1)):
        raise InputError(f"classMapping40.mat beside {mat} does not map to the ids 1 to 40. Download it again.")
    table = _from_40({0: VOID} | {raw: int(i) - 1 for raw, i in enumerate(mapping, 1)}, coarse)
    depth = "depths" if depth_kind == "filled" else "rawDepths"

    def sample(number: int) -> Sample:
        origin, index = f"{mat} frame {number}", number - 1
        return Sample(
            f"{number:04d}",
            Part(origin, lambda: Photo(matlab.image(mat, "images", index))),
            Part(origin, lambda: table.map(matlab.image(mat, "labels", index), origin)),
            Part(origin, lambda: matlab.image(mat, depth, index)),
        )

    split_file = _companion(mat, "splits.mat")
    numbers = {split: list(map(int, matlab.variable(split_file, f"{split}Ndxs").flat)) for split in ("train", "test")}
    if (listed := sum(map(len, numbers.values()))) != frames:
        logger.warning(f"{mat} holds {frames:,} frames, and {split_file} {listed:,}. Only those in both are read.")
    return {split: [sample(number) for number in numbers[split] if 1 <= number <= frames] for split in numbers}


def _masks_40(folder: Path) -> Path | None:
    # CMX and DFormer call theirs `Label`, which any dataset might have.
    is_named_nyuv2 = re.fullmatch(r"nyu[_-]?(depth)?[_-]?v2", folder.resolve().name.lower())
    if is_named_nyuv2 and not child(folder, "classes.txt"):
        return folder_in(folder, *_FOLDERS_40, "label")
    return folder_in(folder, *_FOLDERS_40)


def _frame_folders(root: Path) -> dict[str, Path]:
    """Return the folder of each split, or the root under the key "" if it is not divided into splits."""
    places = {"": root} | {split: folder for split in SPLITS if (folder := folder_in(root, split))}
    found = {split: place for split, place in places.items() if _masks_40(place) or folder_in(place, *_FOLDERS_13)}
    return {"": root} if "" in found else {split: place for split, place in places.items() if split and found}


def _depth_folder(folder: Path, kind: str | None) -> Path | None:
    names = {None: ("depth_raw", "depth"), "raw": ("depth_raw",), "filled": ("depth",), "none": ()}[kind]
    depth = folder_in(folder, *names)
    if names and not depth:
        raise InputError(f'{folder} has no {names[-1]}/ of 16-bit depth. For RGB only, give `depth_kind="none"`.')
    return depth


def _read_folder(folder: Path, coarse: bool, depth_kind: str | None) -> dict[str, Sample]:
    if masks := _masks_40(folder):
        table = _from_40(counted_from(1, len(CLASSES), void=0), coarse)
    elif coarse and (masks := folder_in(folder, *_FOLDERS_13)):
        table = LabelTable(counted_from(1, len(CLASSES_13), void=0), _REMEDY)
    else:
        raise InputError(f"{folder} has no 40-class masks, such as labels_40/. For 13-class ones, give `classes=13`.")
    depth = _depth_folder(folder, depth_kind)
    rgb = photos(folder_in(folder, "rgb") or folder / "rgb")
    return pair(rgb, planes(masks, table.read), planes(depth, read_depth) if depth else None)


def recognises(root: Path) -> bool:
    return bool(_frame_folders(root) or child(root, _MAT))


def read(src: Path, options: ReaderOptions) -> Source:
    coarse, folders = options.classes == 13, _frame_folders(src)
    classes = CLASSES_13 if coarse else CLASSES
    if not folders:
        return Source("nyuv2", classes, _read_mat(child(src, _MAT) or src, coarse, options.depth_kind), depth_unit="m")
    frames = {split: _read_folder(folder, coarse, options.depth_kind) for split, folder in folders.items()}
    splits = read_splits(src, frames[""]) if "" in frames else {split: [*frames[split].values()] for split in frames}
    return Source("nyuv2", classes, splits, depth_unit="mm")
