"""The Cityscapes benchmark's extra scores: IoU by category, and iIoU, which weights all instances equally."""

from typing import Any

import numpy as np

from keras_msf.core import Array
from keras_msf.core.scores import Confusion, named_scores
from keras_msf.data.cityscapes_labels import CLASSES, INSTANCES_PER_LABEL, LABELS

_CATEGORIES = tuple(dict.fromkeys(label.category for label in LABELS))
_IN_CATEGORY = np.array([[label.category == category for category in _CATEGORIES] for label in LABELS], np.int64)
_CLASS_OF = {label.label_id: class_id for class_id, label in enumerate(LABELS) if label.instance_pixels}
_HAS_INSTANCES = np.array([label.instance_pixels is not None for label in LABELS])


def _iiou(weighted: Array, counts: Array, has_instances: Array) -> Array:
    """True positives and false negatives are weighted. False positives belong to no instance, so are not."""
    union = weighted.sum(1) + counts.sum(0) - counts.diagonal()
    return np.divide(weighted.diagonal(), union, out=np.full(len(union), np.nan), where=has_instances & (union > 0))


def _mean(scores: Array) -> float | None:
    return None if np.isnan(scores).all() else float(np.nanmean(scores))


class CityscapesScores:
    def __init__(self) -> None:
        self._weighted = np.zeros((len(LABELS), len(LABELS)))
        self._has_instances = True

    def add(self, instances: Array | None, predicted: Array) -> None:
        if instances is None:
            self._has_instances = False
            return
        in_instance = instances > INSTANCES_PER_LABEL
        ids, rows = np.unique(instances[in_instance], return_inverse=True)
        counts = np.bincount(rows * len(LABELS) + predicted[in_instance], minlength=len(ids) * len(LABELS))
        for instance_id, pixels in zip(ids.tolist(), counts.reshape(-1, len(LABELS)), strict=True):
            if (class_id := _CLASS_OF.get(instance_id // INSTANCES_PER_LABEL)) is not None:
                self._weighted[class_id] += pixels / pixels.sum() * LABELS[class_id].instance_pixels

    def to_json(self, confusion: Confusion) -> dict[str, Any]:
        """Without instance ids in every frame, iIoU is left out."""
        categories = Confusion(len(_CATEGORIES))
        categories.counts = _IN_CATEGORY.T @ confusion.counts @ _IN_CATEGORY
        scores = {"category_miou": categories.miou, "category_iou": named_scores(_CATEGORIES, categories.class_iou)}
        if not self._has_instances:
            return scores
        by_class = _iiou(self._weighted, confusion.counts, _HAS_INSTANCES)
        weighted = _IN_CATEGORY.T @ self._weighted @ _IN_CATEGORY
        by_category = _iiou(weighted, categories.counts, _HAS_INSTANCES @ _IN_CATEGORY > 0)
        return scores | {
            "mean_iiou": _mean(by_class),
            "class_iiou": named_scores(CLASSES, by_class),
            "category_mean_iiou": _mean(by_category),
            "category_iiou": named_scores(_CATEGORIES, by_category),
        }
