"""One reader for each dataset layout, and detecting which layout a folder has.

A new reader is one module in this package, and one row in `LAYOUTS`. The module defines two functions:

- `recognises(root: Path) -> bool` says quickly whether a folder has the layout.
- `read(root: Path, options: ReaderOptions) -> Source` lists the frames, without decoding them.
"""

import importlib
import re
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from keras_msf.core import InputError, check_choice
from keras_msf.data.records.manifest import LOCK_NAME
from keras_msf.data.sample import ReaderOptions, Source
from keras_msf.imaging.folders import entries


class Layout(NamedTuple):
    """A row of `LAYOUTS`.

    Attributes:
        module: The reader's module in this package. It is imported when it is first tried.
        title: Its name in the command's help and in messages.
        suffixes: Those of single files that `read` takes in place of a folder.
        class_sets: The sizes of the label sets that `classes=` may choose, the default first.
        has_depth_kinds: Whether `depth_kind=` may choose between raw and filled depth.
        opens_files: Whether `recognises` looks inside files. Such layouts are tried last, innermost folder first.
    """

    module: str
    title: str
    suffixes: tuple[str, ...] = ()
    class_sets: tuple[int, ...] = ()
    has_depth_kinds: bool = False
    opens_files: bool = False

    @property
    def reader(self) -> ModuleType:
        return importlib.import_module(f"{__name__}.{self.module}")


# The first that recognises a folder reads it.
LAYOUTS = (
    Layout("yaml_config", "a YAML description", suffixes=(".yaml", ".yml")),
    Layout("plain", "rgb/ with labels/ and classes.txt"),
    Layout("nyuv2", "NYUv2", suffixes=(".mat",), class_sets=(40, 13), has_depth_kinds=True),
    Layout("sunrgbd", "SUN RGB-D", has_depth_kinds=True),
    Layout("cityscapes", "Cityscapes"),
    Layout("kitti", "KITTI"),
    Layout("camvid", "CamVid", class_sets=(11, 32)),
    Layout("voc", "Pascal VOC or CVAT masks"),
    Layout("labelme", "LabelMe", opens_files=True),
    Layout("coco", "COCO", suffixes=(".json",), opens_files=True),
)
KNOWN_LAYOUTS = "; ".join(layout.title for layout in LAYOUTS)
KNOWN_CLASS_SETS = ", ".join(
    f"{' or '.join(map(str, layout.class_sets))} for {layout.title}" for layout in LAYOUTS if layout.class_sets
)
YAML_NAME = "msf.yaml"
YAML_EXAMPLE = "rgb: images\nlabels: masks/*_mask.png\nclasses: [background, cable]"
_MAX_NESTING = 3
_CLUTTER = re.compile(r".*\.(zip|tar|gz|tgz|xz|7z|rar)|(readme|licen[cs]e).*|thumbs\.db|desktop\.ini", re.IGNORECASE)


def _contents(folder: Path) -> list[Path]:
    """Skip what often lies beside an unpacked dataset: its archive, its notes, and records made from it."""
    clutter = {path for path in entries(folder) if path.is_file() and _CLUTTER.fullmatch(path.name)}
    return [path for path in entries(folder) if path not in clutter and not (path / LOCK_NAME).exists()]


def _detect(src: Path) -> tuple[Layout, Path]:
    """Return the layout, and the file or folder that its reader takes."""
    if not src.exists():
        raise InputError(f"{src} does not exist.")
    if not src.is_dir():
        by_suffix = {suffix: layout for layout in LAYOUTS for suffix in layout.suffixes}
        if src.suffix.lower() not in by_suffix:
            raise InputError(f"{src} is not a folder, nor a {'/'.join(by_suffix)} file. Unpack any archive first.")
        return by_suffix[src.suffix.lower()], src
    roots = [src]
    # An archive often unpacks into one more folder.
    while len(roots) <= _MAX_NESTING and len(inside := _contents(roots[-1])) == 1 and inside[0].is_dir():
        roots += inside
    candidates = [(layout, root) for root in roots for layout in LAYOUTS if not layout.opens_files]
    candidates += [(layout, root) for root in reversed(roots) for layout in LAYOUTS if layout.opens_files]
    for layout, root in candidates:
        if layout.reader.recognises(root):
            return layout, root
    raise InputError(
        f"{src} is in no known layout: {KNOWN_LAYOUTS}. For any other, write this in a file {src / YAML_NAME}, "
        f"with your own names:\n{YAML_EXAMPLE}"
    )


def read_source(src: Path, options: ReaderOptions) -> Source:
    """List the frames of a dataset in any known layout."""
    layout, root = _detect(src)
    if options.classes not in (None, *layout.class_sets):
        raise InputError(f"`classes=` is {KNOWN_CLASS_SETS}. {src} has no such set.")
    if options.depth_kind is not None:
        kinds = ("raw", "filled", "none") if layout.has_depth_kinds else ("none",)
        check_choice("depth kind", options.depth_kind, kinds)
    return layout.reader.read(root, options)
