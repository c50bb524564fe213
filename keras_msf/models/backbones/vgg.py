"""VGG16's five modules (Simonyan and Zisserman, 2015), with batch norm added as in SegNet."""

from keras_msf.layers import ConvBlock
from keras_msf.layers.base import Tensor
from keras_msf.models.backbones.checkpoint import BACKBONE_PREFIX, Checkpoint, Weights

# Each module's width, and the places of its convolutions in timm's `features`.
MODULES = {1: (64, (0, 2)), 2: (128, (5, 7)), 3: (256, (10, 12, 14)), 4: (512, (17, 19, 21)), 5: (512, (24, 26, 28))}


class VGG16:
    """Adds VGG16's convolutions to a functional graph. Pooling is the caller's."""

    def __init__(self) -> None:
        self._blocks: dict[int, ConvBlock] = {}

    def module(self, x: Tensor, number: int, norm_last: bool = True) -> Tensor:
        width, places = MODULES[number]
        for place in places:
            use_norm = norm_last or place != places[-1]
            self._blocks[place] = ConvBlock(width, use_norm=use_norm, name=f"{BACKBONE_PREFIX}vgg_{place}")
            x = self._blocks[place](x)
        return x

    def load(self, weights: Weights) -> None:
        if weights is not None:
            checkpoint = Checkpoint(weights, "vgg16")
            for place, block in self._blocks.items():
                checkpoint.load(block, f"features.{place}")
            # RT-SegNet has only the last modules.
            others = (f"features.{place}.*" for _, places in MODULES.values() for place in places)
            checkpoint.check_all_used(*others, "pre_logits.*", "head.*", "classifier.*")
