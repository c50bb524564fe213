"""SUN RGB-D (Song et al., 2015) with 37 classes: `SUNRGBD/`, and `SUNRGBDtoolbox/` for its labels and split."""

from pathlib import Path, PurePosixPath

import numpy as np

from keras_msf.core import Array, Classes, InputError, warn_about
from keras_msf.core.depth import INVALID_COUNT
from keras_msf.data.readers import nyuv2
from keras_msf.data.readers.helpers import matlab
from keras_msf.data.readers.helpers.label_table import LabelTable, counted_from
from keras_msf.data.readers.helpers.pairing import file_part
from keras_msf.data.sample import Part, ReaderOptions, Sample, Source, Splits
from keras_msf.imaging import decoding
from keras_msf.imaging.folders import child, folder_in, subfolders

CLASSES = Classes.of(nyuv2.CLASSES.names[:37])
_CAMERAS = ("kv1", "kv2", "realsense", "xtion")
_TOOLBOX = "SUNRGBDtoolbox"
_LABELS = "SUNRGBD2Dseg/seglabel"
_MAX_MILLIMETRES = 8000
_TABLE = LabelTable(counted_from(1, len(CLASSES), void=0), "Use the toolbox's 37-class SUNRGBD2Dseg.mat.")


def read_depth(path: Path) -> Array:
    """Return millimetres as the toolbox does: the bits rotated right by three, and no farther than 8 m."""
    stored = decoding.read_depth(path).astype(np.uint16)
    return np.minimum((stored >> 3) | (stored << 13), _MAX_MILLIMETRES) * (stored != INVALID_COUNT)


def _labels(path: Path, index: int) -> Part[Array]:
    origin = f"{path} frame {index + 1}"
    return Part(origin, lambda: _TABLE.map(matlab.image(path, _LABELS, index), origin))


def _scene(original_path: str) -> PurePosixPath:
    return PurePosixPath(original_path.rpartition("SUNRGBD/")[2].lstrip("/"))


def _toolbox_file(root: Path, relative: str) -> Path:
    name = relative.rpartition("/")[2]
    for place in (root, root.resolve().parent):
        if found := child(place, f"{_TOOLBOX}/{relative}", f"{_TOOLBOX}/{_TOOLBOX}/{relative}", name):
            return found
    raise InputError(
        f"SUN RGB-D's labels and split are in its toolbox, a separate download. Unpack it beside SUNRGBD/, "
        f"so that {root} has {_TOOLBOX}/{relative}."
    )


def recognises(root: Path) -> bool:
    # `realsense` alone could be in any dataset.
    named = folder_in(root, "SUNRGBD", _TOOLBOX, "kv1", "kv2")
    return bool(named) or any((folder / "depth_bfx").is_dir() for folder in subfolders(root))


def read(root: Path, options: ReaderOptions) -> Source:
    label_file, metadata_file, split_file = (
        _toolbox_file(root, name)
        for name in ("Metadata/SUNRGBD2Dseg.mat", "Metadata/SUNRGBDMeta.mat", "traintestSUNRGBD/allsplit.mat")
    )
    scenes = root if folder_in(root, *_CAMERAS) else folder_in(root, "SUNRGBD/SUNRGBD", "SUNRGBD") or root
    train = {_scene(str(path)) for path in np.ravel(matlab.variable(split_file, "alltrain"))}
    with matlab.expecting_official(metadata_file):
        metadata = np.ravel(matlab.variable(metadata_file, "SUNRGBDMeta"))[["rgbpath", "rgbname", "depthname"]]
    if (labelled := matlab.length(label_file, _LABELS)) != len(metadata):
        raise InputError(f"{label_file} has {labelled} frames, and {metadata_file} {len(metadata)}. Download both.")
    depth_folder = "depth_bfx" if options.depth_kind == "filled" else "depth"
    splits: Splits = {"train": [], "test": []}
    absent = []
    for index, (rgb_path, rgb_name, depth_name) in enumerate(metadata.tolist()):
        scene = _scene(str(rgb_path)).parent.parent
        if not (scenes / scene).is_dir():
            absent.append(scene)
            continue
        rgb = file_part(scenes / scene / "image" / str(rgb_name), decoding.read_photo)
        depth = file_part(scenes / scene / depth_folder / str(depth_name), read_depth)
        splits["train" if scene in train else "test"].append(Sample(str(scene), rgb, _labels(label_file, index), depth))
    warn_about(f"scenes are not in {scenes} and are left out, so scores will not compare with published ones", absent)
    return Source("sunrgbd", CLASSES, splits, depth_unit="mm")
