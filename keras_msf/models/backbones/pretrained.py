"""Pretrained weights as safetensors, from Hugging Face, a folder or a file."""

import hashlib
import os
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeAlias

import huggingface_hub
import safetensors

from keras_msf.core import Array, InputError
from keras_msf.core.catalog import WEIGHTS_FILE, BackboneSpec
from keras_msf.layers import ConvBlock

Weights: TypeAlias = str | os.PathLike[str] | None

FOLDER_VARIABLE = "MSF_ENCODERS"
_NORM_TENSORS = ("weight", "bias", "running_mean", "running_var")


def _download(repository: str, revision: str | None, offline_advice: str) -> Path:
    """A cached file is used without a request, so an unpinned repository stays at the revision first fetched."""
    try:
        cached = huggingface_hub.try_to_load_from_cache(repository, WEIGHTS_FILE, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        return Path(huggingface_hub.hf_hub_download(repository, WEIGHTS_FILE, revision=revision))
    except Exception as error:  # The hub client also raises its HTTP library's own types.
        raise InputError(
            f"Cannot download {repository} from Hugging Face ({type(error).__name__}). {offline_advice}"
        ) from error


def _published_file(spec: BackboneSpec) -> Path:
    folder = os.environ.get(FOLDER_VARIABLE)
    path = Path(folder or "", spec.name, WEIGHTS_FILE)
    if not (folder and path.is_file()):
        advice = f"Copy its {WEIGHTS_FILE} into FOLDER/{spec.name}/, and set {FOLDER_VARIABLE}=FOLDER."
        path = _download(spec.repository, spec.revision, advice)
    # A preset's head would give wrong labels on any other encoder, with no sign of it.
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != spec.sha256:
            raise InputError(
                f"{path} is not the published {spec.repository}: its checksum differs. "
                "Delete it or copy it again. To train from other weights, give their file as `weights=`."
            )
    return path


class Checkpoint:
    """Gives tensors by name, and copies them into blocks by timm's names. Safetensors files hold no code."""

    def __init__(self, weights: str | os.PathLike[str], spec: BackboneSpec) -> None:
        source = spec.locate(weights)
        if isinstance(source, Path):
            self.path = source
        elif source == spec.repository:
            self.path = _published_file(spec)
        else:
            self.path = _download(source, None, "Give a local .safetensors file as `weights=`.")
        self._backbone = spec.name
        try:
            self._file = safetensors.safe_open(self.path, "np")
        except safetensors.SafetensorError as error:
            raise InputError(f"{self.path} is not a safetensors file: {error}") from error
        self.names = set(self._file.keys())
        self._used: set[str] = set()

    def check_all_used(self, *ignored: str) -> None:
        """Refuse extra tensors: a deeper network has all of our names and shapes, and would load without an error.

        `ignored` are patterns for what the features do not depend on, such as a classifier.
        """
        unused = (name for name in self.names - self._used if not any(fnmatchcase(name, p) for p in ignored))
        if names := sorted(unused):
            raise self.mismatch(f"it also has {', '.join(names[:3])}{', ...' if len(names) > 3 else ''}")

    def mismatch(self, detail: str) -> InputError:
        return InputError(f"{self.path} does not hold {self._backbone}: {detail}.")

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
            # The depth stem then responds as the RGB stem would to a grey image.
            kernel = kernel.sum(axis=2, keepdims=True)
        if kernel.shape != tuple(block.conv.kernel.shape):
            raise self.mismatch(f"{conv} has shape {kernel.shape}, not {tuple(block.conv.kernel.shape)}")
        block.conv.kernel.assign(kernel)
        if norm:
            block.norm.set_weights([self.tensor(f"{norm}.{part}") for part in _NORM_TENSORS])
        else:
            (block.norm.beta if block.use_norm else block.conv.bias).assign(self.tensor(f"{conv}.bias"))
