"""Pretrained backbones. backbones.toml lists them."""

from typing import Any

from keras_msf.core.catalog import BackboneSpec, row_class


def make_backbone(spec: BackboneSpec, **options: Any) -> Any:
    return row_class(spec.class_path, __name__)(spec, **spec.config, **options)
