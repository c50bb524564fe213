"""The networks."""

from keras_msf.models.network import SegmentationNetwork
from keras_msf.models.networks.msfnet import MSFNet
from keras_msf.models.networks.msfnet_vit import MSFNetFast, MSFNetLarge
from keras_msf.models.networks.rt_segnet import RTSegNet
from keras_msf.models.networks.segnet import SegNet

NETWORKS: dict[str, type[SegmentationNetwork]] = {
    network.network_name: network for network in (MSFNetFast, MSFNetLarge, MSFNet, RTSegNet, SegNet)
}
