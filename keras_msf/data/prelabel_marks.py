"""Recognising pre-labels that nobody has changed, in whatever format a labelling tool exports them.

A mark is a hash of a frame's pre-labels. It is written into the annotations, where the tools keep it, and into a ledger
beside them. Labels that still hash to a known mark are model-labelled.
"""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from keras_msf.core import Array, storage

FOLDER = "prelabels"
_LEDGER = f"{FOLDER}/ledger.json"
_PREFIX = "msf-prelabel:"


def is_background(name: str) -> bool:
    return name.strip("_").lower() == "background"


def mark_of(labels: Array, names: Iterable[str]) -> str:
    """Hash each class's pixels by name. Background and void count alike, because exports turn one into the other."""
    digest, counts = hashlib.sha256(), np.bincount(labels.ravel(), minlength=256)
    for name, class_id in sorted((name.strip(), class_id) for class_id, name in enumerate(names)):
        if counts[class_id] and not is_background(name):
            digest.update(ascii(name).encode() + np.packbits(labels == class_id).tobytes())
    return _PREFIX + digest.hexdigest()[:16]


def marks_in(content: bytes) -> set[str]:
    return {mark.decode() for mark in re.findall(_PREFIX.encode() + rb"[0-9a-f]{16}", content)}


def read_ledger(folder: Path) -> dict[str, Any]:
    """Return the `classes` and `marks` of all pre-labels in a folder, and the hash of each of its LabelMe `files`."""
    stored = storage.read_json(folder / _LEDGER, 1) if (folder / _LEDGER).is_file() else {}
    return {"format_version": 1, "classes": [], "marks": [], "files": {}} | stored


def write_ledger(folder: Path, ledger: dict[str, Any]) -> None:
    storage.write_json(folder / _LEDGER, ledger)
