"""Choosing a few sharp frames that represent a recording, in one pass and in bounded memory.

Each view is weighted by how much the picture changed to reach it, so time spent standing still counts for nothing.
The choice is greedy k-medoids: each frame is the one that most reduces the weighted squared distance from all views to
their nearest chosen frame. The same choice halves the candidates whenever there are too many.
"""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from keras_msf.core import Array
from keras_msf.labelling.appearance import LAYOUT_LENGTH, Appearance

Item = TypeVar("Item")
_MIN_CANDIDATES, _CANDIDATES_PER_FRAME = 200, 4
_NEAREST_COMPARED = 3
# A frame is blurred if it is below both this sharpness and this fraction of the recording's sharper frames'.
_SHARP, _SHARP_FRACTION, _SHARP_PERCENTILE = 0.35, 0.5, 90
_MIN_SHARPNESS_GAIN = 1.1


@dataclass
class Candidate(Generic[Item]):
    appearance: Appearance
    item: Item
    weight: float
    """How much of the recording it stands for."""


def _layouts(appearances: Sequence[Appearance]) -> Array:
    return np.array([appearance.layout for appearance in appearances], np.float32).reshape(-1, LAYOUT_LENGTH)


def _squared_distances(first: Array, second: Array) -> Array:
    # Centring keeps float32's precision.
    first, second = first - 128, second - 128
    return np.maximum((first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * first @ second.T, 0)


def _medoids(distances: Array, weights: Array, covered: Array, count: int) -> list[int]:
    """`covered` is each view's distance to the nearest earlier frame. Gains only fall, so few need updating."""
    covered, chosen = np.minimum(covered, distances.max()), list[int]()
    queue = [(-np.inf, index) for index in range(len(weights))]
    while queue and len(chosen) < count:
        _, index = heapq.heappop(queue)
        entry = (-float(weights @ np.maximum(covered - distances[index], 0)), index)
        if queue and entry > queue[0]:
            heapq.heappush(queue, entry)
        else:
            chosen.append(index)
            covered = np.minimum(covered, distances[index])
    return chosen


class Chooser(Generic[Item]):
    """Is shown a recording's frames in order, and chooses up to `count` that are unlike the `earlier` ones."""

    def __init__(self, count: int, earlier: Sequence[Appearance] = ()) -> None:
        self._count, self._capacity = count, max(_MIN_CANDIDATES, _CANDIDATES_PER_FRAME * count)
        self._earlier, self._earlier_layouts = earlier, _layouts(earlier)
        self._candidates: list[Candidate[Item]] = []
        self._layouts = np.zeros((self._capacity, LAYOUT_LENGTH), np.float32)
        self._last_view: Appearance | None = None
        self._merge_distance = self._min_sharpness = 0.0

    def add(self, appearance: Appearance, keep: Callable[[], Item]) -> None:
        """`keep` is called if the frame becomes a candidate. Its result is released when it stops being one."""
        if appearance.sharpness < self._min_sharpness:
            return
        weight = self._movement(appearance)
        if any(appearance.is_same_view(self._earlier[i]) for i, _ in self._nearest(appearance, self._earlier_layouts)):
            return
        for index, distance in self._nearest(appearance, self._layouts[: len(self._candidates)]):
            twin = self._candidates[index]
            if distance < self._merge_distance or appearance.is_same_view(twin.appearance):
                twin.weight += weight
                if appearance.sharpness > _MIN_SHARPNESS_GAIN * twin.appearance.sharpness:
                    twin.item, twin.appearance, self._layouts[index] = keep(), appearance, appearance.layout
                return
        self._layouts[len(self._candidates)] = appearance.layout
        self._candidates.append(Candidate(appearance, keep(), weight + 1))
        if len(self._candidates) == self._capacity:
            self._halve()

    def candidates(self) -> list[Candidate[Item]]:
        """Return the distinct, sharp views that there are to choose from."""
        seen = [*self._earlier, *(candidate.appearance for candidate in self._candidates)]
        sharpness = [appearance.sharpness for appearance in seen if appearance.sharpness]
        self._min_sharpness = min(_SHARP, _SHARP_FRACTION * float(np.percentile(sharpness or 0, _SHARP_PERCENTILE)))
        return [candidate for candidate in self._candidates if candidate.appearance.sharpness >= self._min_sharpness]

    def chosen(self) -> list[Item]:
        """Return the most useful first."""
        return [candidate.item for candidate in self._best(self._count)]

    def _movement(self, appearance: Appearance) -> float:
        last = self._last_view
        if last and appearance.is_same_view(last):
            return 0
        self._last_view = appearance
        return float(np.linalg.norm(appearance.layout - (last or appearance).layout))

    @staticmethod
    def _nearest(appearance: Appearance, layouts: Array) -> list[tuple[int, float]]:
        distances = np.square(layouts - appearance.layout).sum(1)
        return [(index, distances[index]) for index in distances.argsort()[:_NEAREST_COMPARED].tolist()]

    def _best(self, count: int) -> list[Candidate[Item]]:
        if not (candidates := self.candidates()):
            return []
        layouts = _layouts([candidate.appearance for candidate in candidates])
        covered = _squared_distances(layouts, self._earlier_layouts).min(1, initial=np.inf)
        weights = np.array([candidate.weight for candidate in candidates], np.float32)
        return [candidates[index] for index in _medoids(_squared_distances(layouts, layouts), weights, covered, count)]

    def _halve(self) -> None:
        before, self._candidates = self.candidates(), self._best(self._capacity // 2)
        kept = self._layouts[: len(self._candidates)] = _layouts([kept.appearance for kept in self._candidates])
        if len(before) > len(kept):
            distances = _squared_distances(_layouts([candidate.appearance for candidate in before]), kept)
            weights = np.bincount(distances.argmin(1), [candidate.weight for candidate in before], len(kept))
            for candidate, weight in zip(self._candidates, weights.tolist(), strict=True):
                candidate.weight = weight
            # A later frame that is as near to a candidate as most dropped ones were would soon be dropped too.
            self._merge_distance = float(np.median(np.sort(distances.min(1))[len(kept) :]))
