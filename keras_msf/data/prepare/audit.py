"""Faults that show only across frames, and notes on what is allowed but worth knowing."""

import hashlib
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from keras_msf.core.classes import VOID
from keras_msf.core.depth import INDOOR_METRES, METRES_PER_UNIT, check_unambiguous, likely_units
from keras_msf.core.errors import InputError, refuse_all
from keras_msf.core.frame import Array, Size
from keras_msf.core.logs import logger, warn_about
from keras_msf.data.prepare.class_balance import ClassBalance
from keras_msf.data.prepare.loading import DecodedSample
from keras_msf.data.readers.relabelling import ASK_FOR_UNLABELLED
from keras_msf.data.sample import GAP, Sample, Source

_WHITE = 255
# Below this, shapes are as likely to be scribbles as small objects.
_MIN_COVERAGE = 0.05
_NO_DEPTH = "Use the sensor's own depth, or give --depth-kind none to use colour alone."


@dataclass(frozen=True)
class FrameStats:
    """What the audit needs of a frame, without its pixels."""

    size: Size
    digest: bytes
    turned: bool
    label_histogram: Array
    farthest_count: int
    median_metres: float | None
    sensor_scale: float | None

    @classmethod
    def of(cls, frame: DecodedSample) -> "FrameStats":
        rgb, farthest, median, scale = np.ascontiguousarray(frame.photo.rgb), 0, None, None
        if depth := frame.depth:
            farthest, sample = int(depth.counts.max()), depth.counts[::8, ::8]
            median = float(np.median(sample[sample > 0])) * depth.metres_per_count if sample.any() else None
            scale = depth.metres_per_count if depth.from_sensor else None
        histogram = np.bincount(frame.labels.ravel(), minlength=256)
        return cls(
            Size.of(rgb), hashlib.sha256(rgb.data).digest(), frame.photo.turned, histogram, farthest, median, scale
        )


class Audit:
    """Takes each frame's facts in turn. `carved` says that val was not the user's choice."""

    def __init__(self, source: Source, carved: bool, has_depth_unit: bool) -> None:
        self._source, self._carved, self._has_depth_unit = source, carved, has_depth_unit
        self.problems: list[InputError] = []
        self.sizes: Counter[Size] = Counter()
        self.balance: dict[str, ClassBalance] = defaultdict(lambda: ClassBalance(len(source.classes)))
        self._first_seen: dict[bytes, tuple[str, Sample]] = {}
        self._turned: list[object] = []
        self._black_and_white: list[object] = []
        self._void_beside_classes = False
        self._depth_files: list[object] = []
        self._farthest_count = 0
        self._medians: list[float] = []
        self._sensor_scale: float | None = None

    def add(self, split: str, sample: Sample, facts: FrameStats) -> None:
        self.sizes[facts.size] += 1
        self.balance[split].add(facts.label_histogram)
        self._check_is_new("train" if self._carved and split in ("val", GAP) else split, sample, facts.digest)
        if facts.turned:
            self._turned.append(sample.rgb.origin)
        if facts.label_histogram[VOID] and facts.label_histogram[1:VOID].any():
            self._void_beside_classes = True
        elif facts.label_histogram[VOID] and facts.label_histogram[0]:
            self._black_and_white.append(sample.labels.origin)
        if sample.depth:
            self._depth_files.append(sample.depth.origin)
            self._farthest_count = max(self._farthest_count, facts.farthest_count)
            self._sensor_scale = facts.sensor_scale
            if facts.median_metres:
                self._medians.append(facts.median_metres)

    def _check_is_new(self, split: str, sample: Sample, digest: bytes) -> None:
        first_split, first = self._first_seen.setdefault(digest, (split, sample))
        if first_split != split:
            fault = f"{sample.rgb.origin} in {split} is the same frame as {first.rgb.origin} in {first_split}."
            self.problems.append(
                InputError(fault, "Scores on frames seen before mean nothing. Keep each in one split.")
            )

    def _mask_problems(self, pixels: Array) -> list[InputError]:
        problems = [] if self.problems else [error for i, error in self._source.if_absent.items() if not pixels[i]]
        if self._source.assumes_void and not self._void_beside_classes and (len(pixels) == 2 or not pixels[1:].any()):
            name = self._source.classes[1]
            remedy = (
                f"255 means void. If it is {name} here, change 255 to 1, or describe the dataset in a YAML file with "
                f"`rgb:` and `labels:` for its folders, any `depth:`, and "
                f"`ids: {{{self._source.classes[0]}: 0, {name}: 255}}`. If it is void, label some {name} as 1."
            )
            problems += [InputError(f"{path} holds only 0 and 255.", remedy) for path in self._black_and_white]
        return problems

    def _depth_problems(self) -> list[InputError]:
        if self._farthest_count == 0:
            return [
                InputError(f"{path} is all holes or negative, like every other.", _NO_DEPTH)
                for path in self._depth_files
            ]
        # In a coarse unit, real distances may stay that small.
        scale, farthest = self._sensor_scale, self._farthest_count
        if scale and (farthest == _WHITE or (farthest < _WHITE and scale <= METRES_PER_UNIT["mm"])):
            fault = "is an 8-bit picture saved as 16 bits: no frame's depth passes 255."
            remedy = f"{_NO_DEPTH} If the distances are true, save them as float metres in TIFF or NPY files."
            return [InputError(f"{path} {fault}", remedy) for path in self._depth_files]
        return []

    def finish(self) -> None:
        """Raise one error for all that is wrong, or else say what is worth knowing."""
        if self._medians and not self._has_depth_unit:
            check_unambiguous(statistics.median(self._medians))
        pixels = sum((balance.pixels for balance in self.balance.values()), np.zeros(len(self._source.classes)))
        problems = [*self.problems, *self._mask_problems(pixels), *self._depth_problems()]
        refuse_all(f"Nothing was written, because of {len(problems):,} fault{'s' * (len(problems) > 1)}:", problems)
        self._check_coverage(pixels)
        for split, balance in self.balance.items():
            if split != GAP and not balance.pixels.any():
                raise InputError(f"Every pixel of the {split} split is void. Check its masks.")
        if "train" in self.balance:
            self._check_train(self.balance["train"].pixels)
        warn_about("photos were turned upright by their EXIF tag; check their masks with msf inspect", self._turned)
        if self._medians:
            self._say_depth(statistics.median(self._medians))

    def _check_coverage(self, pixels: Array) -> None:
        if (shapes := self._source.shapes) and pixels.any():
            covered = 1 - pixels[shapes.background] / pixels.sum()
            if covered < _MIN_COVERAGE:
                raise InputError(f"The shapes cover only {covered:.1%} of the pixels.", ASK_FOR_UNLABELLED)

    def _check_train(self, pixels: Array) -> None:
        if np.count_nonzero(pixels) < 2:
            name = self._source.classes[int(pixels.argmax())]
            raise InputError(f"The training masks hold one class only, {name}. Check them against the class list.")
        if absent := [name for name, count in zip(self._source.classes, pixels, strict=True) if count == 0]:
            logger.info(
                f"No training pixels, so never learnt: {', '.join(absent)}. Check the class list against the masks."
            )

    def _say_depth(self, median: float) -> None:
        doubt = ""
        if self._sensor_scale and median > INDOOR_METRES[1]:
            doubt = f" Indoors, that means a wrong unit: {likely_units(median / self._sensor_scale)}."
        logger.info(f"The median depth is {median:.3g} m.{doubt}")
