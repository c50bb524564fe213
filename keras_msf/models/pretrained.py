"""ImageNet weights in timm's safetensors layout, from Hugging Face or a local file."""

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
# Layers that start from ImageNet carry this in their names, so that recipes can train them gently.
BACKBONE_PREFIX = "backbone_"
_NORM_TENSORS = ("weight", "bias", "running_mean", "running_var")


def _find_file(weights: str, architecture: str) -> Path:
    if Path(weights).is_file():
        return Path(weights)
    repository = f"timm/{architecture}.tv_in1k" if weights == "imagenet" else weights
    if weights.endswith(".safetensors") or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", repository):
        raise InputError(f"The weights {weights!r} are not a file, a Hugging Face name or 'imagenet'.")
    try:
        return Path(huggingface_hub.hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # The hub client raises its HTTP library's own types too.
        raise InputError(
            f"Cannot download {repository} from Hugging Face ({type(error).__name__}). Give a local "
            ".safetensors file as the weights, or start without any (--weights none, weights=None)."
        ) from error


class Checkpoint:
    """Copies tensors into blocks by timm's names. Safetensors files hold no code."""

    def __init__(self, weights: str | os.PathLike[str], architecture: str) -> None:
        self._path = _find_file(os.fspath(weights), architecture)
        self._architecture = architecture
        try:
            self._file = safetensors.safe_open(self._path, "np")
        except safetensors.SafetensorError as error:
            raise InputError(f"{self._path} is not a safetensors file: {error}") from error
        self.names = set(self._file.keys())

    def mismatch(self, detail: str) -> InputError:
        return InputError(f"{self._path} does not hold timm's {self._architecture}: {detail}.")

    def _tensor(self, name: str) -> Array:
        if name not in self.names:
            raise self.mismatch(f"it has no {name}")
        tensor: Array = self._file.get_tensor(name)
        return tensor

    def load(self, block: ConvBlock, conv: str, norm: str | None = None) -> None:
        """Load a convolution with its batch norm or, where the source has none, its bias."""
        kernel = self._tensor(f"{conv}.weight").transpose(2, 3, 1, 0)
        if block.conv.kernel.shape[2] == 1:
            # A depth stem answers as the RGB stem would to a grey picture.
            kernel = kernel.sum(axis=2, keepdims=True)
        if kernel.shape != tuple(block.conv.kernel.shape):
            raise self.mismatch(f"{conv} has shape {kernel.shape}, not {tuple(block.conv.kernel.shape)}")
        block.conv.kernel.assign(kernel)
        if norm:
            block.norm.set_weights([self._tensor(f"{norm}.{part}") for part in _NORM_TENSORS])
        else:
            (block.norm.beta if block.use_norm else block.conv.bias).assign(self._tensor(f"{conv}.bias"))
