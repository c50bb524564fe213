"""Splitting val off train, for a dataset that has no val split of its own.

Val should be about a tenth, have no neighbours in train, and stay the same as the dataset grows. In order:

1. A frame that earlier records hold keeps its split. Val takes no new frames until it is far too small.
2. Neighbours form groups, which stay together. A hash of its first frame's name puts one group in ten into val.
3. A group of over 64 frames is a recording. Val takes parts of it, and their neighbours go into the split `gap`.
4. If val is still too small, it takes more groups, and then 1 to 4 repeat with a stricter meaning of neighbour.
5. A class that only held-out frames have gets one of them moved to train.

Sets of frames are boolean masks, and groups are arrays of indices.
"""

import hashlib
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from keras_msf.core import VOID, Array, InputError, logger, threads
from keras_msf.data.prepare.neighbours import Neighbours, Similarity, appearances_of, original_name
from keras_msf.data.sample import GAP, Sample, Splits
from keras_msf.imaging import fingerprints
from keras_msf.imaging.folders import natural_order

_SPLITS = ("train", "val", GAP)
_FOLDS, _MAX_BLOCK_FRAMES = 10, 8
_MIN_FRACTION, _MAX_FRACTION = 0.05, 0.25
_MIN_FRACTION_TO_KEEP = 0.025
_MAX_GROUP_FRAMES, _RECORDING_PERIOD = 64, 200
_MAX_RETRIES = 3


class _Priority(NamedTuple):
    """Sorts frames in the order in which val takes them. The frames of one block differ in `number` alone."""

    fold: int
    tie_break: bytes
    number: int


def _priority(name: str) -> _Priority:
    """Cut a numbered series into blocks of consecutive frames, and deal each ten blocks to the ten folds.

    Blocks grow from 1 frame to 8 with the frame number, so that fold 0 is about a tenth of a small dataset too.
    """
    match = re.fullmatch(r"(.*?)(\d{1,30})(\D*)", original_name(name), re.DOTALL)
    series, number = (f"{match[1]}#{match[3]}", int(match[2])) if match else (original_name(name), 0)
    block_frames = min(_MAX_BLOCK_FRAMES, 2 ** max(0, (number // _FOLDS).bit_length() - 1))
    cycle, block = divmod(number // block_frames, _FOLDS)
    digest = hashlib.sha256(ascii((series, block_frames, cycle)).encode()).digest()
    return _Priority((block + int.from_bytes(digest)) % _FOLDS, digest, number)


class _Selection:
    """Applies rules 1 to 4 at one level of similarity, adding to `val`. `earlier` has each split's earlier frames."""

    def __init__(self, val: Array, neighbours: Neighbours, level: Similarity, earlier: Mapping[str, Array]) -> None:
        self._val, self._neighbours, self._level, self._earlier = val, neighbours, level, earlier
        self._near_train = neighbours.around(earlier["train"], level)
        self._available = ~(self._near_train | earlier["val"] | earlier[GAP])

    @property
    def is_enough(self) -> bool:
        return bool(self._val.sum() >= _MIN_FRACTION * len(self._val))

    def keep_earlier_val(self) -> None:
        """Records from 0.4.0 have no gap. Their val stays whole if a gap costs at most a third of the frames."""
        was_val = self._earlier["val"]
        gap_cost = (self._neighbours.around(was_val, self._level) & self._earlier["train"]).sum()
        can_add_gap = self._level == Similarity.NEAR and gap_cost <= len(was_val) / 3
        self._val |= was_val if can_add_gap else was_val & ~self._near_train

    def add_by_name(self, groups: list[Array], priorities: list[_Priority]) -> None:
        for group in groups:
            if len(group) > _MAX_GROUP_FRAMES:
                position = np.arange(len(group))
                ends_period = position % _RECORDING_PERIOD >= 0.9 * _RECORDING_PERIOD
                self._add_part(group[(position < _MAX_BLOCK_FRAMES) | ends_period], group)
            elif self._val[group].any():
                # New neighbours of val frames join them.
                if not self._earlier["train"][group].any():
                    self._val[group] |= self._available[group]
            elif priorities[group[0]].fold == 0:
                self._add_group(group, _MAX_FRACTION)

    def top_up(self, groups: list[Array], priorities: list[_Priority]) -> None:
        # Whole blocks, so that a larger dataset does not later take the rest of one from train.
        for _, block in itertools.groupby(groups, lambda group: priorities[group[0]]._replace(number=0)):
            if self.is_enough:
                return
            for group in block:
                if not self._val[group].any():
                    self._add_group(group, _MAX_FRACTION)
        for group in groups:
            if not self._val.any():
                self._add_group(group, max_fraction=0.5)
        if not self.is_enough:
            largest, missing = max(groups, key=len), math.ceil(len(self._val) / _FOLDS) - self._val.sum()
            # If the recording has grown, its end is farthest from what was trained on.
            self._add_part(largest[:missing] if self._available[largest[0]] else largest[-missing:], largest)

    def _add_group(self, group: Array, max_fraction: float) -> None:
        if self._available[group].all() and self._val.sum() + len(group) <= max_fraction * len(self._val):
            self._val[group] = True

    def _add_part(self, part: Array, recording: Array) -> None:
        """Add part of a recording, with its copies, unless it or the gap around it is over a third of the recording."""
        if self._level == Similarity.NEAR:
            added = np.isin(np.arange(len(self._val)), part) & self._available
            added = self._neighbours.around(added, Similarity.AUGMENTED) & self._available
            gap = self._neighbours.around(added, Similarity.NEAR) & ~added
            if max(gap.sum(), added.sum()) <= len(recording) / 3:
                self._val |= added


def _assign(
    names: Sequence[str], neighbours: Neighbours, earlier: Mapping[str, Array], keep_val: bool
) -> tuple[Array, Similarity]:
    """Return each frame's split, and the level of similarity at which val has no neighbours in train."""
    priorities, val = list(map(_priority, names)), np.zeros(len(names), bool)
    has_new_frames = not (earlier["train"] | earlier["val"] | earlier[GAP]).all()
    is_fixed = keep_val and (earlier["val"] & ~earlier["train"]).mean() >= _MIN_FRACTION_TO_KEEP
    for level in reversed(Similarity):
        groups = sorted(neighbours.groups(level), key=lambda group: priorities[group[0]])
        selection = _Selection(val, neighbours, level, earlier)
        selection.keep_earlier_val()
        if not is_fixed:
            selection.add_by_name(groups, priorities)
            selection.top_up(groups, priorities)
        if level == Similarity.NEAR:
            gap = neighbours.around(val, level)
        is_kept = val.any() and val[earlier["val"]].all()
        if is_kept if is_fixed else selection.is_enough or (is_kept and not has_new_frames):
            break
    if is_fixed:
        gap |= neighbours.around(val, min(level, Similarity.AUGMENTED))
    if val.all() or not val.any():
        return np.array(["val"] + ["train"] * (len(names) - 1)), level
    # A gap must leave something to train on.
    return np.select([val, gap & ~(val | gap).all()], ["val", GAP], "train"), level


def _classes_in(sample: Sample) -> set[int]:
    # A bad mask is reported when it is written.
    with suppress(InputError):
        if sample.labels:
            return set(np.flatnonzero(np.bincount(sample.labels.read().ravel())).tolist()) - {VOID}
    return set()


def _needed_in_train(samples: Sequence[Sample], splits: Array, was_val: Array) -> list[int]:
    """Return the index of one held-out frame for each class that train lacks, sparing the earlier val."""
    held_out, train = np.flatnonzero(splits != "train").tolist(), np.flatnonzero(splits == "train").tolist()
    held_out.sort(key=lambda index: not was_val[index])
    found = threads.map_on_cores(_classes_in, (samples[index] for index in held_out))
    frame_of = {class_id: index for index, classes in zip(held_out, found, strict=True) for class_id in classes}
    for classes in threads.map_on_cores(_classes_in, (samples[index] for index in train)):
        frame_of = {class_id: index for class_id, index in frame_of.items() if class_id not in classes}
        if not frame_of:
            break
    return list(frame_of.values())


def split_off_val(samples: Sequence[Sample], earlier_fingerprints: Mapping[str, Array], keep_val: bool) -> Splits:
    """Return train, val and the gap between them. `keep_val` says that the earlier val was made by these rules."""
    if len(samples) < 2:
        return {"train": list(samples)}
    order = sorted(range(len(samples)), key=lambda index: natural_order(samples[index].name))
    ordered = [samples[index] for index in order]
    names = [sample.name for sample in ordered]
    neighbours = Neighbours(names, appearances_of(ordered))
    known = dict.fromkeys(_SPLITS, fingerprints.stack([]))
    # Records without val were never trained on.
    if "val" in earlier_fingerprints:
        known |= earlier_fingerprints
    earlier = {split: fingerprints.among(neighbours.fingerprints, known[split]) for split in _SPLITS}
    splits, level = _assign(names, neighbours, earlier, keep_val)
    for _ in range(_MAX_RETRIES):
        if not (needed := _needed_in_train(ordered, splits, earlier["val"])):
            break
        earlier["train"][needed], earlier["val"][needed] = True, False
        splits, level = _assign(names, neighbours, earlier, keep_val)
    if level != Similarity.NEAR:
        logger.warning("Too few frames differ from the rest, so val may resemble train. Add other places or views.")
    split_of = dict(zip(order, splits.tolist(), strict=True))
    return {split: [s for i, s in enumerate(samples) if split_of[i] == split] for split in _SPLITS}
