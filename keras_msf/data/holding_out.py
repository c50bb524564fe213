"""Splitting val off train, so that a frame keeps its split as a dataset grows and no neighbour of it is trained on.

A frame's name proposes its split, and its neighbours follow the first among them. Earlier records overrule both.
"""

import hashlib
import re
from collections.abc import Mapping, Sequence

import numpy as np

from keras_msf import progress, threads
from keras_msf.data.neighbours import Appearance, Neighbours, original_name
from keras_msf.data.sample import GAP, Sample
from keras_msf.data.splitting import Splits
from keras_msf.frames import fingerprints
from keras_msf.frames.errors import InputError
from keras_msf.frames.folders import natural_order
from keras_msf.frames.frame import Array

_BLOCKS, _MAX_BLOCK_FRAMES = 10, 8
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
    """`val` marks the frames chosen so far."""

    def __init__(self, names: Sequence[str], neighbours: Neighbours, earlier: Mapping[str, Array]) -> None:
        self._neighbours, self._count, self._ranks = neighbours, len(names), list(map(_rank, names))
        was = {split: fingerprints.among(neighbours.fingerprints, known) for split, known in earlier.items()}
        nothing = np.zeros(self._count, bool)
        self._was_train, self._was_val = was.get("train", nothing), was.get("val", nothing)
        self._near_train = neighbours.around(self._was_train)
        self._is_new = ~(self._near_train | self._was_val | was.get(GAP, nothing))
        self.val = self._was_val & ~self._near_train

    def _ranked(self, groups: list[Array]) -> list[Array]:
        return sorted(groups, key=lambda group: self._ranks[group[0]])

    def _take_whole(self, group: Array, max_frames: float) -> None:
        if self._is_new[group].all() and np.count_nonzero(self.val) + len(group) <= max_frames:
            self.val[group] = True

    def _cut(self, group: Array) -> None:
        """Take blocks of a recording, unless the gaps around them would cost over a third of it."""
        places, taken = np.arange(len(group)), np.zeros(self._count, bool)
        in_block = (places < min(_MAX_BLOCK_FRAMES, len(group) / _BLOCKS)) | (places % _PERIOD >= 0.9 * _PERIOD)
        taken[group[in_block]] = True
        taken = self._neighbours.around(taken & self._is_new, copies_only=True) & self._is_new
        if np.count_nonzero(self._neighbours.around(taken) & ~taken) <= len(group) / 3 > np.count_nonzero(taken):
            self.val |= taken

    def take_apart_from_train(self) -> None:
        groups = self._ranked(self._neighbours.groups())
        for group in groups:
            if len(group) > _MAX_GROUP_FRAMES:
                self._cut(group)
            elif self.val[group].any() and not self._was_train[group].any():
                self.val[group[self._is_new[group]]] = True
            elif self._ranks[group[0]][0] == 0:
                self._take_whole(group, self._count / 4)
        if np.count_nonzero(self.val) < max(1, self._count // (2 * _BLOCKS)):
            for group in (group for group in groups if not self.val[group].any()):
                self._take_whole(group, self._count / _BLOCKS)
        for group in groups:
            if not self.val.any():
                self._take_whole(group, self._count / 2)
        if not self.val.any():
            self._cut(max(groups, key=len))

    def take_any(self) -> None:
        """For frames that are all alike. Only copies stay together, and if all are copies, not even they."""
        self.val = self._was_val & ~self._neighbours.around(self._was_train, copies_only=True)
        for group in sorted(self._neighbours.groups(copies_only=True), key=lambda group: self._was_train[group].any()):
            if np.count_nonzero(self.val) < self._count / (2 * _BLOCKS):
                self.val[group] = True
        if self.val.all():
            self.val[1:] = False


def hold_out(samples: Sequence[Sample], earlier: Mapping[str, Array]) -> Splits:
    """Return train, val and the gap between them. `earlier` has the fingerprints of earlier records' splits."""
    if len(samples) < 2:
        return {"train": list(samples)}
    order = sorted(range(len(samples)), key=lambda index: natural_order(samples[index].name))
    names = [samples[index].name for index in order]
    neighbours = Neighbours(names, appearances_of([samples[index] for index in order]))
    choice = _Choice(names, neighbours, earlier)
    choice.take_apart_from_train()
    near_val = neighbours.around(choice.val)
    if not choice.val.any() or near_val.all():
        choice.take_any()
        near_val = choice.val
        progress.say("All frames look alike, so val resembles train. Add frames of other places or views.")
    split_of = dict(zip(order, np.where(choice.val, "val", np.where(near_val, GAP, "train")).tolist(), strict=True))
    return {split: [s for i, s in enumerate(samples) if split_of[i] == split] for split in ("train", "val", GAP)}


def with_copies_in_train(splits: Splits) -> Splits:
    """Move Roboflow's copies of training photos out of val and test."""
    trained = {original_name(sample.name) for sample in splits["train"] if original_name(sample.name) != sample.name}
    copies = {split: [s for s in splits[split] if original_name(s.name) in trained] for split in ("val", "test")}
    moved = [*copies["val"], *copies["test"]]
    progress.say_some("frames of val or test are copies of training photos, and go into train", [s.name for s in moved])
    held_out = {split: [s for s in splits[split] if original_name(s.name) not in trained] for split in copies}
    return {"train": [*splits["train"], *moved], **held_out}
