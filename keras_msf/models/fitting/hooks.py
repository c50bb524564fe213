"""What a network adds to every `fit`, so that the model that is saved is the one that was scored."""

import itertools
import math
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from keras_msf.core import InputError, logger
from keras_msf.core.scores import Confusion
from keras_msf.data.pipeline.batches import Batches
from keras_msf.imaging import fingerprints
from keras_msf.models.fitting import data
from keras_msf.models.fitting.class_priors import prior_shifts, set_shifts
from keras_msf.models.fitting.compiled import CompiledFunction
from keras_msf.models.fitting.inputs import as_frames
from keras_msf.models.fitting.norm_statistics import NormStatistics, trainable_norms
from keras_msf.models.fitting.validation import Validator

if TYPE_CHECKING:
    from keras_msf.models.network import SegmentationNetwork

_NORM_FRAMES, _NORM_BATCH = 64, 8


class FitHooks(keras.callbacks.Callback):
    """Records the training frames, refreshes batch norm's statistics after each epoch, and corrects the val scores.

    `feed` turns validation batches into what `fit` takes. Keras's own pass over them adds only the loss to our scores,
    so `loss_frames` may limit it to that many, evenly spread.
    """

    def __init__(
        self, train: Any, validation: Any, feed: Callable[[Batches], Any] | None = None, loss_frames: int | None = None
    ) -> None:
        super().__init__()
        self._train, self._validation, self._loss_frames = train, validation, loss_frames
        self._feed = feed or (lambda batches: batches.as_tf_dataset() if hasattr(validation, "batches") else batches)
        self.scored: Batches | None = None
        """The validation frames that the network has not trained on, if they are from records."""
        self.confusion: Confusion | None = None
        self.has_trained = False
        self._norms_are_current = True

    def unseen_validation_data(self, network: Any, given: Any, steps_per_epoch: int | None) -> Any:
        """Return `given` without the frames that the network will have trained on, or None if none is left."""
        self._survey = data.survey(self._train, steps_per_epoch, _NORM_FRAMES if trainable_norms(network) else 0)
        self._trained_on = fingerprints.union(network.trained_on, self._survey.fingerprints)
        if isinstance(given, tuple | list):
            return self._unseen_arrays(given)
        own = data.own_batches(self._validation)
        # Someone who validates on the training data itself wants to know how well it is fitted.
        training = {(batches.records.folder, batches.split) for batches in data.batches_within(self._train)}
        for batches in data.batches_within(self._validation):
            if (batches.records.folder, batches.split) in training:
                continue
            unseen = batches.records.scorable(batches.split, self._trained_on)
            if len(unseen) == len(batches.indices):
                self.scored = own
            elif own is None:
                raise InputError(
                    "The model trained on some validation frames, which cannot be left out of a changed dataset. "
                    "Give records.dataset(SPLIT) as it is."
                )
            else:
                self.scored = own.subset(unseen) if unseen else None
                given = None if self.scored is None else self._feed(self.scored)
        if self.scored is not None and self._loss_frames:
            step = math.ceil(len(self.scored.indices) / self._loss_frames)
            return self._feed(self.scored.subset(self.scored.indices[::step].tolist()))
        return given

    def _unseen_arrays(self, given: Any) -> Any:
        validation = data.fingerprints_of(as_frames(given[0])["rgb"])
        seen = fingerprints.among(validation, self._trained_on)
        if not seen.any() or np.array_equal(fingerprints.union(validation), self._survey.fingerprints):
            return given
        logger.warning(
            f"The model has trained or will train on {seen.sum():,} of the {len(seen):,} validation frames, so those "
            "are not scored. For a true score, validate on other frames."
        )
        return None if seen.all() else keras.tree.map_structure(lambda part: np.asarray(part)[~seen], given)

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
        """Score and calibrate the network in training, or score another."""
        assert self.scored is not None
        if other is not None:
            return Validator(other.clone(), self.scored).measure()[0]
        self._copy_weights()
        confusion, self.model.temperature = self._validator.measure()
        return confusion

    def _copy_weights(self) -> None:
        if self._deployed is not self.model:
            self.model.copy_state_to(self._deployed)

    def _refresh_norms(self) -> None:
        if self._norms_are_current:
            return
        self._norms_are_current, norms = True, trainable_norms(self.model)
        frames = sorted(self._survey.sample, key=lambda frame: frame["rgb"].shape)
        # A dataset's batches may differ in size.
        groups = []
        for _, same_size in itertools.groupby(frames, lambda frame: frame["rgb"].shape):
            members = list(same_size)
            count = math.ceil(len(members) / _NORM_BATCH)
            groups += [members[start::count] for start in range(count)]
        if not (groups and norms):
            return
        for block, deployed in zip(self.model.conv_blocks(), self._deployed.conv_blocks(), strict=True):
            if block.use_norm and deployed.norm.trainable != block.norm.trainable:
                deployed.norm.trainable = block.norm.trainable
        self._copy_weights()
        batches = ({name: np.stack([frame[name] for frame in group]) for name in group[0]} for group in groups)
        for norm, (mean, variance) in zip(norms, self._statistics.measure(batches), strict=True):
            norm.moving_mean.assign(mean)
            norm.moving_variance.assign(variance)

    @cached_property
    def _logits(self) -> CompiledFunction:
        return CompiledFunction(self._deployed, self._deployed.coarse_logits)

    def _correct_for_sparse_labels(self) -> None:
        own = data.own_batches(self._train)
        if own is None or not self._survey.sample or self.model.logit_shifts or self.model.classifier_bias() is None:
            return
        if not own.records.is_sparse(own.split):
            return
        pixels = np.array(list(own.records.manifest.splits[own.split].class_pixels.values()))
        weights = pixels * np.array(getattr(self.model.loss, "class_weights", None) or 1.0)
        self._copy_weights()
        set_shifts(self.model, prior_shifts(map(self._logits.on_frame, self._survey.sample), weights))

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self.model.logit_shifts:
            set_shifts(self.model, None)

    def on_train_begin(self, logs: Any = None) -> None:
        self.model.trained_on = self._trained_on

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.has_trained, self._norms_are_current = True, False

    def _our_metrics(self) -> dict[str, str]:
        """Return the name of the score that each of our metrics logs."""
        metrics = (metric for outer in self.model.metrics for metric in getattr(outer, "metrics", [outer]))
        return {f"val_{metric.name}": metric.default_name for metric in metrics if hasattr(metric, "default_name")}

    def on_test_begin(self, logs: Any = None) -> None:
        self._refresh_norms()
        self._correct_for_sparse_labels()
        if self.scored is not None and self._our_metrics():
            self.confusion = self.score()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._refresh_norms()
        self._correct_for_sparse_labels()
        if self.confusion:
            logs.update(
                {key: getattr(self.confusion, name) for key, name in self._our_metrics().items() if key in logs}
            )

    def on_train_end(self, logs: Any = None) -> None:
        # Keras has just replaced the weights with their moving averages.
        if self.model.optimizer.use_ema:
            self._norms_are_current = False
            self._refresh_norms()
