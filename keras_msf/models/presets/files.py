"""A network without its frozen encoder, as one small float16 file."""

import hashlib
import json
from pathlib import Path

import keras
import numpy as np
from safetensors.numpy import load_file, save_file

from keras_msf.core import storage
from keras_msf.core.errors import InputError
from keras_msf.core.frame import Size
from keras_msf.core.presets import DESCRIPTION_KEY, Preset
from keras_msf.imaging import fingerprints
from keras_msf.models.backbones import vit as dinov2
from keras_msf.models.networks import NETWORKS
from keras_msf.models.networks.msfnet_vit import ViTNetwork


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_preset(network: ViTNetwork, frame_size: Size, path: Path) -> None:
    checkpoint = dinov2.open_checkpoint("dinov2", network.architecture)
    published = dinov2.DINOv2(network.architecture, network.size)
    published.load(checkpoint)
    pairs = zip(network.encoder.get_weights(), published.model.get_weights(), strict=True)
    if not all(np.allclose(ours, theirs, atol=1e-5) for ours, theirs in pairs):
        raise InputError("A preset leaves its encoder out, and this one differs from the published encoder.")
    description = {
        "network": network.network_name,
        "config": {key: value for key, value in network.get_config().items() if key != "trained_on"},
        "encoder_sha256": _sha256(checkpoint.path),
        "frame_size": frame_size,
    }
    tensors = {name: variable.numpy().astype(np.float16) for name, variable in network.body_weights().items()}
    with storage.replacing(path) as temporary:
        save_file(tensors, temporary, {DESCRIPTION_KEY: json.dumps(description)})
    storage.write_bytes(Preset(path).frames, fingerprints.to_text(network.trained_on).encode())


def read_preset(preset: Preset) -> keras.Model:
    description = preset.description
    kind = NETWORKS[description["network"]]
    assert issubclass(kind, ViTNetwork)
    checkpoint = dinov2.open_checkpoint("dinov2", kind.architecture)
    # On any other encoder, the head would give wrong labels without a sign.
    if _sha256(checkpoint.path) != description["encoder_sha256"]:
        raise InputError(f"{checkpoint.path} is not the facebook/{kind.architecture} that this preset was trained on.")
    network = kind.from_config(description["config"], checkpoint.path)
    network.trained_on = fingerprints.from_text(preset.frames.read_bytes())
    tensors = load_file(preset.path)
    for name, variable in network.body_weights().items():
        variable.assign(tensors[name].astype(np.float32))
    return network
