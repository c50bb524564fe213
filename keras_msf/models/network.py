"""What all networks share, and the questions that training and export ask of one."""

import enum
import inspect
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import keras
from keras import ops

from keras_msf import layers
from keras_msf.core import Array, Classes, ClassesLike, DepthUse, Frame, ModelInfo, Size, resize_smooth
from keras_msf.core.catalog import NETWORKS, check_size, round_size
from keras_msf.core.groups import ClassGroups
from keras_msf.core.model_info import FORMAT_VERSION, check_format_version
from keras_msf.data.pipeline.points import PointGrid
from keras_msf.imaging import fingerprints
from keras_msf.layers.base import Tensor, constructor_arguments
from keras_msf.layers.resampling import crop
from keras_msf.models.backbones import make_backbone
from keras_msf.models.backbones.backbone import BACKBONE_PREFIX
from keras_msf.models.backbones.pretrained import Weights
from keras_msf.models.decision import Guide, merge_logits
from keras_msf.models.fitting.frame_model import FRAME_LISTS, FrameModel
from keras_msf.models.preprocessing import normalise_depth, normalise_rgb, resize, resize_like

# 200 MB of logits a frame: 1280x720 in 52 classes, or Cityscapes' 2048x1024 in 23.
MAX_LOGITS = 50_000_000
_STATE_KEYS = ("temperature", "source_temperature", "logit_shifts")


class Quantization(enum.Enum):
    """How a network becomes int8."""

    STATIC = "activations get fixed ranges, from calibration frames"
    DYNAMIC = "activations are quantised as it runs"


@dataclass(frozen=True)
class FrozenEncoder:
    """The part of a network that does not learn, so that its output can be cached."""

    model: keras.Model
    encode: Callable[[dict[str, Tensor]], Tensor]
    """From frames to tokens."""
    rgb_size: Size
    """The size at which the rest of the network needs colour."""
    point_grid: PointGrid
    """It needs depth and labels at this grid's pixels."""


def weights_by_layer(found: Iterable[keras.Layer]) -> dict[str, keras.Variable]:
    return {f"{layer.name}/{index}": weight for layer in found for index, weight in enumerate(layer.weights)}


@contextmanager
def float32_policy() -> Iterator[None]:
    """Build networks in float32 inside the block, whatever the global policy is."""
    previous = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous)


class SegmentationNetwork(FrameModel):
    """The base class of all networks: a `keras.Model` from raw frames of any size to float32 logits of that size.

    It normalises the frames, runs `body` at the working size, and resizes its logits back. Precision follows the
    global policy at the time of building and is not saved, so a model trained in bfloat16 runs anywhere.

    It takes colour as [B, H, W, 3] from 0 to 255, and depth as float metres [B, H, W] or [B, H, W, 1]. Give the colour
    alone, `(rgb, depth)` or `{"rgb": rgb, "depth": depth}`.

    Args:
        classes: The classes, their names or their number.
        size: The working (width, height).
        name: The Keras model's name.
        depth: What it does with depth: "unused", "optional" or "required".

    Attributes:
        classes: The classes' names and colours.
        size: The working (width, height).
        body: The functional model that runs at the working size. Its last output is the logits.
        temperature: What the logits are divided by before a deployed model takes their softmax.

    Example:
        >>> model.predict((rgb[None], depth[None]), verbose=0).shape
        (1, 48, 64, 6)
    """

    network_name: ClassVar[str]
    quantization: ClassVar[Quantization] = Quantization.STATIC
    parameter_groups: ClassVar[dict[str, str]] = {"backbone": BACKBONE_PREFIX, "norm": "/norm/|classifier/"}
    """Patterns for the paths of variables that a recipe may give their own learning rate."""
    can_change_classes: ClassVar[bool] = True
    size_multiple = 1
    source_temperature = 1.0
    """In a merged network, the temperature at which the old classes' probabilities are summed."""

    def __init__(self, classes: ClassesLike, size: tuple[int, int], name: str | None, depth: str = "unused") -> None:
        # Depth stays float32 until it is normalised.
        super().__init__(name=name, autocast=False)
        check_size(Size(*size), self.size_multiple)
        self.info = ModelInfo(self.network_name, Classes.of(classes), Size(*size), DepthUse(depth))

    @property
    def classes(self) -> Classes:
        return self.info.classes

    @property
    def size(self) -> Size:
        return self.info.working_size

    @property
    def uses_depth(self) -> bool:
        return self.info.uses_depth

    def make_backbone(self, name: str, **options: Any) -> Any:
        return make_backbone(NETWORKS[self.network_name].backbone_spec(name), **options)

    def body_input(self, channels: int, name: str) -> Tensor:
        return keras.Input((self.size.height, self.size.width, channels), name=name)

    def set_body(self, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        self.body = keras.Model(inputs, outputs, name="body")
        self.build(None)

    def build(self, input_shape: Any) -> None:
        """The body has a fixed size, so it is built already."""

    def normalise(self, frames: dict[str, Tensor]) -> list[Tensor]:
        """Return the body's inputs."""
        rgb = normalise_rgb(resize(ops.cast(frames["rgb"], "float32"), *self.size[::-1], "bilinear"))
        return [rgb, normalise_depth(frames, self.size)] if self.uses_depth else [rgb]

    def resized_inputs(self, frame: Frame) -> dict[str, Array]:
        """Return a frame's inputs at the sizes that `normalise` would give them, and like it, without rounding."""
        return frame.resized(self.size).inputs | {"rgb": resize_smooth(frame.rgb.astype("float32"), self.size)}

    def body_logits(self, frames: dict[str, Tensor], training: bool | None) -> list[Tensor]:
        """Return those of any auxiliary heads, then the main ones, at the sizes at which the body gives them."""
        outputs = keras.tree.flatten(self.body(self.normalise(frames), training=training))
        *auxiliary, logits = map(self.class_logits, outputs)
        return [*auxiliary, self.without_padding(logits)]

    def class_logits(self, output: Tensor) -> Tensor:
        """Turn an output of the body into float32 logits of `classes`."""
        logits = ops.cast(output, "float32")
        return merge_logits(logits / self.source_temperature, self.info.groups.members) if self.info.groups else logits

    @property
    def body_classes(self) -> tuple[str, ...]:
        """The classes that the body scores. In a merged network they are the old ones."""
        return self.info.groups.sources if self.info.groups else self.classes.names

    def without_padding(self, logits: Tensor) -> Tensor:
        """Our decoders round odd lengths up."""
        return crop(logits, min(self.size.height, logits.shape[1]), min(self.size.width, logits.shape[2]))

    def coarse_logits(self, frames: dict[str, Tensor], training: bool | None = False) -> Tensor:
        return self.body_logits(frames, training)[-1]

    def guided_logits(self, frames: dict[str, Tensor], training: bool | None = False) -> tuple[Tensor, Guide | None]:
        """Return the coarse logits, and any guide for upsampling them."""
        return self.coarse_logits(frames, training), None

    def fine_logits(self, frames: dict[str, Tensor], training: bool | None = False) -> Tensor:
        """Return the logits at the largest size that is learnt."""
        logits, guide = self.guided_logits(frames, training)
        return guide.layer.upsample(logits, guide.cells, frames.get("points")) if guide else logits

    def call(self, frames: dict[str, Tensor], training: bool | None = None) -> Tensor:
        return resize_like(self.fine_logits(frames, training), frames["rgb"])

    def compute_output_shape(self, input_shape: dict[str, Any]) -> tuple[Any, ...]:
        return (*input_shape["rgb"][:3], len(self.classes))

    def valid_size(self, width: float, height: float) -> Size:
        """Return the nearest working size that this kind of network takes."""
        return round_size(width, height, self.size_multiple)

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
        """Return the height and width at which a deployed model takes the argmax, for a frame of this size."""
        return self.affordable_size(height, width)

    def classifier_bias(self) -> keras.Variable | None:
        """Return the variable that is added to the logits last, if the network knows it."""
        return None

    def float_layers(self) -> list[keras.Layer]:
        """Return what static quantisation leaves in float: sub-bands would be rounded many times, and cost little."""
        return self.find_layers(layers.WaveletFusion | layers.DWTBlock | layers.NSCTPooling)

    @property
    def point_grid(self) -> PointGrid | None:
        """The grid from which training may sample `points`, if the network takes them."""
        return None

    @property
    def frozen_encoder(self) -> FrozenEncoder | None:
        return None

    def clone(self, size: tuple[int, int] | None = None) -> Self:
        """Copy the network.

        Args:
            size: Another working (width, height).

        Returns:
            An uncompiled float32 network with the same weights.
        """
        with float32_policy():
            clone = type(self).from_config(self.get_config() | {"size": size or self.size})
        clone.set_weights(self.get_weights())
        return clone

    def inference_clone(self) -> Self:
        """Return the copy that `folded` starts from."""
        return self.clone()

    def folded(self) -> Self:
        """Copy the network for inference.

        Returns:
            A float32 network with every batch norm folded into its convolution.
        """
        clone = self.inference_clone()
        for block in clone.conv_blocks():
            block.fold()
        return clone

    def learnt_weights(self) -> dict[str, keras.Variable]:
        """Return what a preset stores, under names that any build of this network shares."""
        return weights_by_layer(self.body.layers)

    def encoder_weights(self) -> list[keras.Variable]:
        """Return the others, which are a pretrained encoder's."""
        learnt = set(map(id, self.learnt_weights().values()))
        return [weight for weight in self.weights if id(weight) not in learnt]

    def get_config(self) -> dict[str, Any]:
        """It holds each constructor argument that a subclass keeps as an attribute of the same name."""
        groups = self.info.groups
        return constructor_arguments(self) | {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            **self.classes.to_json(),
            "size": list(self.size),
            "temperature": self.temperature,
            "logit_shifts": list(self.logit_shifts),
            **{key: fingerprints.to_text(getattr(self, key)) for key in FRAME_LISTS},
            **(groups.to_json() | {"source_temperature": self.source_temperature} if groups else {}),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], weights: Weights = None) -> Self:
        check_format_version(config, FORMAT_VERSION, "The model")
        classes, groups = Classes.from_json(config), ClassGroups.from_json(config)
        arguments: dict[str, Any] = config | {"classes": groups.sources if groups else classes}
        for key in ("format_version", "colours", "merged_from", *_STATE_KEYS, *FRAME_LISTS):
            arguments.pop(key, None)
        if "weights" in inspect.signature(cls.__init__).parameters:
            # By default nothing is downloaded, since the saved weights follow.
            arguments["weights"] = weights
        network = cls(**arguments)
        network.info = replace(network.info, classes=classes, groups=groups)
        network.source_temperature = config.get("source_temperature", 1.0)
        network.temperature = config.get("temperature", 1.0)
        network.logit_shifts = tuple(config.get("logit_shifts", ()))
        network.add_known_frames(config)
        return network
