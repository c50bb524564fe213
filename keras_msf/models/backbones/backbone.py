"""What every backbone offers."""

from abc import ABC, abstractmethod

import keras

from keras_msf.core.catalog import BackboneSpec
from keras_msf.layers.base import Tensor
from keras_msf.models.backbones.pretrained import Checkpoint, Weights

# Pretrained layers carry this in their names, and so form a parameter group.
BACKBONE_PREFIX = "backbone_"


class Backbone(ABC):
    """Adds a pretrained network's layers to a functional graph, and loads their weights.

    It is not a Keras model, so that a network can put its own layers between the stages. `spec` has its config and
    size multiple. `strides` and `channels` describe the maps that a call returns.
    """

    strides: tuple[int, ...]
    channels: tuple[int, ...]
    lora_decay = 1.0
    """The scale of each layer's low-rank update, relative to the next layer's."""

    def __init__(self, spec: BackboneSpec) -> None:
        self.spec = spec
        self.layers: list[keras.Layer] = []

    @abstractmethod
    def __call__(self, images: Tensor) -> list[Tensor]:
        """Return the feature maps of normalised images, shallowest first."""

    @abstractmethod
    def _copy_weights(self, checkpoint: Checkpoint) -> None: ...

    def load(self, weights: Weights) -> None:
        """Fill the layers added so far, unless `weights` is None. A tensor too few or too many is refused."""
        if weights is not None:
            self._copy_weights(Checkpoint(weights, self.spec))

    def enable_lora(self, rank: int) -> None:
        """Freeze every weight, and add a trainable low-rank update to each dense and convolution kernel."""
        for index, layer in enumerate(self.layers):
            for weight in layer.weights:
                weight.trainable = False
            for part in vars(layer).values():
                if isinstance(part, keras.layers.Dense | keras.layers.Conv2D):
                    part.enable_lora(rank, lora_alpha=rank * self.lora_decay ** (len(self.layers) - 1 - index))
