"""A network without its frozen encoder, as one small safetensors file."""

import json
import os
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from keras_msf.core import Array, InputError, catalog, storage
from keras_msf.core.presets import DESCRIPTION_KEY, SUFFIX, Preset
from keras_msf.models.network import SegmentationNetwork, float32_policy
from keras_msf.models.networks import network_class


def _halved(weights: Array) -> Array:
    """Batch norm's variances can be beyond float16's range."""
    fits = weights.dtype.kind == "f" and np.abs(weights).max(initial=0) <= np.finfo(np.float16).max
    return weights.astype(np.float16) if fits else weights


def save_preset(
    model: SegmentationNetwork, path: str | os.PathLike[str], frame_size: tuple[int, int] = (640, 480)
) -> None:
    """Save a network as a preset: one small file, whose path then serves as MODEL in any command or function.

    The weights are rounded to float16. A transformer is left out, apart from its low-rank updates, and is fetched
    when the preset is loaded. It is then frozen.

    Args:
        model: A network. Any transformer must have its published weights, with or without low-rank updates.
        path: A file name that ends in .safetensors. An earlier preset there is replaced.
        frame_size: The camera's (width, height), which `msf export` uses by default.

    Example:
        >>> msf.save_preset(model, "rooms.safetensors")
        >>> msf.Segmenter("rooms.safetensors")(rgb, depth).labels.shape
        (48, 64)
    """
    if not isinstance(model, SegmentationNetwork):
        raise InputError(f"A preset holds a keras_msf network; got {type(model)}. For a Keras model, use msf.wrap.")
    path, config, encoder = Path(path), model.get_config(), None
    if path.suffix != SUFFIX:
        raise InputError(f"A preset's file name must end in {SUFFIX}; got {path}.")
    if path.exists():
        # This refuses to replace any other safetensors file.
        catalog.describe(path)
    if model.encoder_weights():
        config, encoder = config | {"freeze_encoder": True}, catalog.BACKBONES[config["backbone"]]
        with float32_policy():
            published = type(model).from_config(config, encoder.weights)
        if not all(map(np.allclose, model.encoder_weights(), published.encoder_weights())):
            raise InputError(
                "A preset leaves its encoder out, and this one differs from the published one.", "Use model.save."
            )
    description = {
        "network": model.network_name,
        "config": config,
        "encoder_sha256": encoder and encoder.sha256,
        "frame_size": frame_size,
    }
    tensors = {name: _halved(np.asarray(variable.numpy())) for name, variable in model.learnt_weights().items()}
    storage.write_bytes(path, save(tensors, {DESCRIPTION_KEY: json.dumps(description)}))


def read_preset(preset: Preset) -> SegmentationNetwork:
    spec, config = catalog.read_config(preset.path)
    weights = None
    if sha256 := preset.description["encoder_sha256"]:
        backbone = spec.backbone_spec(str(config.get("backbone", spec.backbone)))
        if backbone.sha256 != sha256:
            raise InputError(f"{preset.path} was trained on another release of {backbone.repository}.")
        weights = backbone.weights
    network = network_class(spec.name).from_config(config, weights)
    tensors = load_file(preset.path)
    for name, variable in network.learnt_weights().items():
        variable.assign(tensors[name].astype(variable.dtype))
    network.refresh_constants()
    return network
