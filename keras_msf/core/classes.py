"""Class names and colours."""

import colorsys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, TypeAlias

from keras_msf.core.errors import InputError

VOID = 255
Colour: TypeAlias = tuple[int, int, int]


def _distinct_colour(class_id: int) -> Colour:
    # Golden-ratio steps keep neighbouring ids far apart in hue.
    hue = (0.58 + class_id * 0.618034) % 1
    channels = colorsys.hsv_to_rgb(hue, (0.85, 0.55)[class_id // 3 % 2], (0.95, 0.8, 0.6)[class_id % 3])
    red, green, blue = (round(255 * channel) for channel in channels)
    return red, green, blue


@dataclass(frozen=True)
class Classes:
    """Names and colours by class id. Indexing and iterating give the names."""

    names: tuple[str, ...]
    colours: tuple[Colour, ...]

    def __post_init__(self) -> None:
        if not 2 <= len(self.names) <= VOID:
            raise InputError(f"There must be 2 to {VOID} classes, background included; got {len(self.names)}.")
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise InputError(f"Class names must differ; repeated: {', '.join(repeated)}.")
        if len(self.colours) != len(self.names):
            raise InputError(f"{len(self.names)} classes need as many colours; got {len(self.colours)}.")

    @classmethod
    def of(cls, classes: "ClassesLike") -> "Classes":
        """Take classes as they are, or make them from names or a count."""
        if isinstance(classes, Classes):
            return classes
        if isinstance(classes, str):
            raise InputError(f"Give a list of class names, or their number; got the one text {classes!r}.")
        if isinstance(classes, Mapping | Set):
            raise InputError(
                f"Give the class names as a list, in the order of their ids; got a {type(classes).__name__}."
            )
        names = tuple(map(str, classes if isinstance(classes, Iterable) else range(classes)))
        return cls(names, tuple(map(_distinct_colour, range(len(names)))))

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Classes":
        return cls(tuple(fields["classes"]), tuple((r, g, b) for r, g, b in fields["colours"]))

    def to_json(self) -> dict[str, Any]:
        return {"classes": list(self.names), "colours": [list(colour) for colour in self.colours]}

    @property
    def has_default_colours(self) -> bool:
        return self == Classes.of(self.names)

    def renumbered_from(self, earlier: "Classes") -> list[str]:
        """Describe each class that had another id."""
        old_ids = {name: class_id for class_id, name in enumerate(earlier)}
        return [f"{name} was {old_ids[name]} and is {i}" for i, name in enumerate(self) if old_ids.get(name, i) != i]

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __getitem__(self, class_id: int) -> str:
        return self.names[class_id]


ClassesLike: TypeAlias = Classes | Sequence[str] | int
