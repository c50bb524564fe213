"""Class-weighted cross-entropy that ignores void."""

from collections.abc import Iterable
from typing import Any

import keras
from keras import ops

from keras_msf.frames.classes import VOID
from keras_msf.layers.convolution import register
from keras_msf.layers.resampling import Tensor


def label_ids(labels: Tensor, logits: Tensor) -> Tensor:
    """Return int32 labels shaped like the logits without their class axis."""
    ids = ops.cast(labels, "int32")
    return ops.squeeze(ids, -1) if len(ids.shape) == len(logits.shape) else ids


@register
class SegmentationLoss(keras.losses.Loss):
    """The mean cross-entropy of labelled pixels, each weighted by its class. Always float32.

    Takes ids [B, H, W] with 255 for void, and logits [B, H, W, classes]. A batch of void gives 0.
    """

    def __init__(
        self,
        class_weights: Iterable[float] | None = None,
        reduction: str | None = "sum_over_batch_size",
        name: str = "segmentation_loss",
    ) -> None:
        super().__init__(name=name, reduction=reduction, dtype="float32")
        self.class_weights = None if class_weights is None else [float(weight) for weight in class_weights]

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        ids = label_ids(y_true, y_pred)
        labelled = ops.not_equal(ids, VOID)
        ids = ops.where(labelled, ids, 0)
        weights = ops.cast(labelled, "float32")
        if self.class_weights is not None:
            if len(self.class_weights) != y_pred.shape[-1]:
                raise ValueError(f"Got {len(self.class_weights)} class weights for {y_pred.shape[-1]} classes.")
            weights = weights * ops.take(ops.convert_to_tensor(self.class_weights, "float32"), ids)
        # Keras averages over every pixel; this makes that the weighted mean over labelled ones.
        weights = ops.divide_no_nan(weights, ops.mean(weights))
        return weights * ops.sparse_categorical_crossentropy(ids, y_pred, from_logits=True)

    def get_config(self) -> dict[str, Any]:
        return {"class_weights": self.class_weights, "reduction": self.reduction, "name": self.name}
