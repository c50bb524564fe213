"""The one table that turns a mask's ids or colours into class ids and void."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_msf.core import VOID, Array, Colour, InputError
from keras_msf.imaging import decoding

_UNKNOWN = -1
_MAX_LISTED = 8
_PACK_RGB = np.array([1 << 16, 1 << 8, 1], np.int32)
_GREY_STEP = int(_PACK_RGB.sum())


def counted_from(first: int, classes: int, void: int = VOID) -> dict[int, int]:
    """Return the table of masks that number their classes in order."""
    return {first + class_id: class_id for class_id in range(classes)} | {void: VOID}


def _look_up(values: Array, table: Mapping[int, int]) -> Array:
    if values.dtype == np.uint8:
        return _look_up(np.arange(256), table)[values]
    keys, class_ids = np.array(sorted(table.items()) or [(0, _UNKNOWN)]).T
    positions = np.searchsorted(keys, values).clip(max=len(keys) - 1)
    return np.where(keys[positions] == values, class_ids.astype(np.int16)[positions], np.int16(_UNKNOWN))


def _describe_colour(packed: int) -> str:
    return str(tuple(packed.to_bytes(3)))


def _list_values(values: Array, describe: Callable[[int], str]) -> str:
    found, counts = np.unique(values, return_counts=True)
    most_common = np.argsort(-counts, kind="stable")[:_MAX_LISTED]
    listed = ", ".join(f"{describe(int(found[i]))} on {counts[i]:,} pixels" for i in most_common)
    return listed + (f" and {len(found) - _MAX_LISTED:,} more" if len(found) > _MAX_LISTED else "")


class _PaletteEntry(NamedTuple):
    position: int
    colour: int
    path: Path

    def __str__(self) -> str:
        return f"{self.path} has {_describe_colour(self.colour)} at palette index {self.position}"


class LabelTable:
    """Maps grey masks by `ids` and colour masks by `colours`. `remedy` says where a user fixes the table.

    With `by_colour`, colours decide wherever a mask has both: in palettes, and in greys that are listed as colours.
    """

    def __init__(
        self, ids: Mapping[int, int], remedy: str, colours: Mapping[Colour, int] | None = None, by_colour: bool = False
    ) -> None:
        self._colours = {int(_PACK_RGB @ colour): class_id for colour, class_id in (colours or {}).items()}
        greys = {packed // _GREY_STEP: i for packed, i in self._colours.items() if packed % _GREY_STEP == 0}
        self._ids = {**ids, **greys} if by_colour else {**greys, **ids}
        self._remedy, self._by_colour = remedy, by_colour
        self._first_with_index: dict[int, _PaletteEntry] = {}
        self._first_with_colour: dict[int, _PaletteEntry] = {}

    def read(self, path: Path, unknown_is_void: bool = False) -> Array:
        """Return a mask file's class ids."""
        values, palette = decoding.read_mask(path)
        if palette is not None and not self._by_colour:
            self._check_indices(path, values, palette @ _PACK_RGB)
        elif palette is not None:
            values = palette[values]
        return self.map(values, path, unknown_is_void)

    def map(self, values: Array, origin: object, unknown_is_void: bool = False) -> Array:
        """Return the class ids of ids [H, W] or colours [H, W, 3]."""
        coloured = values.ndim == 3
        keys = values @ _PACK_RGB if coloured else values
        labels = _look_up(keys, self._colours if coloured else self._ids)
        unknown = labels == _UNKNOWN
        if unknown.any() and not unknown_is_void:
            found = _list_values(keys[unknown], _describe_colour if coloured else str)
            if coloured and not self._colours:
                remedy = "Give each class's colour under `colours:` in a YAML file, or save the masks as grey ids."
                raise InputError(f"{origin} holds colours, not ids: {found}.", remedy)
            raise InputError(
                f"{origin} holds {'colours' if coloured else 'ids'} that name no class: {found}.",
                f"{self._remedy} If they lie along edges, the masks were smoothed; resize masks by nearest.",
            )
        labels[unknown] = VOID
        return labels.astype(np.uint8)

    def _check_indices(self, path: Path, indices: Array, palette: Array) -> None:
        """Refuse palette indices that may not be ids. PNG optimisers and editors renumber them in each file."""
        used = np.flatnonzero(np.bincount(indices.ravel()))
        if not (palette % _GREY_STEP).any():
            if (palette[used] // _GREY_STEP != used).any():
                raise InputError(
                    f"{path} has a grey palette, and its greys and indices differ, so either could be the ids.",
                    "Save the ids as plain grey PNG, or give the greys under `colours:` in a YAML file.",
                )
            return
        for index, colour in zip(used.tolist(), palette[used].tolist(), strict=True):
            entry = _PaletteEntry(index, colour, path)
            earlier = [self._first_with_index.setdefault(index, entry)]
            # Palettes are padded with one colour, which therefore identifies no index.
            if np.count_nonzero(palette == colour) == 1:
                earlier.append(self._first_with_colour.setdefault(colour, entry))
            if other := next((other for other in earlier if other[:2] != entry[:2]), None):
                raise InputError(
                    f"{entry}, but {other}.",
                    "Where palettes differ, their indices may not be ids. Give each class's colour under `colours:` "
                    "in a YAML file or, if the indices are right, save them as grey PNG.",
                )
