"""Depth units, and conversion to metres."""

import math
from typing import TypeAlias

import numpy as np

from keras_msf.core.errors import InputError
from keras_msf.core.frame import Array

DepthUnit: TypeAlias = str | float
# Most common first. The last two are the RealSense SDK's units for those cameras.
METRES_PER_UNIT = {"m": 1.0, "mm": 0.001, "tum": 0.0002, "l515": 0.00025, "d405": 0.0001}
UNITS_IN_WORDS = f"{', '.join(METRES_PER_UNIT)}, or metres per count, such as 0.01"
INDOOR_METRES = (0.1, 8.0)
# Any real scene's median depth is in this range, so a median outside it means a wrong unit.
PLAUSIBLE_METRES = (0.02, 200.0)
# Anything farther counts as missing, as infinity does.
MAX_METRES = 1000.0
# Renderers fill their background with 65504 or more, which says nothing about the unit.
BACKGROUND_METRES = 65000.0
# Sensors write this for saturated or invalid pixels.
INVALID_COUNT = 65535
# Without a unit, a median this large could be metres outdoors or millimetres at close range.
_AMBIGUOUS_MEDIAN = 40.0


class MissingUnitError(InputError):
    """Every frame has the same unit, so this ends the work instead of being collected for each frame."""


def metres_per_unit(unit: DepthUnit) -> float:
    try:
        scale = float(METRES_PER_UNIT.get(str(unit).strip().lower(), unit))
    except ValueError:
        scale = math.nan
    if not 0 < scale < math.inf:
        raise InputError(f"Unknown depth unit {unit!r}. Give {UNITS_IN_WORDS}.")
    return scale


def to_metres(depth: Array, unit: DepthUnit | None, is_trusted: bool = False) -> Array:
    """Return float32 metres, with 0 wherever depth is missing. Floats without a unit are metres.

    `is_trusted` says that other frames from this source were plausible, so this one may be far away or all holes.
    """
    if depth.dtype.kind not in "fiu" or depth.dtype.itemsize == 1:
        raise InputError(f"Depth of type {depth.dtype} cannot hold distances. Use the 16-bit or float original.")
    if unit is None and depth.dtype.kind != "f":
        raise MissingUnitError(f"Integer depth needs its unit. Give `depth_unit=`: {UNITS_IN_WORDS}.")
    scale = metres_per_unit("m" if unit is None else unit)
    with np.errstate(over="ignore", invalid="ignore"):
        metres = np.multiply(depth, np.float32(scale), dtype=np.float32)
        # Most frames hold no marker, and this one pass saves those that would look for them.
        farthest = np.fmax.reduce(metres, None, initial=0)
        if farthest >= np.float32(INVALID_COUNT) * np.float32(scale):
            metres[depth == INVALID_COUNT] = 0
        if depth.dtype.kind == "f" and farthest >= INVALID_COUNT // 1000:
            # The same marker, after someone has divided millimetres by 1000.
            metres[np.abs(metres - np.float32(INVALID_COUNT / 1000)) < 2e-5] = 0
    median = _checked_median(metres, scale, is_trusted)
    if unit is None and not is_trusted:
        check_unambiguous(median)
    if farthest >= MAX_METRES:
        metres[metres >= MAX_METRES] = 0
    # This also replaces NaN.
    return metres if depth.dtype.kind == "u" else np.fmax(metres, np.float32(0), out=metres)


class DepthConverter:
    """`to_metres` for a camera's frames in turn. It trusts the camera once a frame has had plausible depth."""

    def __init__(self, unit: DepthUnit | None) -> None:
        self._unit, self._is_trusted = None if unit is None else metres_per_unit(unit), False

    def __call__(self, depth: Array) -> Array:
        metres = to_metres(depth, self._unit, self._is_trusted)
        self._is_trusted = self._is_trusted or bool(metres[::8, ::8].any())
        return metres


def to_millimetres(metres: Array) -> Array:
    """Return counts for a 16-bit PNG. Depth from 65.5 m does not fit, and becomes missing."""
    counts = np.rint(metres * 1000)
    return np.where(counts < INVALID_COUNT, counts, 0).astype(np.uint16)


def log_depth(metres: Array) -> Array:
    """Return log(1 + metres), with 0 for every kind of missing value."""
    return np.log1p(np.where((metres > 0) & (metres < MAX_METRES), metres, np.float32(0)))


def likely_units(median_count: float) -> str:
    """Name the known units that would make this median plausible, the likeliest first."""
    for nearest, farthest in (INDOOR_METRES, PLAUSIBLE_METRES):
        fitting = [unit for unit, scale in METRES_PER_UNIT.items() if nearest <= median_count * scale <= farthest]
        if fitting:
            others = f"; {' or '.join(fitting[1:])} would also fit" if fitting[1:] else ""
            return f"{fitting[0]} is likely{others}"
    return "no named unit fits, so give metres per count"


def _checked_median(metres: Array, scale: float, is_trusted: bool) -> float:
    sample = metres[::8, ::8]
    measured = sample[(sample > 0) & (sample < BACKGROUND_METRES)]
    negative = sample[(sample < 0) & np.isfinite(sample)]
    # One negative value among distances is a marker for holes.
    if negative.size > measured.size and (np.ptp(negative) or not (is_trusted or (metres > 0).any())):
        raise InputError("The depth is negative.", "Give distances in front of the camera, with 0 for holes.")
    if not measured.size:
        return 0.0
    median, (nearest, farthest) = float(np.median(measured)), PLAUSIBLE_METRES
    if not nearest <= median <= farthest:
        remedy = f"Check the depth unit: {likely_units(median / scale)}."
        raise InputError(f"The median depth would be {median:.4g} m.", remedy)
    return median


def check_unambiguous(median: float) -> None:
    """Refuse float depth without a unit if it might not be metres."""
    if median >= _AMBIGUOUS_MEDIAN:
        fault = f"The median depth is {median:.4g}, which could be millimetres or metres, so it needs its unit."
        raise MissingUnitError(fault, "Give `depth_unit=`: mm or m.")
