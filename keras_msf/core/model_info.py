"""What every form of a model says about itself."""

import enum
from dataclasses import dataclass
from typing import Any

from keras_msf.core.classes import Classes
from keras_msf.core.errors import InputError
from keras_msf.core.frame import Size
from keras_msf.core.groups import ClassGroups

FORMAT_VERSION = 1


def check_format_version(fields: dict[str, Any], supported: int, what: object) -> None:
    if fields["format_version"] > supported:
        raise InputError(
            f"{what} has format version {fields['format_version']}, and this release reads up to {supported}. "
            "Upgrade keras_msf."
        )


class DepthUse(str, enum.Enum):  # noqa: UP042
    """What a model does with depth."""

    UNUSED = "unused"
    OPTIONAL = "optional"
    REQUIRED = "required"


@dataclass(frozen=True)
class ModelInfo:
    network: str
    classes: Classes
    working_size: Size
    depth: DepthUse
    groups: ClassGroups | None = None
    """What the classes were merged from."""

    @property
    def uses_depth(self) -> bool:
        return self.depth != DepthUse.UNUSED

    @property
    def needs_depth(self) -> bool:
        return self.depth == DepthUse.REQUIRED

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "network": self.network,
            **self.classes.to_json(),
            "working_size": self.working_size._asdict(),
            "depth": self.depth.value,
            **(self.groups.to_json() if self.groups else {}),
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "ModelInfo":
        check_format_version(fields, FORMAT_VERSION, "The model")
        size, groups = Size(**fields["working_size"]), ClassGroups.from_json(fields)
        return cls(fields["network"], Classes.from_json(fields), size, DepthUse(fields["depth"]), groups)
