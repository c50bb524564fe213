"""Any other folder, described by a short YAML file."""

import difflib
import fnmatch
import re
from pathlib import Path
from typing import Any

from keras_msf.core import InputError, errors_at
from keras_msf.core.depth import metres_per_unit
from keras_msf.data.readers import YAML_EXAMPLE, YAML_NAME
from keras_msf.data.readers.helpers.pairing import Files, pair
from keras_msf.data.readers.helpers.split_lists import divide, read_splits
from keras_msf.data.readers.helpers.text_files import Line, read_lines
from keras_msf.data.readers.helpers.yaml_files import read_mapping
from keras_msf.data.readers.helpers.yaml_labels import read_labels
from keras_msf.data.sample import SPLITS, ReaderOptions, Sample, Source
from keras_msf.imaging import decoding
from keras_msf.imaging.folders import child, frame_name
from keras_msf.imaging.patterns import Pattern, find_files

_KEYS = ("rgb", "labels", "depth", "depth_unit", "classes", "ids", "colours", "void", *SPLITS)


def _parse(path: Path) -> dict[str, Any]:
    fields = read_mapping(path, YAML_EXAMPLE)
    if "colors" in fields and "colours" not in fields:
        fields["colours"] = fields.pop("colors")
    for key in fields:
        if key not in _KEYS:
            meant = difflib.get_close_matches(str(key).lower(), _KEYS, 1)
            advice = f"Did you mean {meant[0]}?" if meant else f"The keys are {', '.join(_KEYS)}."
            raise InputError(f"there is no key {str(key)[:40]!r}. {advice}")
    return fields


def _text(fields: dict[str, Any], key: str) -> str:
    if not (isinstance(value := fields.get(key), str) and value):
        raise InputError(f"`{key}:` needs one value, as in:\n{YAML_EXAMPLE}\ndepth: depth\ndepth_unit: mm")
    return value


def _split_lines(path: Path, split: str, value: Any, samples: dict[str, Sample]) -> list[Line]:
    """A split is given by list files, frame names, or patterns of frame names."""
    items = value if isinstance(value, list) else [value]
    if not items or not all(isinstance(item, str) and item for item in items):
        raise InputError(f"`{split}:` takes a list file, or frame names in which * is any text.")
    lines, place = [], f"`{split}:`"
    for item in map(frame_name, items):
        if item.lower().endswith(".txt"):
            lines += read_lines(path.parent / item)
        elif "*" in item:
            fits = re.compile(fnmatch.translate(re.sub(r"([\[?])", r"[\1]", item))).match
            lines += [Line(place, name) for name in list(filter(fits, samples)) or [item]]
        else:
            lines.append(Line(place, item))
    return lines


def _read(path: Path, options: ReaderOptions) -> Source:
    fields = _parse(path)
    labels = read_labels(fields, path)
    patterns = {key: Pattern(path.parent, _text(fields, key)) for key in ("rgb", "labels")}
    wants_depth = "depth" in fields and options.depth_kind != "none"
    if "depth" in fields:
        depth = Pattern(path.parent, _text(fields, "depth"))
        # Unwanted depth may be absent. Where it is there, its pattern keeps those files from counting as colour.
        if wants_depth or (depth.folder.is_dir() and depth.matches()):
            patterns["depth"] = depth
    found = find_files(patterns)
    samples = pair(
        Files(patterns["rgb"], found["rgb"], decoding.read_photo),
        Files(patterns["labels"], found["labels"], labels.table.read),
        Files(patterns["depth"], found["depth"], decoding.read_depth) if wants_depth else None,
        partly_labelled=True,
    )
    if "depth_unit" in fields and "depth" not in fields:
        raise InputError("it has `depth_unit:` but no `depth:`. Say where the depth files are.")
    unit = metres_per_unit(_text(fields, "depth_unit")) if "depth_unit" in fields else None
    lists = {split: _split_lines(path, split, fields[split], samples) for split in SPLITS if split in fields}
    splits = divide(samples, lists) if lists else read_splits(path.parent, samples)
    return Source("yaml", labels.classes, splits, unit, labels.assumes_void, labels.if_absent)


def recognises(root: Path) -> bool:
    return child(root, YAML_NAME, "msf.yml") is not None


def read(src: Path, options: ReaderOptions) -> Source:
    path = child(src, YAML_NAME, "msf.yml") or src
    if path.is_dir():
        raise InputError(f"{src} has no {YAML_NAME}.", "Write one, or give the YAML file itself as SRC.")
    with errors_at(path):
        return _read(path, options)
