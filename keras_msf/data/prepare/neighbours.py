"""Which frames are copies of each other, and which show nearly the same view."""

import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from keras_msf.core.frame import Array
from keras_msf.imaging import fingerprints

# CamVid's frames score over 0.96 when 1/15 s apart, and 0.77 in the median at 1 s. NYUv2's reach this once.
_NEAR_CORRELATION = 0.9
# Frames this close in order are also compared shifted, by up to an eighth of their size.
_WINDOW, _SHIFT = 3, (3, 4)
_ROWS_AT_ONCE = 256
_CHANGES = "aug|[hv]?flip|mirror|rot|crop|zoom|scale|shear|blur|nois|bright|dark|copy"
_COPY_MARK = re.compile(rf"(?<=\d)([ _.-]+({_CHANGES})[^/]*| \(\d+\))$|(?<![^/])aug(mented)?[_-]", re.IGNORECASE)


class Likeness(IntEnum):
    """How alike frames are. Each includes those above it."""

    SAME_FRAME = 0
    SAME_PICTURE = 1
    SAME_ORIGINAL = 2
    NEAR = 3


def original_name(name: str) -> str:
    """Return the name without what marks a copy: Roboflow's hash, `_flip`, `-aug2` or ` (1)`."""
    if match := re.fullmatch(r"(?:.*/)?(.+\.rf)\.[0-9a-zA-Z]{16,}", name):
        return match[1]
    return _COPY_MARK.sub("", name)


class Appearance(NamedTuple):
    fingerprint: Array
    detail: Array
    """A thumbnail of length 1, without the broad shading that all views of a road or a room share."""

    @classmethod
    def of(cls, rgb: Array) -> "Appearance":
        fingerprint, thumbnail = fingerprints.with_thumbnail(rgb)
        grey = thumbnail.mean(-1)
        detail = grey - cv2.GaussianBlur(grey, (0, 0), 3)
        return cls(fingerprint, detail / max(float(np.linalg.norm(detail)), 1.0))


class Neighbours:
    """Takes frames in the order of their recording, as far as that is known."""

    def __init__(self, names: Sequence[str], appearances: Sequence[Appearance]) -> None:
        self.fingerprints = fingerprints.stack(appearance.fingerprint for appearance in appearances)
        self._details = np.array([appearance.detail.ravel() for appearance in appearances])
        self._mirrored = np.array([appearance.detail[:, ::-1].ravel() for appearance in appearances])
        self._originals = np.unique(list(map(original_name, names)), return_inverse=True)[1]
        self._panned: list[list[int]] = [[] for _ in names]
        for later, (_, detail) in enumerate(appearances):
            middle = detail[_SHIFT[0] : -_SHIFT[0], _SHIFT[1] : -_SHIFT[1]]
            for earlier in range(max(0, later - _WINDOW), later) if middle.std() > 1e-3 else ():
                if (
                    cv2.matchTemplate(appearances[earlier].detail, middle, cv2.TM_CCOEFF_NORMED).max()
                    > _NEAR_CORRELATION
                ):
                    self._panned[later].append(earlier)
                    self._panned[earlier].append(later)

    def _links(self, chosen: Array, likeness: Likeness) -> Iterator[tuple[Array, Array]]:
        """Yield a few of the chosen frames at a time, each with a row that marks its neighbours."""
        indices = np.flatnonzero(chosen) if likeness != Likeness.SAME_FRAME else np.zeros(0, int)
        for rows in (indices[start : start + _ROWS_AT_ONCE] for start in range(0, len(indices), _ROWS_AT_ONCE)):
            linked = fingerprints.are_copies(self.fingerprints[rows], self.fingerprints)
            if likeness >= Likeness.SAME_ORIGINAL:
                linked |= self._originals[rows, None] == self._originals
            if likeness == Likeness.NEAR:
                for details in (self._details, self._mirrored):
                    linked |= details[rows] @ self._details.T > _NEAR_CORRELATION
                for marks, row in zip(linked, rows, strict=True):
                    marks[self._panned[row]] = True
            yield rows, linked

    def around(self, chosen: Array, likeness: Likeness) -> Array:
        """Mark the chosen frames and their neighbours."""
        marked = chosen.copy()
        for _, linked in self._links(chosen, likeness):
            marked |= linked.any(0)
        return marked

    def groups(self, likeness: Likeness) -> list[Array]:
        """Return the indices of each set of frames that a chain of neighbours joins."""
        count = len(self._originals)
        group_of = np.arange(count)
        for rows, linked in self._links(np.ones(count, bool), likeness):
            ours, theirs = np.nonzero(linked & (group_of[rows, None] != group_of))
            edges = coo_array((np.ones(len(ours), bool), (group_of[rows[ours]], group_of[theirs])), (count, count))
            group_of = connected_components(edges, directed=False)[1][group_of]
        order = np.argsort(group_of, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(group_of[order])) + 1)
