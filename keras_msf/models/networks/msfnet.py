"""MSFNet: two ResNets joined by wavelet fusion, contourlet pooling, a multiple pyramid module.

The manual lists each choice made where the paper is silent. The main one: fusion starts as the
identity on RGB, and contourlet pooling as max pooling, so that pretrained features pass through unchanged.
"""

from collections import deque
from collections.abc import Callable
from typing import Any

from keras import ops

from keras_msf import layers
from keras_msf.core import ClassesLike, check_choice
from keras_msf.layers.base import Tensor, register
from keras_msf.models.backbones.backbone import BACKBONE_PREFIX
from keras_msf.models.backbones.pretrained import Weights
from keras_msf.models.backbones.resnet import ResNet, max_pool
from keras_msf.models.network import SegmentationNetwork
from keras_msf.models.preprocessing import resize_like

FUSIONS = {"wavelet": layers.WaveletFusion, "se-add": layers.SEFusion, "add": layers.AddFusion}
POOLINGS: dict[str, Callable[[Tensor, str], Tensor]] = {
    "nsct": lambda x, name: layers.NSCTPooling(include_max=True, name=name)(x),
    "nsct-alone": lambda x, name: layers.NSCTPooling(name=name)(x),
    "dwt": lambda x, name: layers.DWTBlock(name=name)(x),
    "max": lambda x, name: max_pool(x),
}
CONTEXTS = ("mpm", "aspp", "none")
# Coarse to fine, the paper's 1:2:3:4. They sum to 1, so regularisers count once.
LOSS_WEIGHTS = (0.1, 0.2, 0.3, 0.4)
_PAPER_RATES, _PAPER_WIDTH = (6, 12, 18), 640


@register
class MSFNet(SegmentationNetwork):
    """The MSFNet paper's RGB-D network. The defaults are the paper's, and the other choices are its ablations.

    Args:
        classes: The classes, their names or their number.
        size: The working (width, height).
        backbone: "resnet18", "resnet34" or "resnet50".
        weights: "imagenet" for the published weights, a Hugging Face name, a safetensors file, or None for random.
        fusion: How depth features join colour features: "wavelet", "se-add" or "add".
        pooling: The pooling after the stem: "nsct", "nsct-alone", "dwt" or "max".
        context: The module after the encoder: "mpm", "aspp" or "none".
        pyramid_parts: The number of parts in the multiple pyramid module.
        freeze_norm: Keep the ResNets' batch norm as it was pretrained, which is faster and suits small batches.
        name: The Keras model's name.

    Example:
        >>> network = msf.MSFNet(["floor", "wall"], (64, 48), "resnet18", weights=None)
        >>> tuple(network((rgb[None], depth[None])).shape)
        (1, 48, 64, 2)
    """

    network_name = "msfnet"

    def __init__(
        self,
        classes: ClassesLike,
        size: tuple[int, int] = (640, 480),
        backbone: str = "resnet50",
        weights: Weights = "imagenet",
        fusion: str = "wavelet",
        pooling: str = "nsct",
        context: str = "mpm",
        pyramid_parts: int = 6,
        freeze_norm: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(classes, size, name, depth="required")
        check_choice("fusion", fusion, FUSIONS)
        check_choice("pooling", pooling, POOLINGS)
        check_choice("context", context, CONTEXTS)
        self.backbone = backbone
        self.fusion = fusion
        self.pooling = pooling
        self.context = context
        self.pyramid_parts = pyramid_parts
        self.freeze_norm = freeze_norm
        # Carries the auxiliary heads' logits from `call` to `label_loss`. Keras would track a list as state.
        self._auxiliary_logits: deque[list[Tensor]] = deque(maxlen=1)

        streams = [self.make_backbone(backbone, stream=stream, freeze_norm=freeze_norm) for stream in ("rgb", "depth")]
        inputs = [self.body_input(3, "rgb"), self.body_input(1, "depth")]
        *skips, deepest = self._encode(streams, inputs)
        decoder = layers.MSFDecoder(len(self.classes), name="decoder")
        self.set_body(inputs, decoder([*skips, self._add_context(deepest)]))
        for stream in streams:
            stream.load(weights)

    def _encode(self, streams: list[ResNet], inputs: list[Tensor]) -> list[Tensor]:
        fusion, pool = FUSIONS[self.fusion], POOLINGS[self.pooling]
        rgb, depth = (stream.stem(x) for stream, x in zip(streams, inputs, strict=True))
        rgb = pool(fusion(name="fusion_0")([rgb, depth]), f"{BACKBONE_PREFIX}rgb_pool")
        depth = pool(depth, f"{BACKBONE_PREFIX}depth_pool")
        fused = []
        for stage in (1, 2, 3, 4):
            depth = streams[1].stage(depth, stage)
            rgb = fusion(name=f"fusion_{stage}")([streams[0].stage(rgb, stage), depth])
            fused.append(rgb)
        return fused

    def _add_context(self, x: Tensor) -> Tensor:
        if self.context == "none":
            return x
        scale = max(self.size) / _PAPER_WIDTH
        rates = [max(minimum, round(rate * scale)) for minimum, rate in enumerate(_PAPER_RATES, 1)]
        parts = self.pyramid_parts if self.context == "mpm" else 1
        return layers.MPM(parts=parts, rates=rates, name="context")(x)

    def call(self, frames: dict[str, Tensor], training: bool | None = None) -> Tensor:
        *auxiliary, logits = self.body_logits(frames, training)
        self._auxiliary_logits.clear()
        if training:
            self._auxiliary_logits.append(auxiliary)
        return resize_like(logits, frames["rgb"])

    def label_loss(self, x: Any, labels: Any, logits: Tensor, sample_weight: Any, training: bool) -> Tensor:
        """Apply the compiled loss to the auxiliary heads too, after a call in training mode."""
        compiled_loss = super().label_loss
        final = compiled_loss(x, labels, logits, sample_weight, training)
        if not self._auxiliary_logits:
            return final
        auxiliary = [
            compiled_loss(x, _resize_target(labels, head), head, _resize_target(sample_weight, head), training)
            for head in self._auxiliary_logits.pop()
        ]
        return sum(weight * loss for weight, loss in zip(LOSS_WEIGHTS, [*auxiliary, final], strict=True))


def _resize_target(target: Tensor, logits: Tensor) -> Tensor:
    """Resize per-pixel labels or weights by nearest; anything per frame stays as it is."""
    if target is None or len(target.shape) < 3:
        return target
    has_channels = len(target.shape) == 4
    pixels = ops.cast(target if has_channels else target[..., None], "float32")
    small = resize_like(pixels, logits, "nearest")
    return small if has_channels else small[..., 0]
