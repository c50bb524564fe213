"""The networks. Importing this registers every class that `keras.saving.load_model` needs."""

# A compiled model's file also names its optimiser, loss and metrics.
from keras_msf.models.decision import decide
from keras_msf.models.network import Quantization, SegmentationNetwork, float32_policy
from keras_msf.models.networks import NETWORKS
from keras_msf.models.networks.msfnet import MSFNet
from keras_msf.models.networks.msfnet_vit import MSFNetFast, MSFNetLarge
from keras_msf.models.networks.rt_segnet import RTSegNet
from keras_msf.models.networks.segnet import SegNet
from keras_msf.models.trained_frames import load_model
from keras_msf.objectives import (
    losses,  # noqa: F401
    metrics,  # noqa: F401
    ranger,  # noqa: F401
)

__all__ = [
    "NETWORKS",
    "MSFNet",
    "MSFNetFast",
    "MSFNetLarge",
    "Quantization",
    "RTSegNet",
    "SegNet",
    "SegmentationNetwork",
    "decide",
    "float32_policy",
    "load_model",
]
