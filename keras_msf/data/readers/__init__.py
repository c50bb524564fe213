"""One reader for each layout, and the choice among them."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from keras_msf.core.errors import InputError, check_choice
from keras_msf.data.readers import camvid, cityscapes, coco, described, kitti, labelme, nyuv2, plain, sunrgbd, voc
from keras_msf.data.readers.relabelling import settle_unlabelled
from keras_msf.data.records.manifest import LOCK_NAME
from keras_msf.data.sample import ReaderOptions, Source
from keras_msf.imaging.folders import entries

DEPTH_KINDS = ("raw", "filled", "none")
_MAX_WRAPPERS = 3
_BESIDE = re.compile(r".*\.(zip|tar|gz|tgz|xz|7z|rar)|(readme|licen[cs]e).*|thumbs\.db|desktop\.ini", re.IGNORECASE)


class _Layout(NamedTuple):
    recognises: Callable[[Path], bool]
    read: Callable[[Path, ReaderOptions], Source]
    class_sets: tuple[int, ...] = ()
    has_depth_kinds: bool = False


_DESCRIBED = _Layout(described.recognises, described.read)
_NYUV2_MAT = _Layout(nyuv2.recognises_mat, nyuv2.read_mat, (40, 13), has_depth_kinds=True)
_COCO = _Layout(coco.recognises, coco.read)
_BY_SUFFIX = {".yaml": _DESCRIBED, ".yml": _DESCRIBED, ".mat": _NYUV2_MAT, ".json": _COCO}
_BY_FOLDER_NAMES = (
    _DESCRIBED,
    _Layout(plain.recognises, plain.read),
    _Layout(nyuv2.recognises_folders, nyuv2.read_folders, (40, 13), has_depth_kinds=True),
    _NYUV2_MAT,
    _Layout(sunrgbd.recognises, sunrgbd.read, has_depth_kinds=True),
    _Layout(cityscapes.recognises, cityscapes.read),
    _Layout(kitti.recognises, kitti.read),
    _Layout(camvid.recognises_segnet, camvid.read_segnet),
    _Layout(camvid.recognises_original, camvid.read_original, (11, 32)),
    _Layout(voc.recognises, voc.read),
)
_BY_CONTENT = (_Layout(labelme.recognises, labelme.read), _COCO)


def _contents(folder: Path) -> list[Path]:
    """Leave out what lies beside an unpacked dataset: its archive, its notes, and records made from it."""
    beside = {path for path in entries(folder) if path.is_file() and _BESIDE.fullmatch(path.name)}
    return [path for path in entries(folder) if path not in beside and not (path / LOCK_NAME).exists()]


def _recognise(src: Path) -> tuple[_Layout, Path]:
    if not src.exists():
        raise InputError(f"{src} does not exist.")
    if not src.is_dir():
        if src.suffix.lower() not in _BY_SUFFIX:
            raise InputError(f"{src} is not a folder, a YAML file, COCO's JSON or NYUv2's .mat. Unpack any archive.")
        return _BY_SUFFIX[src.suffix.lower()], src
    roots = [src]
    # An archive often unpacks into one more folder.
    while len(roots) <= _MAX_WRAPPERS and len(inside := _contents(roots[-1])) == 1 and inside[0].is_dir():
        roots += inside
    for layouts, places in ((_BY_FOLDER_NAMES, roots), (_BY_CONTENT, roots[::-1])):
        for root in places:
            for layout in layouts:
                if layout.recognises(root):
                    return layout, root
    raise InputError(
        f"{src} is in no known layout: rgb/ with labels/ and classes.txt; a VOC, CVAT, LabelMe or COCO export; "
        "NYUv2, SUN RGB-D, Cityscapes, KITTI or CamVid. For any other, write this in a file "
        f"{src / described.FILE_NAME}, with your own names:\n{described.EXAMPLE}"
    )


def read_source(src: Path, choices: ReaderOptions) -> Source:
    layout, root = _recognise(src)
    if choices.classes not in (None, *layout.class_sets):
        raise InputError(
            f"--classes is 40 or 13 for NYUv2, and 11 or 32 for the original CamVid. {src} has no such set."
        )
    if choices.depth is not None:
        check_choice("depth kind", choices.depth, DEPTH_KINDS if layout.has_depth_kinds else ["none"])
    source = settle_unlabelled(layout.read(root, choices), choices.unlabelled)
    if not any(source.splits.values()):
        raise InputError(f"{src} holds no labelled frames.")
    if choices.depth != "none":
        return source
    splits = {split: [replace(sample, depth=None) for sample in samples] for split, samples in source.splits.items()}
    return replace(source, splits=splits)
