"""Pretrained weights as safetensors, from Hugging Face, a folder or a file."""

import os
import re
from pathlib import Path
from typing import TypeAlias

import huggingface_hub
import safetensors

from keras_msf.frames.errors import InputError
from keras_msf.frames.frame import Array
from keras_msf.layers import ConvBlock

Weights: TypeAlias = str | os.PathLike[str] | None
# Layers that start pretrained carry this in their names, so that recipes can train them gently.
BACKBONE_PREFIX = "backbone_"
_NORM_TENSORS = ("weight", "bias", "running_mean", "running_var")
_HUB_FILE = "model.safetensors"
_OFFLINE_ADVICE = "Give a local .safetensors file as the weights, or start without any (--weights none, weights=None)."


def _find_file(weights: str | os.PathLike[str], architecture: str, offline_advice: str) -> Path:
    for path in (Path(weights), Path(weights, _HUB_FILE)):
        if path.is_file():
            return path
    repository = f"timm/{architecture}.tv_in1k" if weights == "imagenet" else weights
    if not isinstance(repository, str) or not re.fullmatch(r"\w[\w.-]*/[\w.-]+(?<!\.safetensors)", repository):
        raise InputError(
            f"The weights {os.fspath(weights)!r} are not a file, a folder with {_HUB_FILE} or a Hugging Face name."
        )
    try:
        return Path(huggingface_hub.hf_hub_download(repository, _HUB_FILE))
    except Exception as error:  # The hub client raises its HTTP library's own types too.
        raise InputError(
            f"Cannot download {repository} from Hugging Face ({type(error).__name__}). {offline_advice}"
        ) from error


class Checkpoint:
    """Gives tensors by name, and copies them into blocks by timm's names. Safetensors files hold no code."""

    def __init__(
        self, weights: str | os.PathLike[str], architecture: str, offline_advice: str = _OFFLINE_ADVICE
    ) -> None:
        self.path = _find_file(weights, architecture, offline_advice)
        self._architecture = architecture
        try:
            self._file = safetensors.safe_open(self.path, "np")
        except safetensors.SafetensorError as error:
            raise InputError(f"{self.path} is not a safetensors file: {error}") from error
        self.names = set(self._file.keys())

    def mismatch(self, detail: str) -> InputError:
        return InputError(f"{self.path} does not hold {self._architecture}: {detail}.")

    def tensor(self, name: str, shape: tuple[int, ...] | None = None) -> Array:
        if name not in self.names:
            raise self.mismatch(f"it has no {name}")
        tensor: Array = self._file.get_tensor(name)
        if shape not in (None, tensor.shape):
            raise self.mismatch(f"{name} has shape {tensor.shape}, not {shape}")
        return tensor

    def load(self, block: ConvBlock, conv: str, norm: str | None = None) -> None:
        """Load a convolution with its batch norm or, where the source has none, its bias."""
        kernel = self.tensor(f"{conv}.weight").transpose(2, 3, 1, 0)
        if block.conv.kernel.shape[2] == 1:
            # A depth stem answers as the RGB stem would to a grey picture.
            kernel = kernel.sum(axis=2, keepdims=True)
        if kernel.shape != tuple(block.conv.kernel.shape):
            raise self.mismatch(f"{conv} has shape {kernel.shape}, not {tuple(block.conv.kernel.shape)}")
        block.conv.kernel.assign(kernel)
        if norm:
            block.norm.set_weights([self.tensor(f"{norm}.{part}") for part in _NORM_TENSORS])
        else:
            (block.norm.beta if block.use_norm else block.conv.bias).assign(self.tensor(f"{conv}.bias"))
