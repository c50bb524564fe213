"""Class-weighted cross-entropy that ignores void, and soft IoU."""

from collections.abc import Iterable
from typing import Any

import keras
from keras import ops

from keras_msf.core import VOID
from keras_msf.layers.base import Tensor, constructor_arguments, register
from keras_msf.objectives.pixels import label_ids, sum_by_id


def _soft_iou_loss(ids: Tensor, labelled: Tensor, entropy: Tensor, log_probs: Tensor) -> Tensor:
    classes = log_probs.shape[-1]
    ids, labelled, entropy = (ops.reshape(plane, (-1,)) for plane in (ids, labelled, entropy))
    true, intersection = (sum_by_id(mass, ids, classes) for mass in (labelled, labelled * ops.exp(-entropy)))
    predicted = ops.matmul(labelled[None], ops.reshape(ops.exp(log_probs), (-1, classes)))[0]
    present = ops.cast(true > 0, "float32")
    iou = ops.divide_no_nan(intersection, true + predicted - intersection)
    return ops.divide_no_nan(ops.sum(present - iou), ops.sum(present))


@register
class SegmentationLoss(keras.losses.Loss):
    """The class-weighted mean cross-entropy of the labelled pixels, always in float32.

    It takes class ids [B, H, W], with 255 for void, and logits [B, H, W, classes]. A batch of void alone gives 0.

    Args:
        class_weights: A weight for each class, such as `records.class_weights`.
        reduction: As for any Keras loss.
        name: As for any Keras loss.
        overlap_weight: The weight of an added term, one minus the soft IoU averaged over the batch's classes.
        label_smoothing: The fraction of each label that is spread over all classes.

    Example:
        >>> labels, logits = np.uint8([[[0, 255]]]), np.zeros((1, 1, 2, 2), "float32")
        >>> round(float(msf.SegmentationLoss()(labels, logits)), 3)
        0.693
    """

    def __init__(
        self,
        class_weights: Iterable[float] | None = None,
        reduction: str | None = "sum_over_batch_size",
        name: str = "segmentation_loss",
        overlap_weight: float = 0.0,
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(name=name, reduction=reduction, dtype="float32")
        self.class_weights = None if class_weights is None else [float(weight) for weight in class_weights]
        self.overlap_weight = overlap_weight
        self.label_smoothing = label_smoothing

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        ids = label_ids(y_true, y_pred)
        labelled = ops.not_equal(ids, VOID)
        ids = ops.where(labelled, ids, 0)
        weights = ops.cast(labelled, "float32")
        losses = entropy = ops.sparse_categorical_crossentropy(ids, y_pred, from_logits=True)
        if self.label_smoothing or self.overlap_weight:
            log_probs = ops.log_softmax(y_pred)
            losses = (1 - self.label_smoothing) * entropy - self.label_smoothing * ops.mean(log_probs, axis=-1)
            losses += self.overlap_weight * _soft_iou_loss(ids, weights, entropy, log_probs)
        if self.class_weights is not None:
            if len(self.class_weights) != y_pred.shape[-1]:
                raise ValueError(f"Got {len(self.class_weights)} class weights for {y_pred.shape[-1]} classes.")
            weights = weights * ops.take(ops.convert_to_tensor(self.class_weights, "float32"), ids)
        # Keras averages over every pixel; this makes that the weighted mean over labelled ones.
        weights = ops.divide_no_nan(weights, ops.mean(weights))
        return weights * losses

    def get_config(self) -> dict[str, Any]:
        return constructor_arguments(self) | {"name": self.name}
