"""Which frames are copies of each other, and which show nearly the same view."""

import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

import cv2
import numpy as np

from keras_msf.core import Array, InputError, progress, threads
from keras_msf.data.sample import Sample
from keras_msf.imaging import fingerprints

# CamVid's frames score over 0.96 when 1/15 s apart, and 0.77 in the median at 1 s. One pair of NYUv2's reaches this.
_NEAR_CORRELATION = 0.9
# To allow for a pan, frames this close in order are also compared shifted, by up to an eighth of the thumbnail.
_PAN_FRAMES, _PAN_ROWS, _PAN_COLUMNS = 3, 3, 4
_CHUNK_ROWS = 256
_AUGMENTATIONS = "aug|[hv]?flip|mirror|rot|crop|zoom|scale|shear|blur|nois|bright|dark|copy"
_COPY_MARK = re.compile(rf"(?<=\d)([ _.-]+({_AUGMENTATIONS})[^/]*| \(\d+\))$|(?<![^/])aug(mented)?[_-]", re.IGNORECASE)


class Similarity(IntEnum):
    """Which frames count as neighbours. Each level includes those before it."""

    NONE = 0
    DUPLICATE = 1
    """The same picture, perhaps resized or compressed again."""
    AUGMENTED = 2
    """Named as an augmented copy of the same photo."""
    NEAR = 3
    """Nearly the same view, as in a video."""


def original_name(name: str) -> str:
    """Return the name without what marks a copy: Roboflow's hash, `_flip`, `-aug2` or ` (1)`."""
    if match := re.fullmatch(r"(?:.*/)?(.+\.rf)\.[0-9a-zA-Z]{16,}", name):
        return match[1]
    return _COPY_MARK.sub("", name)


class Appearance(NamedTuple):
    fingerprint: Array
    detail: Array
    """A high-pass filtered thumbnail of unit norm. All views of a road or a room have the same broad shading."""

    @classmethod
    def of(cls, rgb: Array) -> "Appearance":
        fingerprint, thumbnail = fingerprints.with_thumbnail(rgb)
        grey = thumbnail.mean(-1)
        detail = grey - cv2.GaussianBlur(grey, (0, 0), 3)
        return cls(fingerprint, detail / max(float(np.linalg.norm(detail)), 1.0))


def appearances_of(samples: Sequence[Sample]) -> list[Appearance]:
    def appearance(sample: Sample) -> Appearance:
        try:
            return Appearance.of(sample.rgb.read().rgb)
        except InputError:
            # It fails again when it is written, and is then reported with every other error.
            return Appearance.of(np.zeros((1, 1, 3), np.uint8))

    return list(progress.track(threads.map_on_cores(appearance, samples), "Comparing frames", len(samples)))


class Neighbours:
    """Takes frames in recording order, as far as that is known. Sets of frames are boolean masks over them."""

    def __init__(self, names: Sequence[str], appearances: Sequence[Appearance]) -> None:
        self.fingerprints = fingerprints.stack(appearance.fingerprint for appearance in appearances)
        self._details = np.array([appearance.detail.ravel() for appearance in appearances])
        self._mirrored = np.array([appearance.detail[:, ::-1].ravel() for appearance in appearances])
        self._originals = np.unique(list(map(original_name, names)), return_inverse=True)[1]
        self._panned: list[list[int]] = [[] for _ in names]
        for later, (_, detail) in enumerate(appearances):
            middle = detail[_PAN_ROWS:-_PAN_ROWS, _PAN_COLUMNS:-_PAN_COLUMNS]
            if middle.std() <= 1e-3:
                continue
            for earlier in range(max(0, later - _PAN_FRAMES), later):
                correlations = cv2.matchTemplate(appearances[earlier].detail, middle, cv2.TM_CCOEFF_NORMED)
                if correlations.max() > _NEAR_CORRELATION:
                    self._panned[later].append(earlier)
                    self._panned[earlier].append(later)

    def _links(self, chosen: Array, level: Similarity) -> Iterator[tuple[Array, Array]]:
        """Yield the chosen frames' indices and their rows of the adjacency matrix, in chunks that bound the memory."""
        indices = np.flatnonzero(chosen) if level != Similarity.NONE else np.zeros(0, int)
        for rows in (indices[start : start + _CHUNK_ROWS] for start in range(0, len(indices), _CHUNK_ROWS)):
            linked = fingerprints.are_copies(self.fingerprints[rows], self.fingerprints)
            if level >= Similarity.AUGMENTED:
                linked |= self._originals[rows, None] == self._originals
            if level == Similarity.NEAR:
                for details in (self._details, self._mirrored):
                    linked |= details[rows] @ self._details.T > _NEAR_CORRELATION
                for marks, row in zip(linked, rows, strict=True):
                    marks[self._panned[row]] = True
            yield rows, linked

    def around(self, chosen: Array, level: Similarity) -> Array:
        """Return the chosen frames together with their neighbours."""
        marked = chosen.copy()
        for _, linked in self._links(chosen, level):
            marked |= linked.any(0)
        return marked

    def groups(self, level: Similarity) -> list[Array]:
        """Return the indices of each connected component: each set of frames that a chain of neighbours joins."""
        # SciPy is slow to import, and bad input should be refused without waiting for it.
        from scipy.sparse import coo_array, csgraph

        count = len(self._originals)
        group_of = np.arange(count)
        for rows, linked in self._links(np.ones(count, bool), level):
            row, column = np.nonzero(linked & (group_of[rows, None] != group_of))
            edges = coo_array((np.ones(len(row), bool), (group_of[rows[row]], group_of[column])), (count, count))
            group_of = csgraph.connected_components(edges, directed=False)[1][group_of]
        order = np.argsort(group_of, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(group_of[order])) + 1)
