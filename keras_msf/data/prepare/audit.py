"""Checks across a whole dataset: errors that no single frame shows, and warnings."""

import hashlib
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from keras_msf.core import VOID, Array, InputError, Size, logger, refuse_all, warn_about
from keras_msf.core.depth import INDOOR_METRES, METRES_PER_UNIT, check_unambiguous, likely_units
from keras_msf.core.frame import MAX_PIXELS
from keras_msf.data.prepare.class_balance import ClassBalance
from keras_msf.data.prepare.relabelling import ASK_FOR_UNLABELLED
from keras_msf.data.sample import GAP, UNLABELLED, DecodedSample, Sample, Source

_WHITE = 255
# Below this, shapes are as likely to be scribbles as small objects.
_MIN_COVERAGE = 0.05
_NO_DEPTH = 'Use the original depth from the sensor, or give `depth_kind="none"` to use colour alone.'


@dataclass(frozen=True)
class FrameStats:
    """What the audit needs of a frame, without its pixels."""

    size: Size
    digest: bytes
    rotated: bool
    reduced: bool
    label_histogram: Array
    max_count: int
    median_metres: float | None
    sensor_scale: float | None

    @classmethod
    def of(cls, frame: DecodedSample) -> "FrameStats":
        rgb, max_count, median, scale = np.ascontiguousarray(frame.photo.rgb), 0, None, None
        if depth := frame.depth:
            max_count, sample = int(depth.counts.max()), depth.counts[::8, ::8]
            median = float(np.median(sample[sample > 0])) * depth.metres_per_count if sample.any() else None
            scale = depth.metres_per_count if depth.from_sensor else None
        histogram = np.bincount([VOID] if frame.labels is None else frame.labels.ravel(), minlength=256)
        digest = hashlib.sha256(rgb.data).digest()
        return cls(
            Size.of(rgb),
            digest,
            frame.photo.rotated,
            bool(frame.photo.reduced_from),
            histogram,
            max_count,
            median,
            scale,
        )


class Audit:
    """Collects each frame's statistics, and reports on them all at the end."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.problems = list(source.problems)
        self.sizes: Counter[Size] = Counter()
        self.balance: dict[str, ClassBalance] = defaultdict(lambda: ClassBalance(len(source.classes)))
        self._first_seen: dict[bytes, tuple[str, Sample]] = {}
        self._rotated: list[object] = []
        self._reduced: list[object] = []
        self._binary_masks: list[object] = []
        self._void_beside_classes = False
        self._depth_files: list[object] = []
        self._max_count = 0
        self._medians: list[float] = []
        self._sensor_scale: float | None = None

    def add(self, split: str, sample: Sample, stats: FrameStats) -> None:
        self.sizes[stats.size] += split != UNLABELLED
        self.balance[split].add(stats.label_histogram)
        # Only the user's own splits can be at fault, and an automatic val split came from their train.
        is_from_train = split == GAP or (split != "test" and not self._source.splits.get("val"))
        if sample.labels and not sample.model_labelled:
            self._check_duplicate("train" if is_from_train else split, sample, stats.digest)
        if stats.reduced:
            self._reduced.append(sample.rgb.origin)
        if stats.rotated:
            self._rotated.append(sample.rgb.origin)
        if stats.label_histogram[VOID] and stats.label_histogram[1:VOID].any():
            self._void_beside_classes = True
        elif sample.labels and stats.label_histogram[VOID] and stats.label_histogram[0]:
            self._binary_masks.append(sample.labels.origin)
        if sample.depth:
            self._depth_files.append(sample.depth.origin)
            self._max_count = max(self._max_count, stats.max_count)
            self._sensor_scale = stats.sensor_scale
            if stats.median_metres:
                self._medians.append(stats.median_metres)

    def _check_duplicate(self, split: str, sample: Sample, digest: bytes) -> None:
        first_split, first = self._first_seen.setdefault(digest, (split, sample))
        if first_split != split:
            fault = f"{sample.rgb.origin} in {split} is the same frame as {first.rgb.origin} in {first_split}."
            self.problems.append(InputError(fault, "That would inflate the scores. Keep each frame in one split."))

    def _mask_problems(self, pixels: Array) -> list[InputError]:
        problems = [] if self.problems else [error for i, error in self._source.if_absent.items() if not pixels[i]]
        if self._source.assumes_void and not self._void_beside_classes and (len(pixels) == 2 or not pixels[1:].any()):
            name = self._source.classes[1]
            remedy = (
                f"255 means void. If it is {name} here, change 255 to 1, or describe the dataset in a YAML file with "
                f"`rgb:` and `labels:` for its folders, any `depth:`, and "
                f"`ids: {{{self._source.classes[0]}: 0, {name}: 255}}`. If it is void, label some {name} as 1."
            )
            problems += [InputError(f"{path} holds only 0 and 255.", remedy) for path in self._binary_masks]
        return problems

    def _depth_problems(self) -> list[InputError]:
        scale, remedy = self._sensor_scale, _NO_DEPTH
        if self._max_count == 0:
            fault = "is all holes or negative, like every other."
        # In a unit coarser than millimetres, real distances may stay below 255.
        elif scale and (self._max_count == _WHITE or (self._max_count < _WHITE and scale <= METRES_PER_UNIT["mm"])):
            fault = "is an 8-bit picture saved as 16 bits: no frame's depth exceeds 255."
            remedy += " If the distances are true, save them as float metres in TIFF or NPY files."
        else:
            return []
        return [InputError(f"{path} {fault}", remedy) for path in self._depth_files]

    def finish(self) -> None:
        """Raise one error that lists everything that is wrong, or else log any warnings."""
        if self._medians and self._source.depth_unit is None:
            check_unambiguous(statistics.median(self._medians))
        pixels = sum((balance.pixels for balance in self.balance.values()), np.zeros(len(self._source.classes)))
        problems = [*self.problems, *self._mask_problems(pixels), *self._depth_problems()]
        count = "1 error" if len(problems) == 1 else f"{len(problems):,} errors"
        refuse_all(f"Nothing was written, because of {count}:", problems)
        self._check_coverage(pixels)
        for split, balance in self.balance.items():
            if split not in (GAP, UNLABELLED) and not balance.pixels.any():
                raise InputError(f"Every pixel of the {split} split is void. Check its masks.")
        if "train" in self.balance:
            self._check_train(self.balance["train"].pixels)
        warn_about("photos were rotated upright by their EXIF tag; check their masks with msf inspect", self._rotated)
        warn_about(f"photos have over {MAX_PIXELS:,} pixels, and were reduced with their labels", self._reduced)
        if self._source.report:
            self._source.report()
        if self._medians:
            self._log_depth(statistics.median(self._medians))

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
            logger.warning(f"No training pixels, so never learnt: {', '.join(absent)}. Check the class list and masks.")

    def _log_depth(self, median: float) -> None:
        message = f"The median depth is {median:.3g} m."
        if self._sensor_scale and median > INDOOR_METRES[1]:
            logger.warning(f"{message} Indoors, that means a wrong unit: {likely_units(median / self._sensor_scale)}.")
        else:
            logger.info(message)
