"""The trained heads that ship with the package. Each is a safetensors file, with a card and a list of frames."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parents[1] / "models/presets"
DESCRIPTION_KEY = "keras_msf"


@dataclass(frozen=True)
class Preset:
    path: Path

    @property
    def card(self) -> Path:
        return self.path.with_suffix(".md")

    @property
    def frames(self) -> Path:
        """The fingerprints of the frames that it was trained on."""
        return self.path.with_suffix(".frames")

    @property
    def description(self) -> dict[str, Any]:
        """The `network`, its `config`, the `encoder_sha256` of its encoder's file, and the data's `frame_size`."""
        # Not at the top, because running a `.tflite` file must not need it.
        import safetensors

        with safetensors.safe_open(self.path, "np") as file:
            return json.loads(file.metadata()[DESCRIPTION_KEY])


def available() -> dict[str, Preset]:
    return {path.stem: Preset(path) for path in sorted(FOLDER.glob("*.safetensors"))}


def find(model: object) -> Preset | None:
    """Return the preset that MODEL names. A file or folder of the same name comes first."""
    return None if Path(str(model)).exists() else available().get(str(model))
