"""Networks, their backbones and presets. Importing this registers all that `keras.saving.load_model` needs."""

from keras_msf.models.decision import decide
from keras_msf.models.loading import load_model
from keras_msf.models.network import Quantization, SegmentationNetwork, float32_policy
from keras_msf.models.networks import network_class
from keras_msf.objectives import losses, metrics, ranger  # noqa: F401

__all__ = ["Quantization", "SegmentationNetwork", "decide", "float32_policy", "load_model", "network_class"]
