"""Keras's `fit`, `predict`, `export` and the rest, for a model whose inputs are frames."""

import hashlib
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras

from keras_msf.core import Array, InputError, ModelInfo
from keras_msf.core.catalog import read_config
from keras_msf.imaging import fingerprints
from keras_msf.layers import ConvBlock
from keras_msf.layers.base import Tensor
from keras_msf.models.fitting import inputs
from keras_msf.models.fitting.data import own_batches, split_off_validation, user_batches
from keras_msf.models.fitting.distribution import DistributedModel, synchronise_overflow_check
from keras_msf.models.fitting.hooks import FitHooks
from keras_msf.models.preprocessing import resize_like
from keras_msf.objectives.losses import SegmentationLoss
from keras_msf.objectives.smoothness import smoothness_loss

FRAME_LISTS = ("trained_on", "teacher_trained_on")
_DISTILLATION = keras.distillation.LogitsDistillation(temperature=2.0)
_SMOOTHNESS_WEIGHT = 25.0


def find_layers(parent: object, kind: Any) -> list[Any]:
    """Search layers and their public attributes, since Keras lists the sublayers of models only."""
    if isinstance(parent, kind):
        return [parent]
    if isinstance(parent, keras.Model):
        children = parent.layers
    elif isinstance(parent, keras.Layer):
        children = [value for name, value in vars(parent).items() if not name.startswith("_")]
    else:
        children = parent if isinstance(parent, list) else []
    return list(dict.fromkeys(layer for child in children for layer in find_layers(child, kind)))


def weights_digest(model: keras.Model) -> str:
    digest = hashlib.sha256()
    for weights in model.get_weights():
        digest.update(weights.tobytes())
    return digest.hexdigest()


class FrameModel(DistributedModel):
    info: ModelInfo
    body: keras.Model
    temperature = 1.0
    logit_shifts: tuple[float, ...] = ()
    """What the body's logits include for sparse labels, and further training removes. See class_priors.py."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.trained_on = fingerprints.stack([])
        """The fingerprints of the frames that it has trained on."""
        self.teacher_trained_on = fingerprints.stack([])
        self._takes_bare_colour = False

    @property
    def known_frames(self) -> Array:
        """The frames that cannot score it once it is deployed. What a teacher learnt may have reached it too."""
        return fingerprints.union(self.trained_on, self.teacher_trained_on)

    def find_layers(self, kind: Any) -> list[Any]:
        return find_layers(self.body, kind)

    def conv_blocks(self) -> list[ConvBlock]:
        return self.find_layers(ConvBlock)

    def seed_variables(self) -> list[keras.Variable]:
        """Return dropout's random state, which Keras does not save."""
        return [variable for variable in self.variables if variable.name == "seed_generator_state"]

    def set_weights(self, weights: Any) -> None:
        super().set_weights(weights)
        self.refresh_constants()

    def copy_state_to(self, other: "FrameModel") -> None:
        """Give a clone these weights, and what describes them."""
        other.set_weights(self.get_weights())
        other.temperature, other.logit_shifts = self.temperature, tuple(self.logit_shifts)

    def refresh_constants(self) -> None:
        """Call this after assigning weights: Keras's `Normalization` computes with a copy of its own."""
        for layer in self.find_layers(keras.layers.Normalization):
            layer.finalize_state()

    def __call__(self, x: Any, *arguments: Any, **options: Any) -> Any:
        frames = inputs.checked_frames(x, self.info)
        self._takes_bare_colour = not keras.tree.is_nested(x)
        return super().__call__(frames, *arguments, **options)

    def label_loss(self, x: Any, labels: Any, logits: Tensor, sample_weight: Any, training: bool) -> Tensor:
        return super().compute_loss(x, labels, logits, sample_weight, training)

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        """Return the compiled loss on the labels, plus the KL divergence from any teacher's logits.

        Those may have any size. Pixels where they are all 0, such as padding, are left out. Targets that are strokes
        carry `colours` at the logits' size, and add the smoothness loss.
        """
        targets = inputs.as_targets(y)
        if sample_weight is not None and len(sample_weight.shape) == 1:
            sample_weight = sample_weight[:, None, None] * keras.ops.ones_like(y_pred[..., 0], sample_weight.dtype)
        loss = self.label_loss(x, targets["labels"], y_pred, sample_weight, training)
        if "teacher_logits" in targets:
            teacher = resize_like(keras.ops.cast(targets["teacher_logits"], "float32"), y_pred)
            has_opinion = keras.ops.max(keras.ops.abs(teacher), -1, keepdims=True) > 0
            teacher = keras.ops.where(has_opinion, teacher, keras.ops.stop_gradient(y_pred))
            loss += _DISTILLATION.compute_loss(teacher, y_pred) / self.replicas
        if "colours" in targets:
            loss += _SMOOTHNESS_WEIGHT * smoothness_loss(targets["colours"], targets["labels"], y_pred) / self.replicas
        return loss

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> dict[str, Tensor]:
        return super().compute_metrics(x, inputs.as_targets(y)["labels"], y_pred, sample_weight)

    @contextmanager
    def _checking(self, x: Any, y: Any = None, needs_labels: bool = True) -> Iterator[None]:
        """Check the first batch here, because values cannot be seen inside the graph that Keras compiles."""
        if needs_labels:
            inputs.check_loss(getattr(self, "loss", None))
        if own_batches(x) is None:
            for frames, targets in user_batches(x, y, steps=1):
                frames = inputs.checked_frames(frames, self.info)
                if not needs_labels:
                    inputs.check_no_depth_among_targets(targets, frames, self.info)
                elif isinstance(getattr(self, "loss", None), SegmentationLoss):
                    inputs.check_labels(targets, frames, self.info)
        try:
            yield
        except BaseException:
            # A `tf.function` whose first trace failed refuses to create the variables that the next one needs.
            self.train_function = self.test_function = self.predict_function = None
            raise

    def predict(self, x: Any, *arguments: Any, **options: Any) -> Any:
        with self._checking(x, needs_labels=False):
            # Keras would take an (rgb, depth) tuple for inputs and targets.
            return super().predict(list(x) if isinstance(x, tuple) else x, *arguments, **options)

    def predict_on_batch(self, x: Any) -> Any:
        with self._checking(x, needs_labels=False):
            return super().predict_on_batch(x)

    def evaluate(self, x: Any = None, y: Any = None, *arguments: Any, **options: Any) -> Any:
        with self._checking(x, y):
            return super().evaluate(x, y, *arguments, **options)

    def train_on_batch(self, x: Any, y: Any = None, *arguments: Any, **options: Any) -> Any:
        with self._checking(x, y):
            return super().train_on_batch(x, y, *arguments, **options)

    def fit(self, *arguments: Any, **options: Any) -> Any:
        """Keras's `fit`, with `FitHooks` added."""
        call = inspect.signature(super().fit).bind(*arguments, **options).arguments
        if call.get("class_weight"):
            raise InputError(
                "Keras's class_weight weights frames, not pixels. Use msf.SegmentationLoss(class_weights)."
            )
        with self._checking(call.get("x"), call.get("y")):
            if self.replicas > 1:
                self._synchronise_replicas()
            call |= split_off_validation(call)
            callbacks = call.get("callbacks") or []
            callbacks = keras.tree.flatten(getattr(callbacks, "callbacks", callbacks))
            validation = call.get("validation_data")
            given = (callback for callback in callbacks if isinstance(callback, FitHooks))
            hooks = next(given, None) or FitHooks(call.get("x"), validation)
            # The hooks go first, so that other callbacks see their scores, but after one that swaps the weights.
            swaps = [callback for callback in callbacks if isinstance(callback, keras.callbacks.SwapEMAWeights)]
            call["callbacks"] = list(dict.fromkeys([*swaps, hooks, *callbacks]))
            call["validation_data"] = hooks.unseen_validation_data(self, validation, call.get("steps_per_epoch"))
            trained_before = self.trained_on
            try:
                return super().fit(**call)
            finally:
                if not hooks.has_trained:
                    self.trained_on = trained_before

    def _synchronise_replicas(self) -> None:
        for block in self.conv_blocks():
            if block.use_norm:
                block.norm.synchronized = True
        if isinstance(getattr(self, "optimizer", None), keras.optimizers.LossScaleOptimizer):
            synchronise_overflow_check(self.optimizer)

    def load_weights(self, filepath: Any, *arguments: Any, **options: Any) -> None:
        """A `.keras` file also holds its weights' temperature, and the frames that they were trained on."""
        super().load_weights(filepath, *arguments, **options)
        if str(filepath).endswith(".keras"):
            _, config = read_config(filepath)
            self.temperature = config.get("temperature", 1.0)
            self.logit_shifts = tuple(config.get("logit_shifts", ()))
            self.add_known_frames(config)

    def add_known_frames(self, config: dict[str, Any]) -> None:
        for key in FRAME_LISTS:
            setattr(self, key, fingerprints.union(getattr(self, key), fingerprints.from_text(config.get(key, ""))))

    def export(
        self,
        filepath: Any,
        format: str = "tf_saved_model",
        verbose: Any = None,
        input_signature: Any = None,
        **options: Any,
    ) -> None:
        """Keras's own export, of a function from frames to logits.

        For `Segmenter`, serving or int8, use `msf.export_model`.

        Args:
            filepath: Where to write.
            format: Any of Keras's formats. A SavedModel takes frames of any size, and the others the working size.
            verbose: Whether Keras prints a summary.
            input_signature: By default, uint8 colour alone if the model was last called that way, and otherwise a
                dict with `rgb` and, if the network uses it, float32 `depth`.
            **options: Passed on to Keras.
        """
        if input_signature is None:
            shape = (None, None, None) if format == "tf_saved_model" else (1, *self.info.working_size[::-1])
            specs = {"rgb": keras.InputSpec("uint8", (*shape, 3), name="rgb")}
            if self.info.uses_depth:
                specs["depth"] = keras.InputSpec("float32", shape, name="depth")
            input_signature = [specs["rgb"] if self._takes_bare_colour else specs]
        super().export(filepath, format, verbose, input_signature, **options)
