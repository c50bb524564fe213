"""Pascal VOC's layout, as VOC itself, LabelMe's converter and CVAT's "Segmentation mask" export write it."""

import re
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np

from keras_msf.core import VOID, Classes, Colour, InputError
from keras_msf.core.threads import map_on_cores
from keras_msf.data.readers.helpers.class_lists import ClassList, read_classes
from keras_msf.data.readers.helpers.json_files import background_among
from keras_msf.data.readers.helpers.label_table import LabelTable
from keras_msf.data.readers.helpers.pairing import add_depth, pair, photos, planes
from keras_msf.data.readers.helpers.sample_folder import read_note
from keras_msf.data.readers.helpers.split_lists import divide, find_lists
from keras_msf.data.readers.helpers.text_files import colour_table, make_classes, parse_colour, read_lines
from keras_msf.data.sample import Part, ReaderOptions, Sample, Shapes, Source
from keras_msf.imaging.folders import child, entries, folder_in

_OFFICIAL_NAMES = (
    "background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable",
    "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
)  # fmt: skip
# Older LabelMe put arrays in the second, and pictures in the first.
_MASK_FOLDERS = ("SegmentationClassPNG", "SegmentationClass")
_IGNORED = ("ignored", "__ignore__")


def palette_colour(index: int) -> Colour:
    """VOC gives an index's bits to red, green and blue in turn, from each channel's top bit down."""
    red, green, blue = (sum((index >> 3 * turn + channel & 1) << 7 - turn for turn in range(3)) for channel in range(3))
    return red, green, blue


def _read_label_map(path: Path) -> tuple[Classes, LabelTable]:
    """Read CVAT's lines of `name:red,green,blue:parts:actions`."""
    listed = []
    for line in (line for line in read_lines(path) if line.is_entry):
        if match := re.fullmatch(r"(.+):([^:]*,[^:]*,[^:]*):[^:]*:[^:]*|([^:]+):([^:]+):?", line.text):
            name, colour = filter(None, match.groups())
            listed.append((parse_colour(colour, line.place), name.strip()))
        # CVAT's VOC export gives actions and body parts no colour.
        elif not re.fullmatch(r"[^:]+::[^:]*:[^:]*", line.text):
            raise InputError(f"{line.place} is not of the form name:red,green,blue::")
    names = colour_table(path, listed)
    colour_of = {name: colour for colour, name in names.items() if name not in _IGNORED}
    classes = make_classes(path, list(colour_of), list(colour_of.values()))
    id_of = {name: class_id for class_id, name in enumerate(classes)} | dict.fromkeys(_IGNORED, VOID)
    ids = {index: id_of[name] for index, (_, name) in enumerate(listed)} | {VOID: VOID}
    colours = {palette_colour(VOID): VOID} | {colour: id_of[name] for colour, name in names.items()}
    return classes, LabelTable(ids, f"Add them to {path}.", colours, by_colour=True)


def _class_list(root: Path, masks: Path) -> ClassList:
    if path := child(root, "class_names.txt", "classes.txt"):
        return read_classes(path)
    official_names = all(re.fullmatch(r"20\d\d_\d{6}", path.stem) for path in entries(masks) if path.suffix == ".png")
    if re.fullmatch(r"VOC20\d\d", root.resolve().name) or (official_names and folder_in(root, "ImageSets")):
        return ClassList.counted(Classes.of(_OFFICIAL_NAMES))
    raise InputError(f"{root} names no classes. Add the export's labelmap.txt, or a classes.txt that starts with id 0.")


def _is_blank(background: int, sample: Sample) -> bool:
    try:
        return bool(sample.labels and (sample.labels.read() == background).all())
    except InputError:
        return False


def _filled(sample: Sample, background: int) -> Sample:
    blank = Part(sample.rgb.origin, lambda: np.full(sample.rgb.read().rgb.shape[:2], background, np.uint8))
    return replace(sample, labels=sample.labels or blank)


def recognises(root: Path) -> bool:
    return folder_in(root, *_MASK_FOLDERS) is not None


def read(root: Path, options: ReaderOptions) -> Source:
    masks, images = folder_in(root, *_MASK_FOLDERS) or root, folder_in(root, "JPEGImages", "images", "rgb")
    if not images:
        raise InputError(f"{root} has no JPEGImages/. Put the photos there, or export again with the images saved.")
    if_absent: dict[int, InputError] = {}
    assumes_void = is_official = False
    if label_map := child(root, "labelmap.txt"):
        classes, table = _read_label_map(label_map)
    else:
        classes, ids, if_absent, assumes_void = _class_list(root, masks)
        is_official = classes.names == _OFFICIAL_NAMES
        table = LabelTable(ids, "Add them to the class list.", {palette_colour(index): i for index, i in ids.items()})
    paired = pair(photos(images, nested=True), planes(masks, table.read, nested=True), partly_labelled=True)
    samples = add_depth(root, paired, options)
    lists = find_lists(root)
    if image_sets := folder_in(root, "ImageSets/Segmentation"):
        for split, lines in find_lists(image_sets).items():
            lists[split] = [*lists.get(split, []), *lines]
    background = background_among(list(classes))
    if background and label_map and options.unlabelled == "background" and not read_note(root):
        # CVAT writes no mask for a frame without shapes.
        samples = {name: _filled(sample, classes.names.index(background)) for name, sample in samples.items()}
    splits = divide(samples, lists)
    if is_official:
        # Most of its photos belong to its other tasks.
        splits["train"] = [sample for sample in splits["train"] if sample.labels]
    shapes = None
    if background:
        listed = [] if options.unlabelled == "background" else [sample for part in splits.values() for sample in part]
        background_id = classes.names.index(background)
        is_blank = map_on_cores(partial(_is_blank, background_id), listed)
        shapes = Shapes(background_id, blank=frozenset(sample.name for sample in compress(listed, is_blank)))
    return Source("voc", classes, splits, assumes_void=assumes_void, if_absent=if_absent, shapes=shapes)
