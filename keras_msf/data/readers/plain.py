"""Your own data: `rgb/`, `labels/`, `classes.txt`, and optionally `depth/` and split lists."""

from pathlib import Path

from keras_msf.core import InputError, warn_about
from keras_msf.data.readers.helpers.class_lists import read_classes
from keras_msf.data.readers.helpers.label_table import LabelTable
from keras_msf.data.readers.helpers.pairing import pair, photos, planes
from keras_msf.data.readers.helpers.split_lists import read_splits
from keras_msf.data.sample import ReaderOptions, Source
from keras_msf.imaging.decoding import IMAGE_SUFFIXES, PLANE_SUFFIXES, read_depth
from keras_msf.imaging.folders import child, folder_in, subfolders, walk


def recognises(root: Path) -> bool:
    if not ((labels := folder_in(root, "labels")) and folder_in(root, "rgb")):
        return False
    if not child(root, "classes.txt") and any(walk(root, [".csv"], 0)):
        return False
    # The users of labelling tools keep their exports in such a folder too.
    return any(walk(labels, PLANE_SUFFIXES)) or not any(walk(labels, [".json", ".xml", ".zip"]))


def read(root: Path, options: ReaderOptions) -> Source:
    if not (class_file := child(root, "classes.txt")):
        raise InputError(f"{root} has no classes.txt. Write one class name a line, starting with id 0.")
    classes, ids, if_absent, assumes_void = read_classes(class_file)
    table = LabelTable(ids, f"Name them in {class_file}, or map them in a YAML file.")
    rgb, labels = (folder_in(root, name) or root / name for name in ("rgb", "labels"))
    depth = folder_in(root, "depth") if options.depth_kind != "none" else None
    # Beside loose images, folders are more often drafts and backups than frames.
    nested = not any(walk(rgb, IMAGE_SUFFIXES, 0))
    warn_about(f"folders among the images of {rgb} are skipped", [] if nested else subfolders(rgb))
    samples = pair(
        photos(rgb, nested),
        planes(labels, table.read, nested),
        planes(depth, read_depth, nested) if depth else None,
        partly_labelled=True,
    )
    return Source("plain", classes, read_splits(root, samples), assumes_void=assumes_void, if_absent=if_absent)
