"""SegNet (Badrinarayanan et al., 2017), RT-SegNet's baseline: VGG16 and its mirror image."""

from keras_msf import layers
from keras_msf.core import ClassesLike
from keras_msf.layers.base import register
from keras_msf.models.backbones.pretrained import Weights
from keras_msf.models.backbones.vgg import halve
from keras_msf.models.network import SegmentationNetwork

_DECODER_WIDTHS = ((512, 512, 512), (512, 512, 256), (256, 256, 128), (128, 64), (64,))


@register
class SegNet(SegmentationNetwork):
    """SegNet, an RGB network that is RT-SegNet's baseline.

    Args:
        classes: The classes, their names or their number.
        size: The working (width, height).
        weights: "imagenet" for the published weights, a Hugging Face name, a safetensors file, or None for random.
        name: The Keras model's name.

    Example:
        >>> network = msf.SegNet(["road", "other"], (64, 48), weights=None)
        >>> tuple(network(rgb[None]).shape)
        (1, 48, 64, 2)
    """

    network_name = "segnet"

    def __init__(
        self,
        classes: ClassesLike,
        size: tuple[int, int] = (480, 360),
        weights: Weights = "imagenet",
        name: str | None = None,
    ) -> None:
        super().__init__(classes, size, name)
        vgg, rgb = self.make_backbone("vgg16"), self.body_input(3, "rgb")
        before_pooling = vgg(rgb)
        x = halve(before_pooling[-1])
        for level, (widths, source) in enumerate(zip(_DECODER_WIDTHS, reversed(before_pooling), strict=True)):
            x = layers.MaxUnpooling()([x, source])
            for index, width in enumerate(widths):
                x = layers.ConvBlock(width, name=f"decoder_{level}_{index}")(x)
        classifier = layers.ConvBlock(len(self.classes), activation=None, use_norm=False, name="classifier")
        self.set_body([rgb], [classifier(x)])
        vgg.load(weights)
