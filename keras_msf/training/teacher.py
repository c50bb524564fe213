"""A teacher's scores for the training frames, computed once and kept on disk, for distillation."""

import hashlib
import math
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock
from keras import ops

from keras_msf.core import Array, Frame, Size, progress, storage
from keras_msf.core.threads import map_on_cores
from keras_msf.data.records.store import Records
from keras_msf.layers.base import Tensor
from keras_msf.models import SegmentationNetwork
from keras_msf.models.fitting.compiled import CompiledFunction
from keras_msf.models.fitting.frame_model import weights_digest
from keras_msf.training.frozen_encoder import make_encoder

# A score is a byte: how far its logit is below the pixel's highest, in these steps.
_STEP = 1 / 16
_PIXELS = 160 * 120
# OpenCV's limit for one call.
_MAX_CHANNELS = 4


class TeacherScores:
    def __init__(self, path: Path) -> None:
        self._scores = np.load(path, mmap_mode="r")

    def at(self, index: int, x: Array, y: Array) -> Array:
        """Return a training frame's logits at positions given as fractions of it. Outside it they are all 0."""
        scores = self._scores[index]
        height, width, classes = scores.shape
        columns, rows = (x * width - 0.5).astype(np.float32), (y * height - 0.5).astype(np.float32)
        parts = (
            cv2.remap(
                scores[..., start : start + _MAX_CHANNELS], columns, rows, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
            )
            for start in range(0, classes, _MAX_CHANNELS)
        )
        is_inside = (np.minimum(x, y) >= 0) & (np.maximum(x, y) <= 1)
        return (np.dstack(list(parts)) * (is_inside * np.float32(-_STEP))[..., None]).astype(np.float16)


def _scores(teacher: SegmentationNetwork, records: Records, size: Size) -> Iterator[Array]:
    folded = teacher.folded()
    encode = make_encoder(folded, exact=False) if folded.frozen_encoder else None

    def inputs(frame: Frame) -> dict[str, Array]:
        resized = folded.resized_inputs(frame)
        return resized | {"tokens": encode(resized)} if encode else resized

    def score(frames: dict[str, Tensor]) -> Tensor:
        logits = ops.image.resize(folded.fine_logits(frames), size[::-1])
        gaps = ops.max(logits, -1, keepdims=True) - logits
        return ops.cast(ops.minimum(gaps / _STEP + 0.5, 255), "uint8")

    return map(CompiledFunction(folded, score).on_frame, map_on_cores(inputs, records.frames("train")))


def cache_teacher(teacher: SegmentationNetwork, records: Records, folder: Path) -> TeacherScores:
    """Score the train split, unless the folder holds that already. No other split is read."""
    zoom = min(1.0, math.sqrt(_PIXELS / math.prod(records.frame_size)))
    size, frames = Size(*(math.ceil(side * zoom) for side in records.frame_size)), records.splits["train"]
    sources = (records.manifest.fingerprint, frames, teacher.info, teacher.source_temperature, weights_digest(teacher))
    digest = hashlib.sha256(repr(sources).encode())
    path = folder / f"teacher-{digest.hexdigest()[:16]}.npy"
    with storage.writing(folder), FileLock(folder / ".lock"):
        if not path.exists():
            rows = progress.track(_scores(teacher, records, size), "Running the teacher", frames)
            storage.write_rows(path, rows, np.dtype(np.uint8), (frames, *size[::-1], len(teacher.classes)))
    return TeacherScores(path)
