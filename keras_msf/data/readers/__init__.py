"""One reader for each dataset layout, and detecting which layout a folder has.

A new reader is one module in this package, and one row in `LAYOUTS`. The module defines two functions:

- `recognises(root: Path) -> bool` says quickly whether a folder has the layout.
- `read(root: Path, options: ReaderOptions) -> Source` lists the frames, without decoding them.

A labelling tool's reader has `add_drawings(src, listing)` in place of `read`, so that one folder can mix the tools.
"""

import importlib
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, NoReturn

from keras_msf.core import InputError, check_choice
from keras_msf.data import prelabel_marks
from keras_msf.data.records.manifest import LOCK_NAME
from keras_msf.data.sample import ReaderOptions, Source
from keras_msf.imaging.decoding import IMAGE_SUFFIXES
from keras_msf.imaging.folders import entries, walk


class Layout(NamedTuple):
    """A row of `LAYOUTS`.

    Attributes:
        module: The reader's module in this package. It is imported when it is first tried.
        title: Its name in the command's help and in messages.
        suffixes: Those of single files that `read` takes in place of a folder.
        class_sets: The sizes of the label sets that `classes=` may choose, the default first.
        has_depth_kinds: Whether `depth_kind=` may choose between raw and filled depth.
        shares_suffix: Whether another layout takes such files too, so that `recognises` must claim them.
        is_tool: Whether it reads a labelling tool's shapes, with `add_drawings`.
        opens_files: Whether `recognises` looks inside files. Such layouts are tried last, innermost folder first.
    """

    module: str
    title: str
    suffixes: tuple[str, ...] = ()
    class_sets: tuple[int, ...] = ()
    has_depth_kinds: bool = False
    shares_suffix: bool = False
    is_tool: bool = False
    opens_files: bool = False

    @property
    def name(self) -> str:
        """What `layout=` calls it."""
        return self.module.removesuffix("_config").replace("_", "-")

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
    Layout("labelme", "LabelMe", is_tool=True, opens_files=True),
    Layout("label_studio", "Label Studio", suffixes=(".json",), shares_suffix=True, is_tool=True, opens_files=True),
    Layout("cvat", "CVAT XML", suffixes=(".xml",), is_tool=True, opens_files=True),
    Layout("coco", "COCO", suffixes=(".json",), opens_files=True),
    Layout("yolo", "YOLO", suffixes=(".yaml", ".yml"), shares_suffix=True, opens_files=True),
    Layout("masks", "photos and masks with a CSV of classes", opens_files=True),
)
LAYOUT_NAMES = [layout.name for layout in LAYOUTS]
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


def _refuse_recording(paths: list[Path]) -> None:
    # Only a refusal needs this, and it brings the video decoders with it.
    from keras_msf.sources import kind_of

    for path in paths:
        if path.exists() and (kind := kind_of(str(path))) in ("bag", "video"):
            raise InputError(
                f"{path} is a {kind}, which has no labels.",
                f"Choose frames from it with: msf sample {shlex.quote(str(path))} --out DIR --frames 50. "
                "Label some of them, and then prepare DIR.",
            )


def _detect_file(src: Path, layouts: Sequence[Layout]) -> Layout:
    fitting = [layout for layout in layouts if src.suffix.lower() in layout.suffixes]
    for layout in sorted(fitting, key=lambda layout: not layout.shares_suffix):
        if len(fitting) == 1 or not layout.shares_suffix or layout.reader.recognises(src):
            return layout
    _refuse_recording([src])
    suffixes = dict.fromkeys([*(suffix for layout in layouts for suffix in layout.suffixes), ".zip"])
    raise InputError(f"{src} is not a folder, nor a {'/'.join(suffixes)} file. Unpack any other archive first.")


def _refuse_unknown(src: Path, inner: Path) -> NoReturn:
    from keras_msf.data.readers.helpers.sample_folder import read_note

    if read_note(inner):
        remedy = "Label some in LabelMe, CVAT or Label Studio, and save or export the labels into that folder."
        raise InputError(f"{inner} holds frames from msf sample, and no labels yet.", remedy)
    if not any(walk(src, IMAGE_SUFFIXES, 1)):
        _refuse_recording([inner, *entries(inner)])
        if archive := next(walk(src, [".zip"], 0), None):
            raise InputError(f"{src} holds no unpacked dataset.", f"If {archive} is one, give that as SRC.")
    raise InputError(
        f"{src} is in no known layout: {KNOWN_LAYOUTS}. For any other, write this in a file {src / YAML_NAME}, "
        f"with your own names:\n{YAML_EXAMPLE}"
    )


def _detect(src: Path, name: str | None) -> tuple[Layout, Path]:
    """Return the layout, and the file or folder that its reader takes."""
    if not src.exists():
        raise InputError(f"{src} does not exist.")
    layouts = [layout for layout in LAYOUTS if name in (None, layout.name)]
    if not src.is_dir():
        return _detect_file(src, layouts), src
    roots = [src]
    # An archive often unpacks into one more folder.
    while len(roots) <= _MAX_NESTING and len(inside := _contents(roots[-1])) == 1 and inside[0].is_dir():
        roots += inside
    candidates = [(layout, root) for root in roots for layout in layouts if not layout.opens_files]
    candidates += [(layout, root) for root in reversed(roots) for layout in layouts if layout.opens_files]
    for layout, root in candidates:
        if layout.reader.recognises(root):
            return layout, root
    if not name:
        _refuse_unknown(src, roots[-1])
    return layouts[0], src


def _read_tools(first: Layout, src: Path, options: ReaderOptions) -> Source:
    from keras_msf.data.readers.helpers.drawings import Listing, read_drawings

    listing, mixes = Listing(), src.is_dir() and not options.layout
    for layout in LAYOUTS:
        if layout == first or (mixes and layout.is_tool and layout.reader.recognises(src)):
            layout.reader.add_drawings(src, listing)
    if not (listing.drawings or listing.problems):
        raise InputError(f"{src} holds no frames in the form of {first.title}.")
    source = read_drawings(first.name, src, listing, options)
    # Pre-labels stay in the folder, and must not hide their corrections.
    if mixes and (src / prelabel_marks.FOLDER).is_dir():
        for layout in (layout for layout in LAYOUTS if layout.name in ("coco", "yolo")):
            if layout.reader.recognises(src):
                fault = f"{src} holds {layout.title} labels, as well as pre-labels for {first.title}."
                raise InputError(fault, f'Choose with `layout="{layout.name}"` or `layout="{first.name}"`.')
    return source


def read_source(src: Path, options: ReaderOptions) -> Source:
    """List the frames of a dataset in any known layout."""
    from keras_msf.data.readers.helpers import sample_folder

    if options.layout is not None:
        check_choice("layout", options.layout, LAYOUT_NAMES)
    layout, root = _detect(src, options.layout)
    if options.classes not in (None, *layout.class_sets):
        raise InputError(f"`classes=` is {KNOWN_CLASS_SETS}. {src} has no such set.")
    if options.depth_kind is not None:
        kinds = ("raw", "filled", "none") if layout.has_depth_kinds else ("none",)
        check_choice("depth kind", options.depth_kind, kinds)
    source = _read_tools(layout, root, options) if layout.is_tool else layout.reader.read(root, options)
    if source.shapes and not layout.is_tool:
        source = replace(source, prelabel_marks=sample_folder.find_marks(root))
    note = sample_folder.read_note(sample_folder.root_of(root)) or {}
    return replace(source, depth_unit=source.depth_unit or note.get("depth_unit"))
