"""SegNet (Badrinarayanan et al., 2017), RT-SegNet's baseline: VGG16 and its mirror image."""

import keras

from keras_msf import layers
from keras_msf.core.classes import ClassesLike
from keras_msf.layers.base import register
from keras_msf.models.backbones.checkpoint import Weights
from keras_msf.models.backbones.vgg import MODULES, VGG16
from keras_msf.models.network import SegmentationNetwork

_DECODER_WIDTHS = ((512, 512, 512), (512, 512, 256), (256, 256, 128), (128, 64), (64,))


@register
class SegNet(SegmentationNetwork):
    """An RGB network. `size` and `weights` are as for `RTSegNet`."""

    network_name = "segnet"

    def __init__(
        self,
        classes: ClassesLike,
        size: tuple[int, int] = (480, 360),
        weights: Weights = "imagenet",
        name: str | None = None,
    ) -> None:
        super().__init__(classes, size, name)
        vgg = VGG16()
        x = rgb = self.body_input(3, "rgb")
        before_pooling = []
        for number in MODULES:
            before_pooling.append(vgg.module(x, number))
            x = keras.layers.MaxPooling2D(2, padding="same")(before_pooling[-1])
        for level, (widths, source) in enumerate(zip(_DECODER_WIDTHS, reversed(before_pooling), strict=True)):
            x = layers.MaxUnpooling()([x, source])
            for index, width in enumerate(widths):
                x = layers.ConvBlock(width, name=f"decoder_{level}_{index}")(x)
        classifier = layers.ConvBlock(len(self.classes), activation=None, use_norm=False, name="classifier")
        self.set_body([rgb], [classifier(x)])
        vgg.load(weights)
