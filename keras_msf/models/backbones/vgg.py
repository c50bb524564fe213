"""VGG16's five modules (Simonyan and Zisserman, 2015), with batch norm added as in SegNet."""

import keras

from keras_msf.layers import ConvBlock
from keras_msf.layers.base import Tensor
from keras_msf.models.backbones.backbone import BACKBONE_PREFIX, Backbone
from keras_msf.models.backbones.pretrained import Checkpoint

# The indices of each module's convolutions in timm's `features`.
_INDICES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))


def halve(x: Tensor) -> Tensor:
    return keras.layers.MaxPooling2D(2, padding="same")(x)


class VGG16(Backbone):
    strides = (1, 2, 4, 8, 16)
    channels = (64, 128, 256, 512, 512)

    def __call__(self, images: Tensor) -> list[Tensor]:
        maps = [self.module(images, 1)]
        for number in (2, 3, 4, 5):
            maps.append(self.module(halve(maps[-1]), number))
        return maps

    def module(self, x: Tensor, number: int, norm_last: bool = True) -> Tensor:
        """Module 1 to 5, without the pooling before it."""
        for index in _INDICES[number - 1]:
            use_norm = norm_last or index != _INDICES[number - 1][-1]
            self.layers.append(
                ConvBlock(self.channels[number - 1], use_norm=use_norm, name=f"{BACKBONE_PREFIX}vgg_{index}")
            )
            x = self.layers[-1](x)
        return x

    def _copy_weights(self, checkpoint: Checkpoint) -> None:
        for block in self.layers:
            checkpoint.load(block, f"features.{block.name.rpartition('_')[2]}")
        # RT-SegNet has only the last modules.
        others = (f"features.{index}.*" for indices in _INDICES for index in indices)
        checkpoint.check_all_used(*others, "pre_logits.*", "head.*", "classifier.*")
