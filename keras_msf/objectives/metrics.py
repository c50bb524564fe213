"""Keras metrics from an exact integer confusion matrix."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_msf.core import VOID, Array, Classes, ClassesLike
from keras_msf.layers.base import Tensor, register
from keras_msf.objectives.pixels import label_ids, predicted_ids, sum_by_id

# JAX has no int64 by default, so each count is kept as two digits of this base.
_BASE = 2**20


def _mean_where_defined(correct: Tensor, totals: Tensor) -> Tensor:
    defined = ops.sum(ops.cast(totals > 0, "float32"))
    return ops.divide_no_nan(ops.sum(ops.divide_no_nan(correct, totals)), defined)


class ConfusionMetric(keras.metrics.Metric):
    """Counts pixels by true and predicted class, leaving out void and pixels whose sample weight is 0."""

    default_name: str

    def __init__(self, classes: ClassesLike, name: str | None = None) -> None:
        super().__init__(name=name or self.default_name, dtype="float32")
        # Keras's callbacks read this to tell that higher is better. There is no public way to say so.
        self._direction = "up"
        self.classes = len(Classes.of(classes))
        counts = "int32" if keras.config.backend() == "jax" else "int64"
        self.high, self.low = (
            self.add_variable((self.classes, self.classes), "zeros", dtype=counts, name=digit)
            for digit in ("high", "low")
        )

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        if y_pred.shape[-1] != self.classes:
            raise ValueError(f"{self.name} counts {self.classes} classes; the logits have {y_pred.shape[-1]}.")
        ids = label_ids(y_true, y_pred)
        counted = ops.not_equal(ids, VOID)
        if sample_weight is not None:
            padding = (1,) * (len(ids.shape) - len(sample_weight.shape))
            weights = ops.reshape(sample_weight, (*ops.shape(sample_weight), *padding))
            counted = ops.logical_and(counted, weights > 0)
        cells = ops.where(counted, ids * self.classes + predicted_ids(y_pred), 0)
        counts = sum_by_id(ops.cast(counted, "int32"), cells, self.classes**2)
        low = self.low + ops.cast(ops.reshape(counts, self.low.shape), self.low.dtype)
        self.high.assign_add(low // _BASE)
        self.low.assign(low % _BASE)

    @property
    def confusion_matrix(self) -> Array:
        """The exact pixel counts.

        Returns:
            An int64 array [classes, classes], with true classes in rows and predicted ones in columns.
        """
        return np.asarray(self.high.numpy(), np.int64) * _BASE + np.asarray(self.low.numpy(), np.int64)

    def totals(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return each class's correct, true and predicted pixels."""
        counts = ops.cast(self.high, "float32") * _BASE + ops.cast(self.low, "float32")
        return ops.diagonal(counts), ops.sum(counts, axis=1), ops.sum(counts, axis=0)

    def get_config(self) -> dict[str, Any]:
        return {"classes": self.classes, "name": self.name}


@register
class MeanIoU(ConfusionMetric):
    """Mean intersection over union, over the classes that are present or predicted. Logged as `miou`.

    Args:
        classes: The classes, their names or their number.
        name: Another name for the logs.

    Example:
        >>> labels, logits = np.uint8([[[0, 0, 0, 1, 255]]]), keras.ops.one_hot([[[0, 0, 1, 1, 1]]], 2)
        >>> round(float(msf.MeanIoU(2)(labels, logits)), 3)
        0.583
    """

    default_name = "miou"

    def result(self) -> Tensor:
        correct, true, predicted = self.totals()
        return _mean_where_defined(correct, true + predicted - correct)


@register
class MeanAccuracy(ConfusionMetric):
    """The mean recall of the classes that are present: the papers' MPA or CAR. Logged as `mean_accuracy`.

    Args:
        classes: The classes, their names or their number.
        name: Another name for the logs.

    Example:
        >>> labels, logits = np.uint8([[[0, 0, 0, 1, 255]]]), keras.ops.one_hot([[[0, 0, 1, 1, 1]]], 2)
        >>> round(float(msf.MeanAccuracy(2)(labels, logits)), 3)
        0.833
    """

    default_name = "mean_accuracy"

    def result(self) -> Tensor:
        correct, true, _ = self.totals()
        return _mean_where_defined(correct, true)


@register
class PixelAccuracy(ConfusionMetric):
    """The fraction of labelled pixels that are correct: the papers' PA or GAR. Logged as `pixel_accuracy`.

    Args:
        classes: The classes, their names or their number.
        name: Another name for the logs.

    Example:
        >>> labels, logits = np.uint8([[[0, 0, 0, 1, 255]]]), keras.ops.one_hot([[[0, 0, 1, 1, 1]]], 2)
        >>> round(float(msf.PixelAccuracy(2)(labels, logits)), 3)
        0.75
    """

    default_name = "pixel_accuracy"

    def result(self) -> Tensor:
        correct, true, _ = self.totals()
        return ops.divide_no_nan(ops.sum(correct), ops.sum(true))
