"""Pretrained backbones. backbones.toml lists them."""

from importlib import import_module
from typing import Any

from keras_msf.core.catalog import BackboneSpec


def make_backbone(spec: BackboneSpec, **options: Any) -> Any:
    module, _, name = spec.class_path.partition(":")
    return getattr(import_module(module, __name__), name)(spec, **spec.config, **options)
