"""Your own data: `rgb/`, `labels/`, `classes.txt`, and optionally `depth/` and split lists."""

from pathlib import Path

from keras_msf.data.sample import Source, pair_files
from keras_msf.data.text_lists import read_classes, read_splits
from keras_msf.frames.classes import VOID
from keras_msf.frames.errors import InputError

MARKER = "labels"


def read(root: Path) -> Source:
    if not (root / "classes.txt").is_file():
        raise InputError(f"{root} has no classes.txt. Write one class name a line, starting with id 0.")
    classes = read_classes(root / "classes.txt")
    # Depth is optional, so a Depth/ folder would otherwise be passed over without a word.
    depth = next((path for path in sorted(root.iterdir()) if path.name.lower() == "depth" and path.is_dir()), None)
    samples = pair_files(root / "rgb", root / MARKER, depth)
    id_table = {class_id: class_id for class_id in (*range(len(classes)), VOID)}
    return Source("plain", classes, id_table, read_splits(root, samples))
