"""Finding presets: trained networks as small safetensors files. Those that ship are in models/presets."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from keras_msf.core.errors import InputError

FOLDER = Path(__file__).parents[1] / "models/presets"
DESCRIPTION_KEY = "keras_msf"
SUFFIX = ".safetensors"


@dataclass(frozen=True)
class Preset:
    path: Path

    @property
    def card(self) -> Path:
        return self.path.with_suffix(".md")

    @cached_property
    def description(self) -> dict[str, Any]:
        """The `network`, its `config`, the `encoder_sha256` of any encoder that is left out, and the `frame_size`."""
        # Not at the top, because running a `.tflite` file must not need it.
        import safetensors

        try:
            with safetensors.safe_open(self.path, "np") as file:
                return json.loads(file.metadata()[DESCRIPTION_KEY])
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{self.path} is damaged, or was not written by msf.save_preset.") from error


def available() -> dict[str, Preset]:
    return {path.stem: Preset(path) for path in sorted(FOLDER.glob(f"*{SUFFIX}"))}


def find(model: object) -> Preset | None:
    """Return the preset that MODEL names: a user's file, or else a shipped one, unless a path has that name."""
    if (path := Path(str(model))).exists():
        return Preset(path) if path.suffix == SUFFIX and path.is_file() else None
    return available().get(str(model))
