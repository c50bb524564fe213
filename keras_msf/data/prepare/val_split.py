"""Splitting val off train, so that a frame keeps its split as a dataset grows and no neighbour of it is trained on.

A frame's name proposes its split, and its neighbours follow the first among them. Earlier records overrule both.
"""

import hashlib
import itertools
import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from keras_msf.core import progress, threads
from keras_msf.core.classes import VOID
from keras_msf.core.errors import InputError
from keras_msf.core.frame import Array
from keras_msf.core.logs import logger
from keras_msf.data.prepare.neighbours import Appearance, Likeness, Neighbours, original_name
from keras_msf.data.readers.splitting import Splits
from keras_msf.data.sample import GAP, Sample
from keras_msf.imaging import fingerprints
from keras_msf.imaging.folders import natural_order

_SPLITS = ("train", "val", GAP)
_BLOCKS, _MAX_BLOCK_FRAMES = 10, 8
_MIN_FRACTION, _MAX_FRACTION = 0.05, 0.25
_MAX_ATTEMPTS = 3
# A longer chain of neighbours is a recording. Val takes its first block, and the last tenth of each period.
_MAX_GROUP_FRAMES, _PERIOD = 64, 200


def _rank(name: str) -> tuple[int, bytes, int]:
    """Order frames for val. One block of consecutive numbers in ten has the rank 0.

    Blocks grow from 1 frame to 8 with the number, so that small datasets also get about a tenth.
    """
    match = re.fullmatch(r"(.*?)(\d{1,30})(\D*)", original_name(name), re.DOTALL)
    series, number = (f"{match[1]}#{match[3]}", int(match[2])) if match else (original_name(name), 0)
    block_frames = min(_MAX_BLOCK_FRAMES, 2 ** max(0, (number // _BLOCKS).bit_length() - 1))
    stretch, block = divmod(number // block_frames, _BLOCKS)
    digest = hashlib.sha256(ascii((series, block_frames, stretch)).encode()).digest()
    return (block + int.from_bytes(digest)) % _BLOCKS, digest, number


def appearances_of(samples: Sequence[Sample]) -> list[Appearance]:
    def look(sample: Sample) -> Appearance:
        try:
            return Appearance.of(sample.rgb.read().rgb)
        except InputError:
            # It fails again when it is written, and is then named with every other fault.
            return Appearance.of(np.zeros((1, 1, 3), np.uint8))

    return list(progress.track(threads.map_on_cores(look, samples), "Comparing frames", len(samples)))


class _Choice:
    """`val` marks the frames chosen so far. `earlier` marks those of each split that must keep it."""

    def __init__(self, names: Sequence[str], neighbours: Neighbours, earlier: Mapping[str, Array]) -> None:
        self._neighbours, self._earlier, self._ranks = neighbours, earlier, list(map(_rank, names))
        self._count = len(names)
        self.val = np.zeros(self._count, bool)
        self.gap = self.val.copy()

    @property
    def is_enough(self) -> bool:
        return int(self.val.sum()) >= _MIN_FRACTION * self._count

    def _take_whole(self, group: Array, max_fraction: float) -> None:
        if self._is_new[group].all() and np.count_nonzero(self.val) + len(group) <= max_fraction * self._count:
            self.val[group] = True

    def _take_with_gap(self, frames: Array, group: Array) -> None:
        """Take part of a recording, unless that or the gaps around it would be over a third of it."""
        taken = np.isin(np.arange(self._count), frames) & self._is_new
        taken = self._neighbours.around(taken, Likeness.SAME_ORIGINAL) & self._is_new
        gap = self._neighbours.around(taken, Likeness.NEAR) & ~taken
        if max(np.count_nonzero(gap), np.count_nonzero(taken)) <= len(group) / 3:
            self.val |= taken

    def _take_by_name(self, groups: list[Array], likeness: Likeness) -> None:
        for group in groups:
            if len(group) > _MAX_GROUP_FRAMES:
                places = np.arange(len(group))
                if likeness == Likeness.NEAR:
                    self._take_with_gap(
                        group[(places < _MAX_BLOCK_FRAMES) | (places % _PERIOD >= 0.9 * _PERIOD)], group
                    )
            elif self.val[group].any():
                self.val[group] |= self._is_new[group] & ~self._earlier["train"][group].any()
            elif self._ranks[group[0]][0] == 0:
                self._take_whole(group, _MAX_FRACTION)

    def _take_more(self, groups: list[Array], likeness: Likeness) -> None:
        """Take whole blocks, so that a larger dataset does not take the rest of one from train."""
        for _, block in itertools.groupby(groups, lambda group: self._ranks[group[0]][:2]):
            for group in () if self.is_enough else block:
                if not self.val[group].any():
                    self._take_whole(group, _MAX_FRACTION)
        for group in groups:
            if not self.val.any():
                self._take_whole(group, 0.5)
        if likeness == Likeness.NEAR and not self.is_enough:
            group, lacking = max(groups, key=len), math.ceil(self._count / _BLOCKS) - np.count_nonzero(self.val)
            # The end of a recording that has grown is farthest from what was trained on.
            self._take_with_gap(group[:lacking] if self._is_new[group[0]] else group[-lacking:], group)

    def take(self, likeness: Likeness) -> None:
        """Add frames that have no such likeness in train."""
        was_train, was_val = self._earlier["train"], self._earlier["val"]
        like_train = self._neighbours.around(was_train, likeness)
        self._is_new = ~(like_train | was_val | self._earlier[GAP])
        # Records of 0.4.0 have no gap. They get one where that is affordable.
        cost = np.count_nonzero(self._neighbours.around(was_val, likeness) & was_train)
        self.val |= was_val if likeness == Likeness.NEAR and cost <= self._count / 3 else was_val & ~like_train
        groups = sorted(self._neighbours.groups(likeness), key=lambda group: self._ranks[group[0]])
        self._take_by_name(groups, likeness)
        self._take_more(groups, likeness)
        if likeness == Likeness.NEAR:
            self.gap = self._neighbours.around(self.val, likeness)


def _choose(names: Sequence[str], neighbours: Neighbours, earlier: Mapping[str, Array]) -> tuple[Array, Likeness]:
    """Return each frame's split, and the likeness that could be kept out of val."""
    choice = _Choice(names, neighbours, earlier)
    is_unchanged = (earlier["train"] | earlier["val"] | earlier[GAP]).all()
    for likeness in reversed(Likeness):
        choice.take(likeness)
        if choice.is_enough or (is_unchanged and choice.val.any() and choice.val[earlier["val"]].all()):
            break
    val, gap = choice.val, choice.gap
    if val.all() or not val.any():
        val, gap = np.arange(len(names)) == 0, np.zeros(len(names), bool)
    return np.where(val, "val", np.where(gap & (~gap & ~val).any(), GAP, "train")), likeness


def _classes_in(sample: Sample) -> set[int]:
    try:
        return set(np.flatnonzero(np.bincount(sample.labels.read().ravel())).tolist()) - {VOID}
    except InputError:
        return set()


def _with_classes_absent_from_train(samples: Sequence[Sample], splits: Array) -> list[int]:
    """Return a held-out frame for each class that would otherwise never be learnt."""
    held_out = np.flatnonzero(splits != "train").tolist()
    found = threads.map_on_cores(_classes_in, (samples[index] for index in held_out))
    example = {class_id: index for index, classes in zip(held_out, found, strict=True) for class_id in classes}
    for classes in threads.map_on_cores(
        _classes_in, (samples[index] for index in np.flatnonzero(splits == "train").tolist())
    ):
        if not (example := {class_id: index for class_id, index in example.items() if class_id not in classes}):
            break
    return list(example.values())


def hold_out(samples: Sequence[Sample], earlier: Mapping[str, Array]) -> Splits:
    """Return train, val and the gap between them. `earlier` has the fingerprints of earlier records' splits."""
    if len(samples) < 2:
        return {"train": list(samples)}
    order = sorted(range(len(samples)), key=lambda index: natural_order(samples[index].name))
    ordered = [samples[index] for index in order]
    names = [sample.name for sample in ordered]
    neighbours, nothing = Neighbours(names, appearances_of(ordered)), fingerprints.stack([])
    was = {split: fingerprints.among(neighbours.fingerprints, earlier.get(split, nothing)) for split in _SPLITS}
    splits, likeness = _choose(names, neighbours, was)
    for _ in range(_MAX_ATTEMPTS):
        if not (needed := _with_classes_absent_from_train(ordered, splits)):
            break
        was["train"][needed], was["val"][needed] = True, False
        splits, likeness = _choose(names, neighbours, was)
    if likeness != Likeness.NEAR:
        logger.info("Too few frames differ from the rest, so val may resemble train. Add other places or views.")
    split_of = dict(zip(order, splits.tolist(), strict=True))
    return {split: [s for i, s in enumerate(samples) if split_of[i] == split] for split in _SPLITS}
