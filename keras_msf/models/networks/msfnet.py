"""MSFNet: two ResNets joined by wavelet fusion, contourlet pooling, a multiple pyramid module.

docs/networks.md lists each choice made where the paper is silent. The largest: fusion starts as the
identity on RGB and contourlet pooling as max pooling, so that pretrained features survive them.
"""

from collections import deque
from collections.abc import Callable
from typing import Any

from keras import ops

from keras_msf import layers
from keras_msf.core.classes import ClassesLike
from keras_msf.core.errors import check_choice
from keras_msf.layers.base import Tensor, register
from keras_msf.models.backbones.checkpoint import BACKBONE_PREFIX, Checkpoint, Weights
from keras_msf.models.backbones.resnet import ResNet, max_pool
from keras_msf.models.network import SegmentationNetwork
from keras_msf.models.preprocessing import resize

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
    """An RGB-D network. The defaults are the paper's; `size` is the working (width, height).

    `weights` is "imagenet", a Hugging Face name, a safetensors file, or None. `fusion`, `pooling`,
    `context` and `pyramid_parts` select the paper's ablations. `freeze_norm` keeps the ResNets' batch
    norm as it was pretrained, which is faster and suits small batches.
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
        # Carries side outputs from `call` to `compute_loss`. Keras would track a list as state.
        self._side_logits: deque[list[Tensor]] = deque(maxlen=1)

        streams = ResNet(backbone, "rgb", freeze_norm), ResNet(backbone, "depth", freeze_norm)
        inputs = [self.body_input(3, "rgb"), self.body_input(1, "depth")]
        *skips, deepest = self._encode(streams, inputs)
        decoder = layers.MSFDecoder(len(self.classes), name="decoder")
        self.set_body(inputs, decoder([*skips, self._add_context(deepest)]))
        if weights is not None:
            checkpoint = Checkpoint(weights, backbone)
            for stream in streams:
                stream.load(checkpoint)

    def _encode(self, streams: tuple[ResNet, ResNet], inputs: list[Tensor]) -> list[Tensor]:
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
        rates = [max(least, round(rate * scale)) for least, rate in enumerate(_PAPER_RATES, 1)]
        parts = self.pyramid_parts if self.context == "mpm" else 1
        return layers.MPM(parts=parts, rates=rates, name="context")(x)

    def call(self, frames: dict[str, Tensor], training: bool | None = None) -> Tensor:
        *side_logits, logits = self.all_logits(frames, training)
        self._side_logits.clear()
        if training:
            self._side_logits.append(side_logits)
        return logits

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        """Apply the compiled loss to the side outputs too, after a call in training mode."""
        compiled_loss = super().compute_loss
        final = compiled_loss(x, y, y_pred, sample_weight, training)
        if not self._side_logits:
            return final
        sides = [
            compiled_loss(x, _shrink_to(y, logits), logits, _shrink_to(sample_weight, logits), training)
            for logits in self._side_logits.pop()
        ]
        return sum(weight * loss for weight, loss in zip(LOSS_WEIGHTS, [*sides, final], strict=True))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "backbone": self.backbone,
            "fusion": self.fusion,
            "pooling": self.pooling,
            "context": self.context,
            "pyramid_parts": self.pyramid_parts,
            "freeze_norm": self.freeze_norm,
        }


def _shrink_to(target: Tensor, logits: Tensor) -> Tensor:
    """Resize per-pixel labels or weights by nearest; anything per frame stays as it is."""
    if target is None or len(target.shape) < 3:
        return target
    has_channels = len(target.shape) == 4
    pixels = ops.cast(target if has_channels else target[..., None], "float32")
    small = resize(pixels, logits.shape[1], logits.shape[2], "nearest")
    return small if has_channels else small[..., 0]
