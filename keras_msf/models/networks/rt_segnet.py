"""RT-SegNet: a thin stem, two CLFMF modules, VGG16's last two modules, and a lightweight decoder.

The paper's figures are lost, so widths are ours, chosen to meet its counts of layers and parameters.
Each module halves its input first. docs/networks.md lists the other choices.
"""

from typing import Any

import keras

from keras_msf import layers
from keras_msf.core.classes import ClassesLike
from keras_msf.layers.base import Tensor, register
from keras_msf.models.backbones.checkpoint import BACKBONE_PREFIX, Weights
from keras_msf.models.backbones.vgg import VGG16
from keras_msf.models.network import SegmentationNetwork

_LIGHT_WIDTHS = (64, 64, 32, 16, 8, 8)
_SEGNET_WIDTHS = (512, 512, 256, 128, 64, 64)


def _halve(x: Tensor) -> Tensor:
    return keras.layers.MaxPooling2D(2, padding="same")(x)


@register
class RTSegNet(SegmentationNetwork):
    """An RGB network for real time. `size` is the working (width, height).

    `weights`, for the two VGG16 modules, is "imagenet", a Hugging Face name, a safetensors file, or
    None. `use_clfmf`, `use_drm` and `lightweight_decoder` switch the paper's three parts off.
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
    ) -> None:
        super().__init__(classes, size, name)
        self.use_clfmf = use_clfmf
        self.use_drm = use_drm
        self.lightweight_decoder = lightweight_decoder

        vgg = VGG16()
        rgb = self.body_input(3, "rgb")
        stem = layers.ConvBlock(29, strides=2, name="stem")(rgb)
        maps = [keras.layers.Concatenate()([stem, _halve(rgb)])]
        maps.append(self._fuse_across(maps[-1], (64, 64), 128, asymmetric=False, name="module_2"))
        maps.append(self._fuse_across(maps[-1], (384,), 256, asymmetric=True, name="module_3"))
        maps.append(vgg.module(_halve(maps[-1]), 4))
        maps.append(keras.layers.SpatialDropout2D(0.5)(vgg.module(_halve(maps[-1]), 5, norm_last=False)))
        widths = _LIGHT_WIDTHS if lightweight_decoder else _SEGNET_WIDTHS
        decoder = layers.LightweightDecoder(len(self.classes), widths, use_drm, name="decoder")
        self.set_body([rgb], [decoder(maps)])
        for block in self.conv_blocks():
            if block.use_norm and not block.name.startswith(BACKBONE_PREFIX):
                block.conv.kernel.assign(keras.initializers.RandomNormal(stddev=0.01)(block.conv.kernel.shape))
        vgg.load(weights)

    def _fuse_across(self, x: Tensor, hidden: tuple[int, ...], width: int, asymmetric: bool, name: str) -> Tensor:
        side = width // 4 if self.use_clfmf else 0
        return layers.CLFMF((*hidden, width - side), side, asymmetric, name=name)(x)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "use_clfmf": self.use_clfmf,
            "use_drm": self.use_drm,
            "lightweight_decoder": self.lightweight_decoder,
        }
