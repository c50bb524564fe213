"""The networks. Importing this registers every class that `keras.saving.load_model` needs."""

# A compiled model's file also names its optimiser, loss and metrics.
from keras_msf.models.msfnet import MSFNet
from keras_msf.models.msfnet_dino import MSFNetFast, MSFNetLarge
from keras_msf.models.network import SegmentationNetwork
from keras_msf.models.rt_segnet import RTSegNet
from keras_msf.models.segnet import SegNet
from keras_msf.training import losses, metrics, ranger  # noqa: F401

NETWORKS: dict[str, type[SegmentationNetwork]] = {
    network.network_name: network for network in (MSFNetFast, MSFNetLarge, MSFNet, RTSegNet, SegNet)
}

__all__ = ["NETWORKS", "MSFNet", "MSFNetFast", "MSFNetLarge", "RTSegNet", "SegNet", "SegmentationNetwork"]
