"""Pretrained weights as safetensors, from Hugging Face, a folder or a file."""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeAlias

import huggingface_hub
import safetensors

from keras_msf.core.errors import InputError
from keras_msf.core.frame import Array
from keras_msf.layers import ConvBlock

Weights: TypeAlias = str | os.PathLike[str] | None
# Layers that start pretrained carry this in their names, so that recipes can train them gently.
BACKBONE_PREFIX = "backbone_"
_NORM_TENSORS = ("weight", "bias", "running_mean", "running_var")
_HUB_FILE = "model.safetensors"
# A pinned file never changes, and once it is cached it is found without a request.
REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "timm/resnet18.tv_in1k": "bbd144b3e5565108aad885f145491d11bc6ce807",
    "timm/resnet34.tv_in1k": "1b7b21cca82ff974d341713f777bf740c2db38c4",
    "timm/resnet50.tv_in1k": "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
    "timm/vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
}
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
    revision = REVISIONS.get(repository)
    try:
        # Any other repository stays at the revision that this machine first fetched.
        cached = huggingface_hub.try_to_load_from_cache(repository, _HUB_FILE, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        return Path(huggingface_hub.hf_hub_download(repository, _HUB_FILE, revision=revision))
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
        self._used: set[str] = set()

    def check_all_used(self, *dispensable: str) -> None:
        """A related network has every name and shape of ours and a few more, and would load without a word.

        `dispensable` are patterns for what the features do not depend on, such as a classifier.
        """
        unused = (name for name in self.names - self._used if not any(fnmatchcase(name, p) for p in dispensable))
        if names := sorted(unused):
            raise self.mismatch(f"it also has {', '.join(names[:3])}{', ...' if len(names) > 3 else ''}")

    def mismatch(self, detail: str) -> InputError:
        return InputError(f"{self.path} does not hold {self._architecture}: {detail}.")

    def tensor(self, name: str, shape: tuple[int, ...] | None = None) -> Array:
        if name not in self.names:
            raise self.mismatch(f"it has no {name}")
        tensor: Array = self._file.get_tensor(name)
        self._used.add(name)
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
