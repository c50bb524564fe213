"""Photos and masks with a CSV file of classes: Roboflow's PNG masks, and `images/` with `masks/` as on Kaggle."""

import re
from collections.abc import Sequence
from pathlib import Path

from keras_msf.core import Classes, InputError
from keras_msf.data.readers import YAML_EXAMPLE, YAML_NAME
from keras_msf.data.readers.helpers.class_lists import ClassList, from_ids, read_classes
from keras_msf.data.readers.helpers.class_tables import Row, read_table
from keras_msf.data.readers.helpers.json_files import background_among
from keras_msf.data.readers.helpers.label_table import LabelTable
from keras_msf.data.readers.helpers.pairing import Files, add_depth, pair
from keras_msf.data.readers.helpers.split_lists import read_splits
from keras_msf.data.readers.helpers.text_files import colour_table
from keras_msf.data.sample import ReaderOptions, Shapes, Source
from keras_msf.imaging.decoding import IMAGE_SUFFIXES, PLANE_SUFFIXES, read_photo
from keras_msf.imaging.folders import ALL_LEVELS, by_name, child, folder_in, relative_name, walk

_MASK_WORDS = frozenset({"mask", "masks", "label", "labels", "annotation", "annotations", "gt"})
_PHOTO_WORDS = frozenset({"image", "images", "img", "imgs", "photos", "rgb"})
_ROLE_WORDS = _MASK_WORDS | _PHOTO_WORDS | {"original", "semantic", "color", "colour"}
_MASK_ENDING = re.compile(r"[_-](masks?|labels?|gt|seg|l|m)$", re.IGNORECASE)
_PHOTO_ENDING = re.compile(r"[_-](image|img|rgb|sat)$", re.IGNORECASE)
_TABLE_NAME = re.compile("class|label|colou?r|categor|legend|palette", re.IGNORECASE)
_LEVELS, _PROBES = 2, 16


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower())


def _find_files(root: Path, levels: int = ALL_LEVELS) -> tuple[list[tuple[str, Path]], list[tuple[str, Path]]]:
    """Return the photos and the masks, named by their paths without the words that tell the two apart."""
    photos, masks = [], []
    for path in walk(root, PLANE_SUFFIXES, levels):
        *folders, stem = relative_name(path.with_suffix(""), root).split("/")
        roles = [set(words) for words in map(_words, folders) if set(words) & (_MASK_WORDS | _PHOTO_WORDS | {"depth"})]
        kept = (
            "_".join(word for word in words if word not in _ROLE_WORDS) if set(words) & _ROLE_WORDS else folder
            for folder, words in zip(folders, map(_words, folders), strict=True)
        )
        name = "/".join([*filter(None, kept), stem])
        if roles and "depth" in roles[-1]:
            continue
        if roles[-1] & _MASK_WORDS if roles else _MASK_ENDING.search(stem):
            masks.append((name, path))
        elif path.suffix.lower() in IMAGE_SUFFIXES:
            photos.append((name, path))
    names = {_PHOTO_ENDING.sub("", name): name for name, _ in photos} | {name: name for name, _ in photos}
    return photos, [(names.get(name) or names.get(_MASK_ENDING.sub("", name), name), path) for name, path in masks]


def _tables(root: Path) -> list[Path]:
    """Roboflow has a copy in each split's folder."""
    paths = list(walk(root, [".csv", ".tsv"], 1))
    named = [path for path in paths if _TABLE_NAME.search(path.stem)]
    if not named and folder_in(root, "masks", "labels") and (listed := child(root, "classes.txt", "labels.txt")):
        return [listed]
    return named or (paths if len(paths) == 1 else [])


def _reads_all(table: LabelTable, masks: Sequence[Path]) -> bool:
    try:
        return all(table.read(path) is not None for path in masks)
    except InputError:
        return False


def _from_rows(path: Path, rows: list[Row], masks: Sequence[Path]) -> tuple[ClassList, LabelTable]:
    values = [index if row.value is None else row.value for index, row in enumerate(rows)]
    listed = from_ids(path, [(value, row.name) for value, row in zip(values, rows, strict=True)])
    remedy = f"Add them to {path}."
    coloured = [
        (row.colour, row.name, listed.ids[value]) for value, row in zip(values, rows, strict=True) if row.colour
    ]
    if not coloured:
        return listed, LabelTable(listed.ids, remedy)
    colour_table(path, [(colour, name) for colour, name, _ in coloured])
    colour_of = {class_id: colour for colour, _, class_id in reversed(coloured)}
    classes = Classes(listed.classes.names, tuple(colour_of[class_id] for class_id in range(len(listed.classes))))
    by_colour = LabelTable({}, remedy, {colour: class_id for colour, _, class_id in coloured}, by_colour=True)
    # The colours may be only for display, beside masks of ids.
    probes = masks[:: -(-len(masks) // _PROBES)]
    if not _reads_all(by_colour, probes) and _reads_all(LabelTable(listed.ids, remedy), probes):
        return listed._replace(classes=classes), LabelTable(listed.ids, remedy)
    return listed._replace(classes=classes, assumes_void=False), by_colour


def _read_classes(root: Path, masks: Sequence[Path]) -> tuple[ClassList, LabelTable]:
    if not (paths := _tables(root)):
        remedy = (
            "Add a classes.csv with the columns `name,id` or `name,r,g,b`. Or describe the dataset in a YAML file, "
            f"{root / YAML_NAME}, with your own names:\n{YAML_EXAMPLE}"
        )
        raise InputError(f"{root} has photos and masks, but no table of their classes.", remedy)
    tables = [None if path.suffix.lower() == ".txt" else read_table(path) for path in paths]
    if other := next((path for path, table in zip(paths, tables, strict=True) if table != tables[0]), None):
        raise InputError(f"{paths[0]} and {other} list different classes.", "Keep the one that fits the masks.")
    if tables[0]:
        return _from_rows(paths[0], tables[0], masks)
    listed = read_classes(paths[0])
    return listed, LabelTable(listed.ids, f"Name them in {paths[0]}.")


def recognises(root: Path) -> bool:
    photos, masks = _find_files(root, _LEVELS)
    return not dict(photos).keys().isdisjoint(dict(masks))


def read(root: Path, options: ReaderOptions) -> Source:
    photos, masks = map(by_name, _find_files(root))
    if not (photos and masks):
        raise InputError(f"{root} lacks {'masks/, or files named NAME_mask.png' if photos else 'photos'}.")
    listed, table = _read_classes(root, list(masks.values()))
    places = [f"the {kind} of {root}" for kind in ("photos", "masks")]
    samples = pair(Files(places[0], photos, read_photo), Files(places[1], masks, table.read), partly_labelled=True)
    background = background_among(list(listed.classes)) if options.unlabelled else None
    return Source(
        "masks",
        listed.classes,
        read_splits(root, add_depth(root, samples, options)),
        assumes_void=listed.assumes_void,
        if_absent=listed.if_absent,
        shapes=Shapes(listed.classes.names.index(background)) if background else None,
    )
