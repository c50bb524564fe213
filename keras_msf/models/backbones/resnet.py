"""ResNet-18, -34 and -50 (He et al., 2016), in parts that a network can put its own layers between."""

from collections.abc import Sequence

import keras

from keras_msf.core.catalog import BackboneSpec
from keras_msf.layers import ConvBlock
from keras_msf.layers.base import Tensor
from keras_msf.models.backbones.backbone import BACKBONE_PREFIX, Backbone
from keras_msf.models.backbones.pretrained import Checkpoint


class ResNet(Backbone):
    """`blocks` counts each stage's residual blocks. `stream` goes into the layers' names."""

    strides = (2, 4, 8, 16, 32)

    def __init__(
        self,
        spec: BackboneSpec,
        blocks: Sequence[int],
        bottleneck: bool = False,
        stream: str = "rgb",
        freeze_norm: bool = False,
    ) -> None:
        super().__init__(spec)
        self._blocks, self._bottleneck, self._stream, self._freeze_norm = blocks, bottleneck, stream, freeze_norm
        self._timm_names: list[tuple[str, str]] = []
        self.channels = (64, *(width * (4 if bottleneck else 1) for width in (64, 128, 256, 512)))

    def __call__(self, images: Tensor) -> list[Tensor]:
        maps = [self.stem(images)]
        for number in (1, 2, 3, 4):
            maps.append(self.stage(max_pool(maps[-1]) if number == 1 else maps[-1], number))
        return maps

    def _conv(
        self, x: Tensor, conv: str, norm: str, filters: int, size: int, strides: int, relu: bool = True
    ) -> Tensor:
        name = f"{BACKBONE_PREFIX}{self._stream}_{conv.replace('.', '_')}"
        block = ConvBlock(filters, size, strides, activation="relu" if relu else None, name=name)
        self.layers.append(block)
        self._timm_names.append((conv, norm))
        x = block(x)
        block.norm.trainable = not self._freeze_norm
        return x

    def stem(self, x: Tensor) -> Tensor:
        """The 7x7 convolution, to 1/2 size. The caller adds the pooling after it."""
        return self._conv(x, "conv1", "bn1", 64, 7, 2)

    def stage(self, x: Tensor, number: int) -> Tensor:
        """Stage 1 to 4; all but the first halve the map."""
        width = 32 << number
        for index in range(self._blocks[number - 1]):
            strides = 2 if index == 0 and number > 1 else 1
            if self._bottleneck:
                plan = [(width, 1, 1), (width, 3, strides), (4 * width, 1, 1)]
            else:
                plan = [(width, 3, strides), (width, 3, 1)]
            path, shortcut = f"layer{number}.{index}", x
            for step, shape in enumerate(plan, 1):
                x = self._conv(x, f"{path}.conv{step}", f"{path}.bn{step}", *shape, relu=step < len(plan))
            if shortcut.shape != x.shape:
                names = f"{path}.downsample.0", f"{path}.downsample.1"
                shortcut = self._conv(shortcut, *names, x.shape[-1], 1, strides, relu=False)
            x = keras.layers.ReLU()(keras.layers.Add()([x, shortcut]))
        return x

    def _copy_weights(self, checkpoint: Checkpoint) -> None:
        for block, (conv, norm) in zip(self.layers, self._timm_names, strict=True):
            checkpoint.load(block, conv, norm)
        checkpoint.check_all_used("fc.*", "*.num_batches_tracked")


def max_pool(x: Tensor) -> Tensor:
    """ResNet's own pooling. Zero padding is safe because a ReLU comes before it."""
    return keras.layers.MaxPooling2D(3, 2)(keras.layers.ZeroPadding2D(1)(x))
