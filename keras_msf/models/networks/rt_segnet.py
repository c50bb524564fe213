"""RT-SegNet: a thin stem, two CLFMF modules, VGG16's last two modules, and a lightweight decoder.

We worked without the paper's figures, so the widths are ours, chosen to match its counts of layers and parameters.
Each module halves its input first. The manual lists the other choices.
"""

from collections.abc import Sequence

import keras

from keras_msf import layers
from keras_msf.core import ClassesLike
from keras_msf.layers.base import Tensor, register
from keras_msf.models.backbones.pretrained import Weights
from keras_msf.models.backbones.vgg import halve
from keras_msf.models.network import SegmentationNetwork

_LIGHT_WIDTHS = (64, 64, 32, 16, 8, 8)
_SEGNET_WIDTHS = (512, 512, 256, 128, 64, 64)


@register
class RTSegNet(SegmentationNetwork):
    """The RT-SegNet paper's RGB network. The defaults are the paper's, and the switches are its ablations.

    Args:
        classes: The classes, their names or their number.
        size: The working (width, height).
        weights: "imagenet" for the published weights, a Hugging Face name, a safetensors file, or None for random.
            They fill the two VGG16 modules.
        use_clfmf: False leaves out the side branch of each cross-layer fusion module.
        use_drm: False leaves out the dimension reduction modules and, by default, their skip connections.
        lightweight_decoder: False gives the decoder SegNet's widths.
        name: The Keras model's name.
        use_skips: True with `use_drm=False` keeps plain skip connections.
        decoder_widths: Other channels for the decoder's six convolutions. With five, the logits have half the working
            size, and are upsampled bilinearly.

    Example:
        >>> network = msf.RTSegNet(["road", "other"], (64, 48), weights=None)
        >>> tuple(network(rgb[None]).shape)
        (1, 48, 64, 2)
    """

    network_name = "rt-segnet"

    def __init__(
        self,
        classes: ClassesLike,
        size: tuple[int, int] = (480, 360),
        weights: Weights = "imagenet",
        use_clfmf: bool = True,
        use_drm: bool = True,
        lightweight_decoder: bool = True,
        name: str | None = None,
        use_skips: bool | None = None,
        decoder_widths: Sequence[int] | None = None,
    ) -> None:
        super().__init__(classes, size, name)
        self.use_clfmf = use_clfmf
        self.use_drm = use_drm
        self.lightweight_decoder = lightweight_decoder
        self.use_skips = use_skips
        self.decoder_widths = None if decoder_widths is None else tuple(decoder_widths)

        vgg = self.make_backbone("vgg16")
        rgb = self.body_input(3, "rgb")
        stem = layers.ConvBlock(29, strides=2, name="stem")(rgb)
        maps = [keras.layers.Concatenate()([stem, halve(rgb)])]
        maps.append(self._clfmf(maps[-1], (64, 64), 128, asymmetric=False, name="module_2"))
        maps.append(self._clfmf(maps[-1], (384,), 256, asymmetric=True, name="module_3"))
        maps.append(vgg.module(halve(maps[-1]), 4))
        maps.append(keras.layers.SpatialDropout2D(0.5)(vgg.module(halve(maps[-1]), 5, norm_last=False)))
        widths = decoder_widths or (_LIGHT_WIDTHS if lightweight_decoder else _SEGNET_WIDTHS)
        decoder = layers.LightweightDecoder(len(self.classes), widths, use_drm, use_skips, name="decoder")
        self.set_body([rgb], [decoder(maps)])
        for block in self.conv_blocks():
            if block.use_norm and block not in vgg.layers:
                block.conv.kernel.assign(keras.initializers.RandomNormal(stddev=0.01)(block.conv.kernel.shape))
        vgg.load(weights)

    def _clfmf(self, x: Tensor, hidden: tuple[int, ...], width: int, asymmetric: bool, name: str) -> Tensor:
        side = width // 4 if self.use_clfmf else 0
        return layers.CLFMF((*hidden, width - side), side, asymmetric, name=name)(x)
