"""Depth units, and conversion to metres."""

import math
from typing import TypeAlias

import numpy as np

from keras_msf.frames.errors import InputError
from keras_msf.frames.frame import Array

DepthUnit: TypeAlias = str | float
METRES_PER_UNIT = {"m": 1.0, "mm": 0.001}
# The middle of any real scene lies in this range, so a median outside it means a wrong unit.
PLAUSIBLE_METRES = (0.02, 200.0)
# Anything farther counts as missing, as infinity does.
FARTHEST_METRES = 1000.0
# Renderers fill their background with 65504 or more, which says nothing about the unit.
_BACKGROUND = 65000.0


class MissingUnitError(InputError):
    """The same for every frame, so there is no use in trying the next."""


def metres_per_unit(unit: DepthUnit) -> float:
    try:
        scale = float(METRES_PER_UNIT.get(str(unit), unit))
    except ValueError:
        scale = math.nan
    if not 0 < scale < math.inf:
        raise InputError(f"Unknown depth unit {unit!r}. Give mm, m, or metres per count, such as 0.0002.")
    return scale


def to_metres(depth: Array, unit: DepthUnit | None) -> Array:
    """Return float32 metres, with 0 wherever depth is missing. Floats without a unit are metres."""
    if depth.dtype.kind not in "fiu" or depth.dtype.itemsize == 1:
        raise InputError(f"Depth of type {depth.dtype} cannot hold distances. Use the 16-bit or float original.")
    if unit is None and depth.dtype.kind != "f":
        raise MissingUnitError(
            "Integer depth needs its unit. Give --depth-unit (depth_unit in Python): mm, m, or metres per count."
        )
    metres = depth.astype(np.float32) * np.float32(metres_per_unit("m" if unit is None else unit))
    _check_plausible(metres)
    # NaN fails both comparisons.
    metres[~((metres > 0) & (metres < FARTHEST_METRES))] = 0
    return metres


def _check_plausible(metres: Array) -> None:
    sample = metres[::8, ::8]
    measured = sample[(sample > 0) & (sample < _BACKGROUND)]
    nearest, farthest = PLAUSIBLE_METRES
    if measured.size and not nearest <= (median := float(np.median(measured))) <= farthest:
        likely = "mm" if median > farthest else "m"
        raise InputError(f"The median depth would be {median:.4g} m. Check the depth unit: {likely} is likely.")
