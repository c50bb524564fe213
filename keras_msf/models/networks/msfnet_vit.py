"""MSFNetNano, MSFNetFast and MSFNetLarge: the papers' modules on a vision transformer. None is the paper's network.

The encoder gives semantic features on a coarse grid. A detail branch on colour and depth gives edges and geometry.
A decoder like RT-SegNet's, with one narrow convolution between upsamplings, fuses the two at each scale. Colour
and depth guide each upsampling of the logits, so that they follow edges.
"""

from functools import partial
from typing import Any, ClassVar, Self

import keras
from keras import ops

from keras_msf import layers
from keras_msf.core import Array, ClassesLike, Frame, Size, check_choice, resize_nearest, resize_smooth
from keras_msf.core.catalog import NETWORKS, check_size
from keras_msf.data.pipeline.points import PointGrid
from keras_msf.layers import ConvBlock
from keras_msf.layers.base import Tensor, register
from keras_msf.layers.low_rank import TunableDense
from keras_msf.layers.upsampling import cell_means
from keras_msf.models.backbones.backbone import BACKBONE_PREFIX
from keras_msf.models.backbones.pretrained import Weights
from keras_msf.models.backbones.vit import ViT
from keras_msf.models.decision import Guide
from keras_msf.models.fitting.frame_model import find_layers
from keras_msf.models.network import FrozenEncoder, Quantization, SegmentationNetwork, float32_policy, weights_by_layer
from keras_msf.models.networks.msfnet import FUSIONS
from keras_msf.models.preprocessing import GUIDE_MIXING, clean_depth, edge_guide, normalise_rgb, resize, resize_like

CONTEXTS, UPSAMPLINGS = ("mpm", "none"), ("guided", "bilinear")
_TOKEN_DROPOUT, _CHANNEL_DROPOUT, _CONTEXT_DROPOUT = 0.25, 0.1, 0.125
# The tokens are small early in the encoder, and the head's learning rate would swamp them.
_DEPTH_TOKEN_SCALE = 0.1


class ViTNetwork(SegmentationNetwork):
    """`encoder` holds the transformer, and `body` the decoder.

    Frames that carry the encoder's `tokens`, as a feature cache's do, skip it. Frames that carry `points` get logits
    at `logits_size`, for one pixel of each cell, so that training does not pay for the last upsampling.
    """

    quantization = Quantization.DYNAMIC  # No fixed range suits a transformer's activations.
    default_size: ClassVar[Size]
    widths: ClassVar[tuple[int, ...]]
    """The decoder's channels on the encoder's grid, then after each doubling."""
    detail_widths: ClassVar[tuple[int, ...]]
    """The detail branch's channels at the same scales."""
    guided_factor: ClassVar[int] = 4
    """The last upsampling's factor, if it is guided."""

    def __init__(
        self,
        classes: ClassesLike,
        size: tuple[int, int] | None = None,
        weights: Weights = "dinov2",
        use_depth: bool = True,
        fusion: str = "add",
        context: str = "mpm",
        freeze_encoder: bool = True,
        name: str | None = None,
        backbone: str | None = None,
        lora_rank: int = 0,
        upsampling: str = "guided",
        depth_tokens: bool = False,
    ) -> None:
        super().__init__(classes, size or self.default_size, name, "optional" if use_depth else "unused")
        check_choice("fusion", fusion, FUSIONS)
        check_choice("context", context, CONTEXTS)
        check_choice("upsampling", upsampling, UPSAMPLINGS)
        self.use_depth, self.fusion, self.context = use_depth, fusion, context
        self.upsampling, self.depth_tokens = upsampling, depth_tokens
        self.backbone = backbone or str(NETWORKS[self.network_name].backbone)
        transformer = self.make_backbone(self.backbone)
        self.size_multiple = transformer.spec.size_multiple
        check_size(self.size, self.size_multiple)
        self._build_encoder(transformer)
        self.depth_dropout = layers.DepthDropout() if use_depth else None
        self.upsampler = (
            layers.GuidedUpsampling(self.guided_factor, GUIDE_MIXING, name="upsampler") if self.is_guided else None
        )
        self._build_body()
        transformer.load(weights)
        self.lora_rank = lora_rank
        if lora_rank:
            transformer.enable_lora(lora_rank)
        if freeze_encoder:
            self.encoder.trainable = False

    @property
    def is_guided(self) -> bool:
        return self.upsampling == "guided"

    @property
    def grid(self) -> Size:
        return Size(*(side // self.size_multiple for side in self.size))

    @property
    def logits_size(self) -> Size:
        """The size of the body's logits."""
        return Size(*(side * 2 ** (len(self.widths) - 1) for side in self.grid))

    @property
    def detail_size(self) -> Size:
        """The size at which the detail branch sees colour."""
        return Size(*(2 * side for side in self.logits_size))

    @property
    def point_grid(self) -> PointGrid | None:
        return PointGrid(self.logits_size, self.guided_factor) if self.is_guided else None

    @property
    def fine_size(self) -> Size:
        """The size of the logits after any guided upsampling."""
        return self.point_grid.pixels if self.point_grid else self.logits_size

    @property
    def frozen_encoder(self) -> FrozenEncoder | None:
        if self.encoder.trainable_weights:
            return None
        rgb_size = self.fine_size if self.is_guided else self.detail_size
        return FrozenEncoder(self.encoder, self.encode, rgb_size, self.point_grid or PointGrid(self.logits_size, 1))

    def decision_size(self, height: Any, width: Any) -> tuple[Any, Any]:
        """Without a guide, the argmax at the camera's size would take longer than the network."""
        return (height, width) if self.is_guided else (8 * self.grid.height, 8 * self.grid.width)

    def classifier_bias(self) -> keras.Variable:
        return self.body.get_layer(f"level_{len(self.widths) - 1}_classifier").conv.bias

    def resized_inputs(self, frame: Frame) -> dict[str, Array]:
        depth = {} if frame.depth is None else {"depth": resize_nearest(frame.depth, self.fine_size)}
        guide = {"guide_rgb": resize_smooth(frame.rgb.astype("float32"), self.fine_size)} if self.is_guided else {}
        return super().resized_inputs(frame) | depth | guide

    def _depth_input(self) -> Tensor:
        return keras.Input((*self.logits_size[::-1], 1), name="depth", dtype="float32")

    def _build_encoder(self, transformer: ViT) -> None:
        inputs, embedded = [self.body_input(3, "rgb")], None
        if self.use_depth and self.depth_tokens:
            inputs.append(self._depth_input())
            # With no biases, absent depth adds exactly nothing.
            convolution = partial(keras.layers.Conv2D, use_bias=False, padding="same", activation="relu")
            cell = self.logits_size.width // self.grid.width
            x = convolution(64, cell, cell, name="depth_patches")(layers.DepthGeometry()(inputs[1]))
            x = convolution(64, 3, name="depth_context")(x)
            options: dict[str, Any] = {"activation": None, "kernel_initializer": "zeros", "name": "depth_tokens"}
            embedded = _DEPTH_TOKEN_SCALE * convolution(transformer.channels[0], 1, **options)(x)
        self.encoder = keras.Model(inputs, ops.concatenate(transformer(inputs[0], embedded), -1), name="encoder")

    def _build_body(self) -> None:
        inputs = [
            keras.Input(self.encoder.output.shape[1:], name="tokens"),
            keras.Input((*self.detail_size[::-1], 3), name="rgb"),
            *([self._depth_input()] if self.use_depth else []),
        ]
        details, guide = self._details(*inputs[1:]), None
        if self.upsampler:
            guide = keras.Input((*self.logits_size[::-1], len(GUIDE_MIXING)), name="guide", dtype="float32")
            self.upsampler.build([(), guide.shape])
            inputs.append(guide)
        self.set_body(inputs, [self._decode(inputs[0], details, guide)])

    def _details(self, rgb: Tensor, depth: Tensor = None) -> list[Tensor]:
        """Return the detail branch's maps, coarsest first."""
        *coarser, finest = self.detail_widths
        x = ConvBlock(finest, strides=2, name="rgb_stem")(rgb)
        if depth is not None:
            geometry = layers.DepthGeometry()(depth)
            # With no bias, absent depth adds exactly nothing, so the other weights also work without this stem.
            x = x + keras.layers.Conv2D(finest, 1, use_bias=False, activation="relu", name="depth_stem")(geometry)
        maps = [x]
        for level, width in reversed(list(enumerate(coarser))):
            maps.append(ConvBlock(width, strides=2, name=f"detail_{level}")(maps[-1]))
        return maps[::-1]

    def _classify(self, x: Tensor, name: str) -> Tensor:
        options: dict[str, Any] = {"activation": None, "use_norm": False, "kernel_initializer": "zeros"}
        return ConvBlock(len(self.classes), 1, name=f"{name}_classifier", **options)(x)

    def _fuse(self, x: Tensor, detail: Tensor, level: int) -> Tensor:
        fusion = FUSIONS[self.fusion](name=f"fusion_{level}")
        fused = fusion([x, ConvBlock(x.shape[-1], 1, activation=None, name=f"skip_{level}")(detail)])
        # Start the scale at 1: zero-init only helps after pretrained layers.
        fusion.depth_scale.assign(ops.ones(fusion.depth_scale.shape))
        return ops.relu(fused)

    def _decode(self, tokens: Tensor, details: list[Tensor], guide: Tensor) -> Tensor:
        """Each scale corrects the logits of the one before, starting from a linear classifier on the tokens."""
        tokens = layers.TokenDropout(_TOKEN_DROPOUT)(keras.layers.SpatialDropout2D(_CHANNEL_DROPOUT)(tokens))
        x = self._fuse(ConvBlock(self.widths[0], 1, activation=None, name="reduce")(tokens), details[0], 0)
        if self.context == "mpm":
            x = x + layers.MPM(self.widths[0], parts=3, rates=(1, 3), name="context")(x)
        x = keras.layers.SpatialDropout2D(_CONTEXT_DROPOUT)(x)
        logits = self._classify(tokens, "tokens") + self._classify(x, "level_0")
        for level, width in enumerate(self.widths[1:], 1):
            _, rows, columns, _ = details[level].shape
            if level == 1:
                # A token also describes its patch's quarters, so this doubling is learnt, as four sub-bands.
                x = layers.IWT()(ConvBlock(4 * width, 1, activation=None, norm_scale=2.0, name="bands")(x))
            else:
                x = resize(ConvBlock(width, 1, activation=None, name=f"narrow_{level}")(x), rows, columns, "bilinear")
            x = ConvBlock(width, name=f"refine_{level}")(self._fuse(x, details[level], level))
            logits = self._double(logits, x, guide, level) + self._classify(x, f"level_{level}")
        return logits

    def _double(self, logits: Tensor, x: Tensor, guide: Tensor, level: int) -> Tensor:
        """Upsample the logits to the size of the decoder's features `x`, which also learn to guide that."""
        if guide is None:
            return resize(logits, x.shape[1], x.shape[2], "bilinear")
        if (cell := guide.shape[1] // x.shape[1]) > 1:
            guide = ops.average_pool(guide, cell, cell)
        learnt = keras.layers.Conv2D(len(GUIDE_MIXING), 1, kernel_initializer="zeros", name=f"guide_{level}")(x)
        doubled = layers.GuidedUpsampling(2, GUIDE_MIXING, name=f"upsampling_{level}")(
            [logits, guide + ops.cast(learnt, "float32")]
        )
        return ops.cast(doubled, x.dtype)

    def _depth(self, frames: dict[str, Tensor], training: bool | None = False) -> Tensor:
        """Return metres at `fine_size`, or None for a network without depth."""
        if self.depth_dropout is None:
            return None
        return self.depth_dropout(clean_depth(frames, self.fine_size, by_gathering=True), training=training)

    def _tokens(self, rgb: Tensor, depth: Tensor, training: bool | None = False) -> Tensor:
        inputs = [normalise_rgb(resize(ops.cast(rgb, "float32"), *self.size[::-1], "bilinear"))]
        if self.use_depth and self.depth_tokens:
            inputs.append(resize(depth, *self.logits_size[::-1], "nearest"))
        return self.encoder(inputs, training=training)

    def encode(self, frames: dict[str, Tensor]) -> Tensor:
        """Return the encoder's tokens."""
        return self._tokens(frames["rgb"], self._depth(frames))

    def guided_logits(self, frames: dict[str, Tensor], training: bool | None = False) -> tuple[Tensor, Guide | None]:
        rgb, depth = ops.cast(frames["rgb"], "float32"), self._depth(frames, training)
        if "tokens" in frames:
            tokens = ops.cast(frames["tokens"], "float32") * frames.get("token_scales", 1.0)
        else:
            tokens = self._tokens(rgb, depth, training)
        guide = None
        if self.upsampler:
            rgb = resize(frames.get("guide_rgb", rgb), *self.fine_size[::-1], "bilinear")
            guide = Guide(self.upsampler, edge_guide(rgb, depth, self.guided_factor))
        elif "tokens" not in frames:
            rgb = resize(rgb, *self.size[::-1], "bilinear")
        inputs = [tokens, normalise_rgb(resize(rgb, *self.detail_size[::-1], "bilinear"))]
        if depth is not None:
            inputs.append(resize(depth, *self.logits_size[::-1], "nearest"))
        if guide:
            inputs.append(cell_means(guide.cells, self.logits_size.height))
        return self.class_logits(self.body(inputs, training=training)), guide

    def coarse_logits(self, frames: dict[str, Tensor], training: bool | None = False) -> Tensor:
        return self.guided_logits(frames, training)[0]

    def call(self, frames: dict[str, Tensor], training: bool | None = None) -> Tensor:
        logits = self.fine_logits(frames, training)
        return logits if frames.keys() & {"tokens", "points"} else resize_like(logits, frames["rgb"])

    def compute_output_shape(self, input_shape: dict[str, Any]) -> tuple[Any, ...]:
        batch, *_ = shape = super().compute_output_shape(input_shape)
        if "points" in input_shape:
            return (*input_shape["points"], len(self.classes))
        return (batch, *self.fine_size[::-1], len(self.classes)) if "tokens" in input_shape else shape

    def learnt_weights(self) -> dict[str, keras.Variable]:
        updates = (weight for weight in self.encoder.weights if weight.name.startswith("lora_"))
        others = [*self.encoder.layers, *([self.upsampler] if self.upsampler else [])]
        return (
            super().learnt_weights()
            | weights_by_layer(layer for layer in others if not layer.name.startswith(BACKBONE_PREFIX))
            | {f"encoder/{index}": weight for index, weight in enumerate(updates)}
        )

    def inference_clone(self) -> Self:
        """The low-rank updates are merged into their kernels, so that they cost no time."""
        if not self.lora_rank:
            return self.clone()
        with float32_policy():
            merged = type(self).from_config(self.get_config() | {"lora_rank": 0})
        learnt = self.learnt_weights()
        for name, variable in merged.learnt_weights().items():
            variable.assign(learnt[name])
        for plain, tuned in zip(merged.encoder_weights(), self.encoder_weights(), strict=True):
            plain.assign(tuned)
        for plain, tuned in zip(*(find_layers(one.encoder, TunableDense) for one in (merged, self)), strict=True):
            plain.kernel.assign_add(tuned.update())
        return merged

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"freeze_encoder": not self.encoder.trainable}

    @classmethod
    def from_config(cls, config: dict[str, Any], weights: Weights = None) -> Self:
        # Models saved by 0.4.0 do not name their upsampling.
        return super().from_config({"upsampling": "bilinear"} | config, weights)


@register
class MSFNetNano(ViTNetwork):
    """DINOv2-S on few patches and a narrow decoder, for a Raspberry Pi or an old PC. RGB or RGB-D.

    Args:
        classes: The classes, their names or their number.
        size: The working (width, height), in multiples of 14. By default, 196x140.
        weights: "dinov2" for the published weights, a Hugging Face name, a safetensors file, or None for random.
        use_depth: Whether it has a depth input. With one, depth is still optional for each frame.
        fusion: How the detail branch joins the decoder: "add", "se-add" or "wavelet".
        context: The module on the patch grid: "mpm" or "none".
        freeze_encoder: False trains the transformer too, so there can be no feature cache.
        name: The Keras model's name.
        backbone: Any vision transformer that `msf models` lists. By default, "dinov2-small".
        lora_rank: The rank of low-rank updates to the transformer, such as 16. They are then all of it that trains.
        upsampling: "guided" by colour and depth, or "bilinear", which is a little quicker and has blocky edges.
        depth_tokens: Whether depth also enters the transformer. It needs `freeze_encoder=False` to be learnt.

    Example:
        >>> network = msf.MSFNetNano(["floor", "wall"], (56, 42), weights=None)
        >>> tuple(network(rgb[None]).shape)
        (1, 48, 64, 2)
    """

    network_name = "msfnet-nano"
    default_size = Size(196, 140)
    widths = (192, 48, 16)
    detail_widths = (48, 24, 16)
    guided_factor = 6


@register
class MSFNetFast(ViTNetwork):
    """The default network: a frozen DINOv2-S and a light decoder, for real time on a CPU. RGB or RGB-D.

    Args:
        classes: The classes, their names or their number.
        size: The working (width, height), in multiples of 14. By default, 308x224.
        weights: "dinov2" for the published weights, a Hugging Face name, a safetensors file, or None for random.
        use_depth: Whether it has a depth input. With one, depth is still optional for each frame.
        fusion: How the detail branch joins the decoder: "add", "se-add" or "wavelet".
        context: The module on the patch grid: "mpm" or "none".
        freeze_encoder: False trains the transformer too, so there can be no feature cache.
        name: The Keras model's name.
        backbone: Any vision transformer that `msf models` lists. By default, "dinov2-small".
        lora_rank: The rank of low-rank updates to the transformer, such as 16. They are then all of it that trains.
        upsampling: "guided" by colour and depth, or "bilinear", which is a little quicker and has blocky edges.
        depth_tokens: Whether depth also enters the transformer. It needs `freeze_encoder=False` to be learnt.

    Example:
        >>> network = msf.MSFNetFast(["floor", "wall"], (56, 42), weights=None)
        >>> tuple(network(rgb[None]).shape)
        (1, 48, 64, 2)
    """

    network_name = "msfnet-fast"
    default_size = Size(308, 224)
    widths = (384, 64, 24)
    detail_widths = (64, 32, 16)


@register
class MSFNetLarge(ViTNetwork):
    """A frozen DINOv2-B and a light decoder, for servers. RGB or RGB-D.

    Args:
        classes: The classes, their names or their number.
        size: The working (width, height), in multiples of 14. By default, 560x420.
        weights: "dinov2" for the published weights, a Hugging Face name, a safetensors file, or None for random.
        use_depth: Whether it has a depth input. With one, depth is still optional for each frame.
        fusion: How the detail branch joins the decoder: "add", "se-add" or "wavelet".
        context: The module on the patch grid: "mpm" or "none".
        freeze_encoder: False trains the transformer too, so there can be no feature cache.
        name: The Keras model's name.
        backbone: Any vision transformer that `msf models` lists. By default, "dinov2-base".
        lora_rank: The rank of low-rank updates to the transformer, such as 16. They are then all of it that trains.
        upsampling: "guided" by colour and depth, or "bilinear", which is a little quicker and has blocky edges.
        depth_tokens: Whether depth also enters the transformer. It needs `freeze_encoder=False` to be learnt.

    Example:
        >>> network = msf.MSFNetLarge(["floor", "wall"], (56, 42), weights=None)
        >>> tuple(network(rgb[None]).shape)
        (1, 48, 64, 2)
    """

    network_name = "msfnet-large"
    default_size = Size(560, 420)
    widths = (192, 64)
    detail_widths = (64, 32)
