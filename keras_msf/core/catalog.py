"""The tables of networks and backbones, and what a stored model says about itself, all without importing Keras."""

import json
import os
import re
import sys
import zipfile
import zlib
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from keras_msf.core import presets, runs
from keras_msf.core.classes import Classes
from keras_msf.core.errors import InputError, check_choice
from keras_msf.core.frame import Size
from keras_msf.core.groups import ClassGroups
from keras_msf.core.model_info import FORMAT_VERSION, DepthUse, ModelInfo, check_format_version

if sys.version_info >= (3, 11):  # noqa: UP036
    import tomllib
else:
    import tomli as tomllib

MIN_SIDE = 32
# Attention's memory grows with the square of this.
MAX_PATCHES = 8192
WEIGHTS_FILE = "model.safetensors"


@dataclass(frozen=True)
class BackboneSpec:
    """A row of models/backbones/backbones.toml."""

    name: str
    class_path: str
    weights: str
    config: dict[str, Any]
    repository: str
    revision: str
    sha256: str

    @property
    def size_multiple(self) -> int:
        return self.config.get("patch", 1)

    def locate(self, weights: str | os.PathLike[str]) -> Path | str:
        """Return the local file, or else the Hugging Face repository, that a value of `weights` names."""
        if weights == self.weights:
            return self.repository
        if file := next(filter(Path.is_file, (Path(weights), Path(weights, WEIGHTS_FILE))), None):
            return file
        others = [spec for spec in BACKBONES.values() if weights in (spec.weights, spec.repository)]
        if others and self.repository != weights:
            names = " or ".join(spec.name for spec in others)
            raise InputError(
                f"The weights {weights!r} are for {names}, not {self.name}.",
                "Choose the network and backbone that they fit.",
            )
        if not isinstance(weights, str) or not re.fullmatch(r"\w[\w.-]*/[\w.-]+(?<!\.safetensors)", weights):
            raise InputError(
                f"The weights {os.fspath(weights)!r} are not a file, a folder with {WEIGHTS_FILE} "
                "or a Hugging Face name."
            )
        return weights


@dataclass(frozen=True)
class NetworkSpec:
    """A row of models/networks/networks.toml."""

    name: str
    class_path: str
    summary: str = ""
    depth: str = DepthUse.UNUSED
    backbone: str | None = None

    def backbones(self) -> list[str]:
        """Return the backbones that it can be built on: those of its default's class."""
        class_path = self.backbone and BACKBONES[self.backbone].class_path
        return [name for name, spec in BACKBONES.items() if spec.class_path == class_path]

    def backbone_spec(self, name: str) -> BackboneSpec:
        if name not in self.backbones():
            choices = ", ".join(self.backbones()) or "none"
            raise InputError(f"{self.name} cannot take the backbone {name!r}. It takes: {choices}.")
        return BACKBONES[name]


def _read_table(path: str, spec: type[Any]) -> dict[str, Any]:
    rows = tomllib.loads((Path(__file__).parents[1] / "models" / path).read_text(encoding="utf-8"))
    return {name: spec(name, row.pop("class"), **row) for name, row in rows.items()}


BACKBONES: dict[str, BackboneSpec] = _read_table("backbones/backbones.toml", BackboneSpec)
NETWORKS: dict[str, NetworkSpec] = _read_table("networks/networks.toml", NetworkSpec)


def row_class(class_path: str, package: str) -> Any:
    """Import a row's class. `package` holds its table."""
    module, _, name = class_path.partition(":")
    return getattr(import_module(module, package), name)


def trainable_networks() -> dict[str, NetworkSpec]:
    return {name: spec for name, spec in NETWORKS.items() if spec.summary}


def round_size(width: float, height: float, multiple: int) -> Size:
    """Return the nearest working size whose sides are such multiples."""
    return Size(*(multiple * max(-(-MIN_SIDE // multiple), round(side / multiple)) for side in (width, height)))


def check_size(size: Size, multiple: int) -> None:
    """Refuse a working size. A `multiple` above 1 is a transformer's patch."""
    if min(size.within_limit()) < MIN_SIDE:
        raise InputError(f"The working size needs sides of {MIN_SIDE} or more; got {size}.")
    if (nearest := round_size(*size, multiple)) != size:
        raise InputError(f"The working size needs multiples of {multiple}. For {size}, use {nearest}.")
    if multiple > 1 and size.width * size.height > MAX_PATCHES * multiple**2:
        raise InputError(f"{size} is over the limit of {MAX_PATCHES:,} patches. Use a smaller working size.")


def read_config(model: str | os.PathLike[str]) -> tuple[NetworkSpec, dict[str, Any]]:
    """Return the network and the config of a preset, run directory or `.keras` file."""
    if preset := presets.find(model):
        check_choice("network", preset.description["network"], NETWORKS)
        return NETWORKS[preset.description["network"]], preset.description["config"]
    path = runs.keras_file(Path(model))
    try:
        with zipfile.ZipFile(path) as archive:
            stored = json.loads(archive.read("config.json"))
        class_name, config = stored["class_name"], stored["config"]
    except (zipfile.BadZipFile, zlib.error, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} cannot be loaded: it is damaged, or not a Keras model.") from error
    if not config.keys() >= {"format_version", "classes", "colours", "size"}:
        raise InputError(f"{path} holds a Keras model, but not a keras_msf network. Pass yours through msf.wrap first.")
    check_format_version(config, FORMAT_VERSION, path)
    listed = (spec for spec in NETWORKS.values() if spec.class_path.endswith(f":{class_name}"))
    return next(listed, NetworkSpec(class_name, class_name)), config


def describe(model: str | os.PathLike[str]) -> ModelInfo:
    """Return what a preset, run directory or `.keras` file would say about itself once loaded."""
    spec, config = read_config(model)
    # A wrapped model stores its use of depth. Another network's `depth` may be its number of layers.
    depth = config["depth"] if config.get("depth") in list(DepthUse) else spec.depth
    depth_use = DepthUse(depth) if config.get("use_depth", True) else DepthUse.UNUSED
    return ModelInfo(
        spec.name, Classes.from_json(config), Size(*config["size"]), depth_use, ClassGroups.from_json(config)
    )
