"""`msf prepare`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from keras_msf.cli.arguments import AsJson, DepthUnit
from keras_msf.cli.quiet import start_tensorflow
from keras_msf.core.text import printable
from keras_msf.data.readers import KNOWN_CLASS_SETS, KNOWN_LAYOUTS, LAYOUT_NAMES, LAYOUTS
from keras_msf.data.sample import ReaderOptions

_WITH_DEPTH_KINDS = " and ".join(layout.title for layout in LAYOUTS if layout.has_depth_kinds)


def records_name(src: Path) -> str:
    """Name records after their folder, and after their file too, so that one JSON file's do not replace another's."""
    path = src.resolve()
    if path.is_dir():
        return path.name
    if path.suffix.lower() == ".zip":
        return path.stem
    folder = path.parent.parent if path.parent.name.lower() == "annotations" else path.parent
    return folder.name if path.stem.lower() == "msf" else f"{folder.name}-{path.stem}"


def default_records(src: Path) -> Path:
    """Prefix parent folders while the name is another dataset's: `garage/frames` may get tfrecords/garage-frames."""
    from keras_msf.data.prepare.replacing import source_of

    path, name = src.resolve(), records_name(src)
    for parent in (path if path.is_dir() else path.parent).parents:
        owner = source_of(Path("tfrecords", name))
        if not (owner and owner.exists()) or path in (owner, owner.parent) or path.parent == owner:
            break
        name = f"{parent.name}-{name}"
    return Path("tfrecords", name)


def prepare(
    src: Annotated[Path, Argument(metavar="SRC", help=f"A folder or zip in one of these layouts: {KNOWN_LAYOUTS}.")],
    out: Annotated[
        Path | None, Option(help="The records folder. By default, tfrecords/FOLDER or tfrecords/FOLDER-FILE.")
    ] = None,
    depth_unit: DepthUnit = None,
    classes: Annotated[int | None, Option(help=f"The label set: {KNOWN_CLASS_SETS}.")] = None,
    depth_kind: Annotated[
        str | None, Option(help=f"none leaves depth out. For {_WITH_DEPTH_KINDS}, also raw (the default) or filled.")
    ] = None,
    unlabelled: Annotated[
        str | None, Option(help="What pixels outside every shape are: void (not labelled) or background.")
    ] = None,
    layout: Annotated[
        str | None, Option(help=f"Read SRC in this layout, whatever it looks like: {', '.join(LAYOUT_NAMES)}.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check a folder of labelled frames and write it as TFRecords."""
    from keras_msf.data.prepare.preparing import write_records
    from keras_msf.data.prepare.shards import JpegCheck

    options = ReaderOptions(classes, depth_kind, unlabelled, layout)
    records = write_records(src, out or default_records(src), depth_unit, options, JpegCheck(start_tensorflow))
    if as_json:
        print(json.dumps(records.manifest.to_json(), indent=2))
        return
    width = max(map(len, [*map(printable, records.classes), "class"]))
    first, summary = next(iter(records.manifest.splits.items()))
    print(f" id  {'class':{width}}  {first + ' pixels':>14}  weight")
    for class_id, (name, pixels) in enumerate(summary.class_pixels.items()):
        print(f"{class_id:3}  {printable(name):{width}}  {pixels:14,}  {records.class_weights[class_id]:6.2f}")
    counts = ", ".join(f"{frames} {split}" for split, frames in records.splits.items())
    kind = "RGB-D" if records.has_depth else "RGB"
    print(f"Wrote {counts} {kind} frames to {printable(records.folder)}, from the {records.manifest.layout} layout")
