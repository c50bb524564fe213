"""CamVid (Brostow et al., 2009): the original with 32 colours, and SegNet's version with 11 classes."""

import re
from pathlib import Path

from keras_msf.core import VOID, Array, Classes, Colour, InputError
from keras_msf.data.readers.helpers.label_table import LabelTable, counted_from
from keras_msf.data.readers.helpers.pairing import pair, photos, planes
from keras_msf.data.readers.helpers.split_lists import group_by_split
from keras_msf.data.readers.helpers.text_files import colour_table, make_classes, parse_colour, read_lines, read_text
from keras_msf.data.sample import SPLITS, ReaderOptions, Source
from keras_msf.imaging.folders import child, folder_in

# Each class's colour, and the original classes that it merges.
_GROUPS = {
    "Sky": ((128, 128, 128), "Sky"),
    "Building": ((128, 0, 0), "Building Wall Bridge Tunnel Archway"),
    "Pole": ((192, 192, 128), "Column_Pole TrafficCone"),
    "Road": ((128, 64, 128), "Road LaneMkgsDriv LaneMkgsNonDriv"),
    "Pavement": ((60, 40, 222), "Sidewalk ParkingBlock RoadShoulder"),
    "Tree": ((128, 128, 0), "Tree VegetationMisc"),
    "SignSymbol": ((192, 128, 128), "SignSymbol Misc_Text TrafficLight"),
    "Fence": ((64, 64, 128), "Fence"),
    "Car": ((64, 0, 128), "Car SUVPickupTruck Truck_Bus Train OtherMoving"),
    "Pedestrian": ((64, 64, 0), "Pedestrian Child CartLuggagePram Animal"),
    "Bicyclist": ((0, 128, 192), "Bicyclist MotorcycleScooter"),
}
CLASSES = Classes(tuple(_GROUPS), tuple(colour for colour, _ in _GROUPS.values()))
_GROUP_OF = {name: class_id for class_id, (_, names) in enumerate(_GROUPS.values()) for name in names.split()}
_STILLS, _MASKS, _COLOUR_LIST = "701_StillsRaw_full", "LabeledApproved_full", "label_colors.txt"
_VOID_NAME = "Void"
_MASK_WITH_UNLISTED_COLOURS = "Seq05VD_f02610_L"


def _is_segnet(root: Path) -> bool:
    return any((root / f"{split}annot").is_dir() for split in SPLITS)


def _read_segnet(root: Path, options: ReaderOptions) -> Source:
    if options.classes == 32:
        raise InputError(f"{root} is SegNet's CamVid, with 11 classes. `classes=32` needs the original download.")
    if (class_file := child(root, "classes.txt")) and "sky" not in read_text(class_file).lower():
        raise InputError(f"{root} looks like CamVid, but {class_file} differs. Describe it in a YAML file.")
    table = LabelTable(counted_from(0, len(CLASSES), void=11), "SegNet's masks hold 0 to 10, and 11 for void.")
    splits = {
        split: list(pair(photos(root / split), planes(root / f"{split}annot", table.read)).values())
        for split in SPLITS
        if (root / split).is_dir() or (root / f"{split}annot").is_dir()
    }
    return Source("camvid", CLASSES, splits)


def split_of(name: str) -> str:
    """Return the split that SegNet's version gives a frame."""
    match = re.fullmatch(r"(\w+)_f?(\d+)", name)
    sequence, number = (match[1], int(match[2])) if match else ("", 0)
    if sequence == "Seq05VD" or (sequence == "0001TP" and number >= 8550):
        return "test"
    return "val" if sequence == "0016E5" and 7959 <= number <= 8159 else "train"


def _read_colours(path: Path) -> dict[Colour, str]:
    entries = []
    for line in (line for line in read_lines(path) if line.is_entry):
        *numbers, name = line.text.split(maxsplit=3)
        entries.append((parse_colour(" ".join(numbers), line.place), name))
    return colour_table(path, entries)


def _read_original(root: Path, options: ReaderOptions) -> Source:
    stills, masks, colour_list = folder_in(root, _STILLS), folder_in(root, _MASKS), child(root, _COLOUR_LIST)
    if not (stills and masks and colour_list):
        raise InputError(f"CamVid is three downloads. Put {_STILLS}/, {_MASKS}/ and {_COLOUR_LIST} in {root}.")
    names = _read_colours(colour_list)
    classes, id_of = CLASSES, _GROUP_OF
    remedy = f"Add them to {colour_list}. Classes that are in none of the 11 groups need `classes=32`."
    if options.classes == 32:
        colour_of = {name: colour for colour, name in names.items() if name != _VOID_NAME}
        classes = make_classes(colour_list, list(colour_of), list(colour_of.values()))
        id_of = {name: class_id for class_id, name in enumerate(classes)}
    id_of = id_of | {_VOID_NAME: VOID}
    colours = {colour: id_of[name] for colour, name in names.items() if name in id_of}
    table = LabelTable({}, remedy, colours, by_colour=True)

    def read_mask(path: Path) -> Array:
        return table.read(path, unknown_is_void=path.stem == _MASK_WITH_UNLISTED_COLOURS)

    # Either archive may have been unpacked into a folder of its own name.
    stills, masks = folder_in(stills, _STILLS) or stills, folder_in(masks, _MASKS) or masks
    samples = pair(photos(stills), planes(masks, read_mask).without_ending("_L"))
    return Source("camvid", classes, group_by_split(samples, split_of))


def recognises(root: Path) -> bool:
    return _is_segnet(root) or folder_in(root, _STILLS, _MASKS) is not None


def read(root: Path, options: ReaderOptions) -> Source:
    return _read_segnet(root, options) if _is_segnet(root) else _read_original(root, options)
