"""What a network adds to every `fit`, so that the model that is saved is the one that was scored."""

import itertools
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from keras_msf.frames import fingerprints
from keras_msf.frames.errors import InputError
from keras_msf.frames.scores import Confusion
from keras_msf.models import fit_data
from keras_msf.models.norm_statistics import NormStatistics, learning_norms
from keras_msf.models.validation import Validator

if TYPE_CHECKING:
    from keras_msf.data.batches import Batches
    from keras_msf.models.network import SegmentationNetwork

_NORM_FRAMES, _NORM_BATCH = 64, 8


class FitHooks(keras.callbacks.Callback):
    """Notes the frames trained on, refreshes batch norm's statistics after each epoch, and corrects the val scores.

    `feed` turns validation batches into what `fit` takes.
    """

    def __init__(self, train: Any, validation: Any, feed: "Callable[[Batches], Any] | None" = None) -> None:
        super().__init__()
        self._train, self._validation = train, validation
        self._feed = feed or (lambda batches: batches.as_tf_dataset() if hasattr(validation, "batches") else batches)
        self.scored: Batches | None = None
        """The validation frames that the network has not trained on, if they are from records."""
        self.confusion: Confusion | None = None
        self._is_fresh = True

    def validation_data(self, network: "SegmentationNetwork", given: Any) -> Any:
        """Return `given` without the frames that the network will have trained on, or None if none is left."""
        self._trained_on = fingerprints.union(network.trained_on, fit_data.fingerprints_in(self._train))
        own = fit_data.own_batches(self._validation)
        # Whoever validates on the train split knows that it was trained on.
        for batches in (found for found in fit_data.batches_within(self._validation) if found.split != "train"):
            unseen = batches.records.scorable(batches.split, self._trained_on)
            if len(unseen) == len(batches.indices):
                self.scored = own
            elif own is None:
                raise InputError(
                    "Frames cannot be left out of a changed dataset. Give records.dataset(SPLIT) as it is."
                )
            else:
                self.scored = own.subset(unseen) if unseen else None
                return None if self.scored is None else self._feed(self.scored)
        return given

    @cached_property
    def _deployed(self) -> "SegmentationNetwork":
        """The network in float32 and on one device."""
        return self.model if self.model.compute_dtype == "float32" and self.model.replicas == 1 else self.model.clone()

    @cached_property
    def _statistics(self) -> NormStatistics:
        return NormStatistics(self._deployed)

    @cached_property
    def _validator(self) -> Validator:
        assert self.scored is not None
        return Validator(self._deployed, self.scored)

    def score(self, other: "SegmentationNetwork | None" = None) -> Confusion:
        """Score the network in training, or another."""
        assert self.scored is not None
        if other is not None:
            return Validator(other.clone(), self.scored).confusion()
        self._copy_weights()
        return self._validator.confusion()

    def _copy_weights(self) -> None:
        if self._deployed is not self.model:
            self._deployed.set_weights(self.model.get_weights())

    def _refresh_norms(self) -> None:
        if self._is_fresh:
            return
        self._is_fresh, norms = True, learning_norms(self.model)
        frames = list(fit_data.sample_inputs(self._train, _NORM_FRAMES)) if norms else []
        # A dataset's batches may differ in size.
        runs = (list(run) for _, run in itertools.groupby(frames, lambda frame: frame["rgb"].shape))
        groups = [
            run[start :: -(-len(run) // _NORM_BATCH)] for run in runs for start in range(-(-len(run) // _NORM_BATCH))
        ]
        if not groups:
            return
        for ours, theirs in zip(self.model.conv_blocks(), self._deployed.conv_blocks(), strict=True):
            if ours.use_norm and theirs.norm.trainable != ours.norm.trainable:
                theirs.norm.trainable = ours.norm.trainable
        self._copy_weights()
        batches = ({name: np.stack([frame[name] for frame in group]) for name in group[0]} for group in groups)
        for norm, (mean, variance) in zip(norms, self._statistics.measure(batches), strict=True):
            norm.moving_mean.assign(mean)
            norm.moving_variance.assign(variance)

    def on_train_begin(self, logs: Any = None) -> None:
        self.model.trained_on = self._trained_on

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._is_fresh = False

    def on_test_begin(self, logs: Any = None) -> None:
        self._refresh_norms()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._refresh_norms()
        metrics = (metric for outer in self.model.metrics for metric in getattr(outer, "metrics", [outer]))
        ours = {f"val_{metric.name}": metric.default_name for metric in metrics if hasattr(metric, "default_name")}
        if self.scored is not None and ours.keys() & logs.keys():
            self.confusion = self.score()
            logs.update({key: getattr(self.confusion, score) for key, score in ours.items()})
