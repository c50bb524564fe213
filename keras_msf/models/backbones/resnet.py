"""ResNet-18, -34 and -50 (He et al., 2016), in parts that a network can put its own layers between."""

import keras

from keras_msf.core.errors import check_choice
from keras_msf.layers import ConvBlock
from keras_msf.layers.base import Tensor
from keras_msf.models.backbones.checkpoint import BACKBONE_PREFIX, Checkpoint

BLOCKS_PER_STAGE = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3), "resnet50": (3, 4, 6, 3)}


class ResNet:
    """Adds a ResNet's layers to a functional graph, and remembers timm's name for each."""

    def __init__(self, architecture: str, stream: str, freeze_norm: bool = False) -> None:
        check_choice("backbone", architecture, BLOCKS_PER_STAGE)
        self._architecture = architecture
        self._stream = stream
        self._freeze_norm = freeze_norm
        self._blocks: list[tuple[ConvBlock, str, str]] = []

    def _conv(
        self, x: Tensor, conv: str, norm: str, filters: int, size: int, strides: int, relu: bool = True
    ) -> Tensor:
        name = f"{BACKBONE_PREFIX}{self._stream}_{conv.replace('.', '_')}"
        block = ConvBlock(filters, size, strides, activation="relu" if relu else None, name=name)
        self._blocks.append((block, conv, norm))
        x = block(x)
        block.norm.trainable = not self._freeze_norm
        return x

    def stem(self, x: Tensor) -> Tensor:
        """The 7x7 convolution, to 1/2 size. The pooling after it is the caller's."""
        return self._conv(x, "conv1", "bn1", 64, 7, 2)

    def stage(self, x: Tensor, number: int) -> Tensor:
        """Stage 1 to 4; all but the first halve the map."""
        width = 32 << number
        for index in range(BLOCKS_PER_STAGE[self._architecture][number - 1]):
            strides = 2 if index == 0 and number > 1 else 1
            if self._architecture == "resnet50":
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

    def load(self, checkpoint: Checkpoint) -> None:
        for block, conv, norm in self._blocks:
            checkpoint.load(block, conv, norm)
        checkpoint.check_all_used("fc.*", "*.num_batches_tracked")


def max_pool(x: Tensor) -> Tensor:
    """ResNet's own pooling. Zero padding is safe because a ReLU comes before it."""
    return keras.layers.MaxPooling2D(3, 2)(keras.layers.ZeroPadding2D(1)(x))
