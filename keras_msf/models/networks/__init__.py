"""The networks. networks.toml lists them, and importing this registers each with Keras."""

from importlib import import_module

from keras_msf.core.catalog import NETWORKS
from keras_msf.models.network import SegmentationNetwork


def network_class(name: str) -> type[SegmentationNetwork]:
    module, _, class_name = NETWORKS[name].class_path.partition(":")
    return getattr(import_module(module, __name__), class_name)


for _name in NETWORKS:
    network_class(_name)
