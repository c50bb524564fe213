"""MSFNetFast and MSFNetLarge: the papers' modules on a frozen DINOv2. Neither is the paper's network.

The encoder gives meaning on a coarse grid. A thin branch on colour and depth gives edges and geometry.
A decoder in RT-SegNet's manner, one narrow convolution between upsamplings, joins them at each scale.
"""

from typing import Any, ClassVar

import keras
from keras import ops

from keras_msf import layers
from keras_msf.core.classes import ClassesLike
from keras_msf.core.errors import InputError, check_choice
from keras_msf.core.frame import Array, Frame, Size, resize_nearest
from keras_msf.layers import ConvBlock
from keras_msf.layers.base import Tensor, register
from keras_msf.models.backbones import vit as dinov2
from keras_msf.models.backbones.checkpoint import Weights
from keras_msf.models.backbones.vit import PATCH_SIZE, DINOv2
from keras_msf.models.network import Quantization, SegmentationNetwork
from keras_msf.models.networks.msfnet import FUSIONS
from keras_msf.models.preprocessing import clean_depth, normalise_rgb, resize

CONTEXTS = ("mpm", "none")
# Attention's memory grows with the square of this.
MAX_PATCHES = 8192
_TOKEN_DROPOUT, _CHANNEL_DROPOUT, _CONTEXT_DROPOUT = 0.25, 0.1, 0.125


class ViTNetwork(SegmentationNetwork):
    """`encoder` holds the frozen transformer and `body` all that learns.

    Frames that carry the encoder's `tokens`, as a feature cache's do, skip it and get logits at `logits_size`.
    """

    architecture: ClassVar[str]
    default_size: ClassVar[Size]
    widths: ClassVar[tuple[int, ...]]
    """The decoder's channels on the encoder's grid, then after each doubling."""
    detail_widths: ClassVar[tuple[int, ...]]
    """The thin branch's channels at the same scales."""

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
    ) -> None:
        super().__init__(classes, size or self.default_size, name, "optional" if use_depth else "unused")
        check_choice("fusion", fusion, FUSIONS)
        check_choice("context", context, CONTEXTS)
        self._check_size()
        self.fusion = fusion
        self.context = context

        transformer = DINOv2(self.architecture, self.size)
        self.encoder = transformer.model
        self.encoder.trainable = not freeze_encoder
        self._build_body()
        if weights is not None:
            transformer.load(dinov2.open_checkpoint(weights, self.architecture))

    def _check_size(self) -> None:
        if (nearest := dinov2.whole_patches(*self.size)) != self.size:
            raise InputError(f"The working size needs multiples of {PATCH_SIZE}. For {self.size}, use {nearest}.")
        if self.grid.width * self.grid.height > MAX_PATCHES:
            raise InputError(f"{self.size} is over the limit of {MAX_PATCHES:,} patches. Use a smaller working size.")

    quantization = Quantization.DYNAMIC

    def valid_size(self, width: float, height: float) -> Size:
        return dinov2.whole_patches(width, height)

    def scaled_size(self, scale: float) -> Size:
        return dinov2.whole_patches(*(side * scale for side in self.size))

    @property
    def grid(self) -> Size:
        return Size(*(side // PATCH_SIZE for side in self.size))

    @property
    def logits_size(self) -> Size:
        return Size(*(side * 2 ** (len(self.widths) - 1) for side in self.grid))

    @property
    def detail_size(self) -> Size:
        """The size at which the thin branch sees colour."""
        return Size(*(2 * side for side in self.logits_size))

    @property
    def labels_size(self) -> Size:
        """The size at which deployed models choose a class."""
        return Size(*(8 * side for side in self.grid))

    def decision_size(self, height: Any, width: Any) -> tuple[int, int]:
        # At the camera's size, resizing and comparing the logits would take longer than the network.
        return self.labels_size.height, self.labels_size.width

    def shrink(self, frame: Frame) -> dict[str, Array]:
        depth = {} if frame.depth is None else {"depth": resize_nearest(frame.depth, self.logits_size)}
        return super().shrink(frame) | depth

    def _build_body(self) -> None:
        tokens = keras.Input(self.encoder.output.shape[1:], name="tokens")
        inputs = [tokens, keras.Input((*self.detail_size[::-1], 3), name="rgb")]
        if self.uses_depth:
            inputs.append(keras.Input((*self.logits_size[::-1], 1), name="depth", dtype="float32"))
        self.set_body(inputs, [self._decode(tokens, self._details(*inputs[1:]))])

    def _details(self, rgb: Tensor, depth: Tensor = None) -> list[Tensor]:
        """Return the thin branch's maps, coarsest first."""
        *coarser, finest = self.detail_widths
        x = ConvBlock(finest, strides=2, name="rgb_stem")(rgb)
        if depth is not None:
            geometry = layers.DepthGeometry()(layers.DepthDropout()(depth))
            # With no bias, absent depth adds exactly nothing, so the weights also serve without this stem.
            x = x + keras.layers.Conv2D(finest, 1, use_bias=False, activation="relu", name="depth_stem")(geometry)
        maps = [x]
        for level, width in reversed(list(enumerate(coarser))):
            maps.append(ConvBlock(width, strides=2, name=f"detail_{level}")(maps[-1]))
        return maps[::-1]

    def _classify(self, x: Tensor, name: str) -> Tensor:
        options: dict[str, Any] = {"activation": None, "use_norm": False, "kernel_initializer": "zeros"}
        return ConvBlock(len(self.classes), 1, name=f"{name}_classifier", **options)(x)

    def _join(self, x: Tensor, detail: Tensor, level: int) -> Tensor:
        fusion = FUSIONS[self.fusion](name=f"fusion_{level}")
        joined = fusion([x, ConvBlock(x.shape[-1], 1, activation=None, name=f"skip_{level}")(detail)])
        # There are no pretrained features here for a silent start to protect.
        fusion.depth_scale.assign(ops.ones(fusion.depth_scale.shape))
        return ops.relu(joined)

    def _decode(self, tokens: Tensor, details: list[Tensor]) -> Tensor:
        """Each scale corrects the logits of the one before, starting from a linear reading of the tokens."""
        tokens = layers.TokenDropout(_TOKEN_DROPOUT)(keras.layers.SpatialDropout2D(_CHANNEL_DROPOUT)(tokens))
        x = self._join(ConvBlock(self.widths[0], 1, activation=None, name="reduce")(tokens), details[0], 0)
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
            x = ConvBlock(width, name=f"refine_{level}")(self._join(x, details[level], level))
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
        if self.uses_depth:
            depth = frames["depth"] if "depth" in frames else ops.zeros_like(rgb[..., 0])
            inputs.append(clean_depth(depth, self.logits_size))
        return inputs

    def logits_at(self, frames: dict[str, Tensor], height: Any, width: Any, training: bool | None) -> Tensor:
        return resize(self.coarse_logits(frames, training), height, width, "bilinear")

    def call(self, frames: dict[str, Tensor], training: bool | None = None) -> Tensor:
        height, width = self.logits_size[::-1] if "tokens" in frames else ops.shape(frames["rgb"])[1:3]
        return self.logits_at(frames, height, width, training)

    def compute_output_shape(self, input_shape: dict[str, Any]) -> tuple[Any, ...]:
        if "tokens" in input_shape:
            return (input_shape["tokens"][0], *self.logits_size[::-1], len(self.classes))
        return super().compute_output_shape(input_shape)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "use_depth": self.uses_depth,
            "fusion": self.fusion,
            "context": self.context,
            "freeze_encoder": not self.encoder.trainable,
        }


@register
class MSFNetFast(ViTNetwork):
    """DINOv2-S, for real time on a CPU. `size` is the working (width, height), in multiples of 14."""

    network_name = "msfnet-fast"
    architecture = "dinov2-small"
    default_size = Size(308, 224)
    widths = (384, 64, 24)
    detail_widths = (64, 32, 16)


@register
class MSFNetLarge(ViTNetwork):
    """DINOv2-B, for servers. It takes `MSFNetFast`'s arguments."""

    network_name = "msfnet-large"
    architecture = "dinov2-base"
    default_size = Size(560, 420)
    widths = (192, 64)
    detail_widths = (64, 32)
