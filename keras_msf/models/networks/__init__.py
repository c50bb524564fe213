"""The networks. networks.toml lists them, and importing this registers each with Keras."""

from keras_msf.core.catalog import NETWORKS, row_class
from keras_msf.models.network import SegmentationNetwork


def network_class(name: str) -> type[SegmentationNetwork]:
    return row_class(NETWORKS[name].class_path, __name__)


for _name in NETWORKS:
    network_class(_name)
