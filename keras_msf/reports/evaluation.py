"""The evaluation report: scores by class, the confusion matrix and the worst frames."""

from pathlib import Path
from typing import Any

import numpy as np

from keras_msf.core import VOID, Array, Frame, ModelInfo, Size, resize_nearest
from keras_msf.core.scores import Confusion
from keras_msf.data.records.store import Records
from keras_msf.imaging.drawing import classes_in
from keras_msf.reports import page

_WORST_FRAMES = 10
_LARGEST_MISTAKES = 10
_WRONG_COLOUR = (255, 40, 40)


class EvaluationReport:
    """Takes each frame with its prediction, and keeps only small copies of the worst."""

    def __init__(self, path: Path, records: Records, info: ModelInfo) -> None:
        page.check_writable(path)
        self._path, self._records, self._info = path, records, info
        self._worst: list[tuple[float, Frame, Array]] = []

    def add(self, frame: Frame, predicted: Array) -> None:
        labelled = frame.labels != VOID
        wrong = int((labelled & (frame.labels != predicted)).sum()) / max(1, int(labelled.sum()))
        if len(self._worst) < _WORST_FRAMES or wrong > self._worst[-1][0]:
            small = page.thumbnail(frame)
            self._worst.append((wrong, small, resize_nearest(predicted, Size.of(small.labels))))
            self._worst = sorted(self._worst, key=lambda entry: -entry[0])[:_WORST_FRAMES]

    def _example(self, wrong: float, frame: Frame, predicted: Array) -> dict[str, Any]:
        mistakes = frame.rgb // 2
        mistakes[(frame.labels != VOID) & (frame.labels != predicted)] = _WRONG_COLOUR
        pictures = {
            "colour": page.picture(frame.rgb),
            "truth": page.overlay_picture(frame.rgb, frame.labels, self._records.classes),
            "prediction": page.overlay_picture(frame.rgb, predicted, self._records.classes),
            "mistakes in red": page.picture(mistakes),
        }
        classes = classes_in(frame.labels, predicted)
        return {"name": frame.name, "note": f"{wrong:.1%} wrong", "pictures": pictures, "classes": classes}

    def write(self, scores: dict[str, Any], confusion: Confusion) -> None:
        counts = confusion.counts
        errors = counts - np.diag(counts.diagonal())
        largest = (divmod(int(cell), len(counts)) for cell in np.argsort(-errors, axis=None)[:_LARGEST_MISTAKES])
        page.write(
            self._path,
            "evaluation.html",
            title=f"{self._info.network} on {self._records.folder.resolve().name}",
            info=self._info,
            classes=self._records.classes,
            scores=scores,
            counts=counts.tolist(),
            fractions=(counts / counts.sum(1, keepdims=True).clip(1)).tolist(),
            mistakes=[cell for cell in largest if errors[cell]],
            examples=[self._example(*entry) for entry in self._worst],
        )
