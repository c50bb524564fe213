"""What all networks share: raw frames of any size in, float32 logits of that size out."""

import enum
import inspect
import json
import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import keras
from keras import ops

from keras_msf import layers
from keras_msf.core.classes import Classes, ClassesLike
from keras_msf.core.errors import InputError
from keras_msf.core.frame import Array, Frame, Size, resize_smooth
from keras_msf.core.model_info import DepthUse, ModelInfo, check_format_version
from keras_msf.imaging import fingerprints
from keras_msf.layers import ConvBlock
from keras_msf.layers.base import Tensor
from keras_msf.layers.resampling import crop
from keras_msf.models.backbones.checkpoint import Weights
from keras_msf.models.fitting.data import foreign_inputs, own_batches, split_off_validation
from keras_msf.models.fitting.hooks import FitHooks
from keras_msf.models.fitting.input_checks import check_frames
from keras_msf.models.preprocessing import clean_depth, normalise_depth, normalise_rgb, resize

FORMAT_VERSION = 1
MIN_SIDE = 32
# 200 MB of logits a frame: 1280x720 in 52 classes, or Cityscapes' 2048x1024 in 23.
MAX_LOGITS = 50_000_000


class Quantization(enum.Enum):
    STATIC = "static"
    DYNAMIC = "dynamic"


@contextmanager
def float32_policy() -> Iterator[None]:
    """Build networks in float32 inside the block, whatever the global policy is."""
    previous = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous)


def _conv_blocks_in(holder: object) -> list[ConvBlock]:
    """Search layers and their public attributes; Keras lists the sublayers of models only."""
    if isinstance(holder, ConvBlock):
        return [holder]
    if isinstance(holder, keras.Model):
        parts = holder.layers
    elif isinstance(holder, keras.Layer):
        parts = [value for name, value in vars(holder).items() if not name.startswith("_")]
    else:
        parts = holder if isinstance(holder, list) else []
    return [block for part in parts for block in _conv_blocks_in(part)]


class SegmentationNetwork(keras.Model):
    """Normalises and resizes frames, runs `body` at the working size, and resizes its logits back.

    Takes `{"rgb": uint8 [B, H, W, 3], "depth": float32 metres [B, H, W]}`. A subclass sets `body`, a
    functional model whose last output is the logits. Precision follows the global policy at the time
    of building and is not saved, so a file trained in bfloat16 runs at full speed anywhere.
    """

    network_name: ClassVar[str]
    body: keras.Model
    quantization: ClassVar[Quantization] = Quantization.STATIC
    temperature = 1.0

    def __init__(self, classes: ClassesLike, size: tuple[int, int], name: str | None, depth: str = "unused") -> None:
        # Depth keeps float32 until it is normalised.
        super().__init__(name=name, autocast=False)
        working_size = Size(*size).within_limit()
        if min(working_size) < MIN_SIDE:
            raise InputError(f"The working size needs sides of {MIN_SIDE} or more; got {working_size}.")
        self.info = ModelInfo(self.network_name, Classes.of(classes), working_size, DepthUse(depth))
        self.trained_on = fingerprints.stack([])
        """The fingerprints of the frames that it has trained on."""

    def __call__(self, frames: Any, *arguments: Any, **options: Any) -> Any:
        check_frames(frames, self.uses_depth)
        return super().__call__(frames, *arguments, **options)

    def _check_first_batch(self, data: Any) -> None:
        """Inside the graph that Keras compiles, values cannot be seen."""
        if own_batches(data) is None:
            for frames in foreign_inputs(data, steps=1):
                check_frames(frames, self.uses_depth)

    def predict(self, x: Any, *arguments: Any, **options: Any) -> Any:
        self._check_first_batch(x)
        return super().predict(x, *arguments, **options)

    def predict_on_batch(self, x: Any) -> Any:
        self._check_first_batch(x)
        return super().predict_on_batch(x)

    def evaluate(self, x: Any = None, *arguments: Any, **options: Any) -> Any:
        self._check_first_batch(x)
        return super().evaluate(x, *arguments, **options)

    def train_on_batch(self, x: Any, *arguments: Any, **options: Any) -> Any:
        self._check_first_batch(x)
        return super().train_on_batch(x, *arguments, **options)

    def load_weights(self, filepath: Any, *arguments: Any, **options: Any) -> None:
        """A `.keras` file also says which frames its weights were trained on."""
        super().load_weights(filepath, *arguments, **options)
        if str(filepath).endswith(".keras"):
            with zipfile.ZipFile(filepath) as archive:
                config = json.loads(archive.read("config.json"))["config"]
            self.trained_on = fingerprints.union(self.trained_on, fingerprints.from_text(config.get("trained_on", "")))

    def fit(self, *arguments: Any, **options: Any) -> Any:
        """Keras's `fit`, which here also keeps val scores, batch norm's statistics and `trained_on` true."""
        call = inspect.signature(super().fit).bind(*arguments, **options).arguments
        self._check_first_batch(call.get("x"))
        call |= split_off_validation(call)
        callbacks = call.get("callbacks") or []
        callbacks = keras.tree.flatten(getattr(callbacks, "callbacks", callbacks))
        given = call.get("validation_data")
        hooks = next((one for one in callbacks if isinstance(one, FitHooks)), None) or FitHooks(call.get("x"), given)
        # Early, so that the other callbacks see its scores and statistics, but after one that swaps the weights.
        others = [callback for callback in callbacks if callback is not hooks]
        swaps = [callback for callback in others if isinstance(callback, keras.callbacks.SwapEMAWeights)]
        call["callbacks"] = [*swaps, hooks, *(callback for callback in others if callback not in swaps)]
        call["validation_data"] = hooks.validation_data(self, given, call.get("steps_per_epoch"))
        return super().fit(**call)

    @property
    def uses_depth(self) -> bool:
        return self.info.uses_depth

    @property
    def classes(self) -> Classes:
        return self.info.classes

    @property
    def size(self) -> Size:
        """The working size: (width, height)."""
        return self.info.working_size

    def set_body(self, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        self.body = keras.Model(inputs, outputs, name="body")
        self.build(None)

    def body_input(self, channels: int, name: str) -> Tensor:
        return keras.Input((self.size.height, self.size.width, channels), name=name)

    def build(self, input_shape: Any) -> None:
        """The body has a fixed size, so it is built already."""

    def normalise(self, frames: dict[str, Tensor]) -> list[Tensor]:
        """Return the body's inputs."""
        width, height = self.size
        rgb = resize(ops.cast(frames["rgb"], "float32"), height, width, "bilinear")
        inputs = [normalise_rgb(rgb)]
        if self.uses_depth:
            if "depth" not in frames:
                raise InputError(f"{type(self).__name__} needs depth, and these frames have none. Use MSFNetFast.")
            inputs.append(normalise_depth(clean_depth(frames["depth"], self.size)))
        return inputs

    def shrink(self, frame: Frame) -> dict[str, Array]:
        """Return a frame's inputs at the sizes that `normalise` would give them, and like it, without rounding."""
        return frame.resized(self.size).inputs | {"rgb": resize_smooth(frame.rgb.astype("float32"), self.size)}

    def _outputs(self, frames: dict[str, Tensor], training: bool | None) -> list[Tensor]:
        outputs = keras.tree.flatten(self.body(self.normalise(frames), training=training))
        *side_logits, logits = (ops.cast(output, "float32") for output in outputs)
        # Decoders round odd lengths up.
        return [
            *side_logits,
            crop(logits, min(self.size.height, logits.shape[1]), min(self.size.width, logits.shape[2])),
        ]

    def coarse_logits(self, frames: dict[str, Tensor], training: bool | None = False) -> Tensor:
        """Return the logits at the size at which the body gives them."""
        return self._outputs(frames, training)[-1]

    def affordable_size(self, height: Any, width: Any) -> tuple[Any, Any]:
        """Return a frame's height and width, reduced if its logits would pass `MAX_LOGITS`. They may be tensors."""
        max_pixels = max(MAX_LOGITS / len(self.classes), self.size.width * self.size.height)
        if isinstance(height, int) and isinstance(width, int):
            zoom = min(1.0, math.sqrt(max_pixels / (height * width)))
            return math.ceil(height * zoom), math.ceil(width * zoom)
        sides = ops.cast(ops.stack([height, width]), "float32")
        sides = ops.cast(ops.ceil(sides * ops.minimum(1.0, ops.sqrt(max_pixels / ops.prod(sides)))), "int32")
        return sides[0], sides[1]

    def decision_size(self, height: Any, width: Any) -> tuple[Any, Any]:
        """Return the height and width at which a deployed model chooses the classes of such a frame."""
        return self.affordable_size(height, width)

    def all_logits(self, frames: dict[str, Tensor], training: bool | None) -> list[Tensor]:
        """Return any side outputs at their own sizes, then the logits at the frames' size."""
        *side_logits, logits = self._outputs(frames, training)
        _, height, width, _ = ops.shape(frames["rgb"])
        return [*side_logits, resize(logits, height, width, "bilinear")]

    def call(self, frames: dict[str, Tensor], training: bool | None = None) -> Tensor:
        return self.all_logits(frames, training)[-1]

    def compute_output_shape(self, input_shape: dict[str, Any]) -> tuple[Any, ...]:
        return (*input_shape["rgb"][:3], len(self.classes))

    def _replicas(self) -> tuple[int, int]:
        """Return how many devices train this network in all, and how many of them are on this machine."""
        strategy = getattr(self, "distribute_strategy", None)
        if not strategy or strategy.num_replicas_in_sync == 1:
            return 1, 1
        return strategy.num_replicas_in_sync, len(strategy.extended.worker_devices)

    @property
    def replicas(self) -> int:
        return self._replicas()[0]

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        """TensorFlow's `fit` calls this first. Keras's own averages a batch over devices, and fails across machines."""
        replicas, _ = self._replicas()
        if replicas > 1:
            for block in (block for block in self.conv_blocks() if block.use_norm):
                block.norm.replicas = replicas
            if iterator is not None:
                *_, batches = next(iter(iterator))
                iterator, data_batch = None, self.distribute_strategy.experimental_local_results(next(batches))[0]
        super()._maybe_symbolic_build(iterator, data_batch)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> dict[str, Tensor]:
        results = super().compute_metrics(x, y, y_pred, sample_weight)
        replicas, local = self._replicas()
        # Across machines, `fit` averages each result along its first axis, which a scalar lacks.
        return {name: ops.expand_dims(value, 0) for name, value in results.items()} if replicas > local else results

    def valid_size(self, width: float, height: float) -> Size:
        return Size(*(max(MIN_SIDE, round(side)) for side in (width, height)))

    def float_layers(self) -> list[keras.Layer]:
        kinds = (layers.WaveletFusion, layers.DWTBlock, layers.NSCTPooling)
        return [layer for layer in self.body.layers if isinstance(layer, kinds)]

    def scaled_size(self, scale: float) -> Size:
        """Return the working size nearest to this multiple of its own."""
        return Size(*(max(MIN_SIDE, round(side * scale)) for side in self.size))

    def clone(self, size: tuple[int, int] | None = None) -> Self:
        """Return an uncompiled float32 network with the same weights, and with another working `size` if given."""
        with float32_policy():
            twin = type(self).from_config(self.get_config() | {"size": size or self.size})
        twin.set_weights(self.get_weights())
        return twin

    def body_weights(self) -> dict[str, keras.Variable]:
        """Return the body's weights, under names that any build of this network shares."""
        return {
            f"{layer.name}/{index}": weight for layer in self.body.layers for index, weight in enumerate(layer.weights)
        }

    def seed_variables(self) -> list[keras.Variable]:
        """Return dropout's random state, which Keras does not save."""
        return [variable for variable in self.variables if variable.name == "seed_generator_state"]

    def conv_blocks(self) -> list[ConvBlock]:
        return _conv_blocks_in(self.body)

    def folded(self) -> Self:
        """Return a float32 copy for inference, with every batch norm folded into its convolution."""
        twin = self.clone()
        for block in twin.conv_blocks():
            block.fold()
        return twin

    def get_config(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            **self.classes.to_json(),
            "size": list(self.size),
            "trained_on": fingerprints.to_text(self.trained_on),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], weights: Weights = None) -> Self:
        check_format_version(config, FORMAT_VERSION, "The model")
        arguments = {
            key: value for key, value in config.items() if key not in ("format_version", "colours", "trained_on")
        }
        # By default nothing is downloaded, since the saved weights follow.
        arguments |= {"classes": Classes.from_json(config), "weights": weights}
        network = cls(**arguments)
        network.trained_on = fingerprints.from_text(config.get("trained_on", ""))
        return network
