"""MSFNetFast and MSFNetLarge: the papers' modules on a vision transformer. Neither is the paper's network.

The encoder gives semantic features on a coarse grid. A detail branch on colour and depth gives edges and geometry.
A decoder like RT-SegNet's, with one narrow convolution between upsamplings, fuses the two at each scale.
"""

from typing import Any, ClassVar, Self

import keras
from keras import ops

from keras_msf import layers
from keras_msf.core import Array, ClassesLike, Frame, Size, check_choice, resize_nearest
from keras_msf.core.catalog import NETWORKS, check_size
from keras_msf.layers import ConvBlock
from keras_msf.layers.base import Tensor, register
from keras_msf.layers.low_rank import TunableDense
from keras_msf.models.backbones.pretrained import Weights
from keras_msf.models.fitting.frame_model import find_layers
from keras_msf.models.network import FrozenEncoder, Quantization, SegmentationNetwork, float32_policy
from keras_msf.models.networks.msfnet import FUSIONS
from keras_msf.models.preprocessing import clean_depth, normalise_rgb, resize

CONTEXTS = ("mpm", "none")
_TOKEN_DROPOUT, _CHANNEL_DROPOUT, _CONTEXT_DROPOUT = 0.25, 0.1, 0.125


class ViTNetwork(SegmentationNetwork):
    """`encoder` holds the transformer, and `body` the decoder.

    Frames that carry the encoder's `tokens`, as a feature cache's do, skip it and get logits at `logits_size`.
    """

    quantization = Quantization.DYNAMIC  # No fixed range suits a transformer's activations.
    default_size: ClassVar[Size]
    widths: ClassVar[tuple[int, ...]]
    """The decoder's channels on the encoder's grid, then after each doubling."""
    detail_widths: ClassVar[tuple[int, ...]]
    """The detail branch's channels at the same scales."""

    def __init__(
        self,
        classes: ClassesLike,
        size: tuple[int, int] | None = None,
        weights: Weights = "dinov2",
        use_depth: bool = True,
        fusion: str = "wavelet",
        context: str = "mpm",
        freeze_encoder: bool = True,
        name: str | None = None,
        backbone: str | None = None,
        lora_rank: int = 0,
    ) -> None:
        super().__init__(classes, size or self.default_size, name, "optional" if use_depth else "unused")
        check_choice("fusion", fusion, FUSIONS)
        check_choice("context", context, CONTEXTS)
        self.use_depth, self.fusion, self.context = use_depth, fusion, context
        self.backbone = backbone or str(NETWORKS[self.network_name].backbone)
        transformer = self.make_backbone(self.backbone)
        self.size_multiple = transformer.spec.size_multiple
        check_size(self.size, self.size_multiple)
        rgb = self.body_input(3, "rgb")
        self.encoder = keras.Model(rgb, ops.concatenate(transformer(rgb), -1), name="encoder")
        self._build_body()
        transformer.load(weights)
        self.lora_rank = lora_rank
        if lora_rank:
            transformer.enable_lora(lora_rank)
        if freeze_encoder:
            self.encoder.trainable = False

    @property
    def grid(self) -> Size:
        return Size(*(side // self.size_multiple for side in self.size))

    @property
    def logits_size(self) -> Size:
        return Size(*(side * 2 ** (len(self.widths) - 1) for side in self.grid))

    @property
    def detail_size(self) -> Size:
        """The size at which the detail branch sees colour."""
        return Size(*(2 * side for side in self.logits_size))

    @property
    def frozen_encoder(self) -> FrozenEncoder | None:
        if self.encoder.trainable_weights:
            return None
        return FrozenEncoder(self.encoder, self.encode, self.detail_size, self.logits_size)

    def decision_size(self, height: Any, width: Any) -> tuple[int, int]:
        """The argmax runs at 8 pixels a patch side. At the camera's size, it would take longer than the network."""
        return 8 * self.grid.height, 8 * self.grid.width

    def resized_inputs(self, frame: Frame) -> dict[str, Array]:
        depth = {} if frame.depth is None else {"depth": resize_nearest(frame.depth, self.logits_size)}
        return super().resized_inputs(frame) | depth

    def _build_body(self) -> None:
        tokens = keras.Input(self.encoder.output.shape[1:], name="tokens")
        inputs = [tokens, keras.Input((*self.detail_size[::-1], 3), name="rgb")]
        if self.use_depth:
            inputs.append(keras.Input((*self.logits_size[::-1], 1), name="depth", dtype="float32"))
        self.set_body(inputs, [self._decode(tokens, self._details(*inputs[1:]))])

    def _details(self, rgb: Tensor, depth: Tensor = None) -> list[Tensor]:
        """Return the detail branch's maps, coarsest first."""
        *coarser, finest = self.detail_widths
        x = ConvBlock(finest, strides=2, name="rgb_stem")(rgb)
        if depth is not None:
            geometry = layers.DepthGeometry()(layers.DepthDropout()(depth))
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

    def _decode(self, tokens: Tensor, details: list[Tensor]) -> Tensor:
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
            logits = resize(logits, rows, columns, "bilinear") + self._classify(x, f"level_{level}")
        return logits

    def encode(self, rgb: Tensor) -> Tensor:
        """Return the encoder's tokens for colour frames of the working size."""
        return self.encoder(normalise_rgb(ops.cast(rgb, "float32")), training=False)

    def normalise(self, frames: dict[str, Tensor]) -> list[Tensor]:
        rgb = ops.cast(frames["rgb"], "float32")
        if "tokens" in frames:
            tokens = ops.cast(frames["tokens"], "float32") * frames.get("token_scales", 1.0)
        else:
            rgb = resize(rgb, *self.size[::-1], "bilinear")
            tokens = self.encode(rgb)
        inputs = [tokens, normalise_rgb(resize(rgb, *self.detail_size[::-1], "bilinear"))]
        if self.use_depth:
            inputs.append(clean_depth(frames, self.logits_size))
        return inputs

    def call(self, frames: dict[str, Tensor], training: bool | None = None) -> Tensor:
        return self.coarse_logits(frames, training) if "tokens" in frames else super().call(frames, training)

    def compute_output_shape(self, input_shape: dict[str, Any]) -> tuple[Any, ...]:
        if "tokens" in input_shape:
            return (input_shape["tokens"][0], *self.logits_size[::-1], len(self.classes))
        return super().compute_output_shape(input_shape)

    def learnt_weights(self) -> dict[str, keras.Variable]:
        updates = (weight for weight in self.encoder.weights if weight.name.startswith("lora_"))
        return super().learnt_weights() | {f"encoder/{index}": weight for index, weight in enumerate(updates)}

    def inference_clone(self) -> Self:
        """The low-rank updates are merged into their kernels, so that they cost no time."""
        if not self.lora_rank:
            return self.clone()
        with float32_policy():
            merged = type(self).from_config(self.get_config() | {"lora_rank": 0})
        merged.body.set_weights(self.body.get_weights())
        for plain, tuned in zip(merged.encoder_weights(), self.encoder_weights(), strict=True):
            plain.assign(tuned)
        for plain, tuned in zip(*(find_layers(one.encoder, TunableDense) for one in (merged, self)), strict=True):
            plain.kernel.assign_add(tuned.update())
        return merged

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"freeze_encoder": not self.encoder.trainable}


@register
class MSFNetFast(ViTNetwork):
    """The default network: a frozen DINOv2-S and a light decoder, for real time on a CPU. RGB or RGB-D.

    Args:
        classes: The classes, their names or their number.
        size: The working (width, height), in multiples of 14. By default, 308x224.
        weights: "dinov2" for the published weights, a Hugging Face name, a safetensors file, or None for random.
        use_depth: Whether it has a depth input. With one, depth is still optional for each frame.
        fusion: How the detail branch joins the decoder: "wavelet", "se-add" or "add".
        context: The module on the patch grid: "mpm" or "none".
        freeze_encoder: False trains the transformer too, so there can be no feature cache.
        name: The Keras model's name.
        backbone: Any vision transformer that `msf models` lists. By default, "dinov2-small".
        lora_rank: The rank of low-rank updates to the transformer, such as 16. They are then all of it that trains.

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
        fusion: How the detail branch joins the decoder: "wavelet", "se-add" or "add".
        context: The module on the patch grid: "mpm" or "none".
        freeze_encoder: False trains the transformer too, so there can be no feature cache.
        name: The Keras model's name.
        backbone: Any vision transformer that `msf models` lists. By default, "dinov2-base".
        lora_rank: The rank of low-rank updates to the transformer, such as 16. They are then all of it that trains.

    Example:
        >>> network = msf.MSFNetLarge(["floor", "wall"], (56, 42), weights=None)
        >>> tuple(network(rgb[None]).shape)
        (1, 48, 64, 2)
    """

    network_name = "msfnet-large"
    default_size = Size(560, 420)
    widths = (192, 64)
    detail_widths = (64, 32)
