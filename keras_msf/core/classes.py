"""Class names and colours."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, TypeAlias

from keras_msf.core.errors import InputError

VOID = 255
Colour: TypeAlias = tuple[int, int, int]
# Colours as #rgb, each chosen to be far in CIELAB from all before it, both plain and blended into grey. None is near
# grey or void's black. The first are vivid, and the first 40 are arranged so that classes that touch in NYUv2 contrast.
_PALETTE = """
06f f90 0fb f08 cf0 361 eaf 0f2 932 739 dc6 50f 5df f02 e0f bfc faa 67b 974 087 5fe 5a0 2a5 02c fc9 08a f74 770 0af c6f
8f8 ccf 957 8a6 431 046 042 f7a 914 fd0 df7 c4a a50 436 f56 b80 80b 806 97d 7cb c30 ab1 c9b ffc 84f 633 575 0f7 9f4 44b
e95 7be f60 551 b76 f4e 0b8 69f d65 419 149 3c3 174 181 fb0 a01 625 f8d 8c5 96a fb5 166 ff4 b0a 741 c67 aff f05 b94 7c8
ce9 712 6eb d37 ba7 a9d b34 9a4 581 fcf 861 c7a 0cc db2 77f 5ab 65a f0b e97 b3e 37a b6c 7a8 4d0 040 d82 3d8 90f 427 594
8c0 46c e33 884 ff9 f4a f7f 948 bc9 43f 458 07c f88 929 616 620 45f c51 930 61c 854 ed9 fad 84c c08 a92 0be 4a8 352 89c
6f5 a63 f30 3ef c8f 0c5 b4c 608 e70 769 9df c03 c58 bf8 700 9bf 53c dd5 072 afa 69b 5c6 944 790 da8 2aa b78 8f0 96f f47
196 704 adb 59d 646 cd0 672 059 068 596 a16 902 28f df4 c05 4a3 ac4 99f 00d 9fd 835 0fd da6 9c7 d73 f53 7fa b53 4ca 39c
21a b8d 637 ea2 1a0 d10 7d4 bb6 237 75c dbf c43 129 388 264 fbc d57 f9b ff0 7ff 4e7 f6c 684 0f9 04c 598 054 7a4 f9f 732
ceb cd7 f59 970 1bc a36 623 ed3 745 d35 a8b d2c 376 72a c85
"""
DEFAULT_COLOURS = tuple((int(r + r, 16), int(g + g, 16), int(b + b, 16)) for r, g, b in map(list, _PALETTE.split()))


@dataclass(frozen=True)
class Classes:
    """Class names and colours, by class id. Indexing and iterating give the names.

    Args:
        names: 2 to 255 different names, background included. The id 255 is void, which is not a class.
        colours: One (red, green, blue) for each name, from 0 to 255, for overlays and point clouds.

    Example:
        >>> classes = msf.Classes(("floor", "cable"), ((128, 128, 128), (255, 0, 0)))
        >>> classes[1], classes.colours[1], len(classes)
        ('cable', (255, 0, 0), 2)
    """

    names: tuple[str, ...]
    colours: tuple[Colour, ...]

    def __post_init__(self) -> None:
        # A list would never equal the tuple of a stored model or of records.
        object.__setattr__(self, "names", tuple(self.names))
        object.__setattr__(self, "colours", tuple((r, g, b) for r, g, b in self.colours))
        if not 2 <= len(self.names) <= VOID:
            raise InputError(f"There must be 2 to {VOID} classes, background included; got {len(self.names)}.")
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise InputError(f"Class names must differ; repeated: {', '.join(repeated)}.")
        if len(self.colours) != len(self.names):
            raise InputError(f"{len(self.names)} classes need as many colours; got {len(self.colours)}.")

    @classmethod
    def of(cls, classes: "ClassesLike") -> "Classes":
        """Make classes with the default colours.

        Args:
            classes: The names in the order of their ids, or their number. A `Classes` is returned as it is.

        Returns:
            The classes. With a number, their names are "0", "1" and so on.
        """
        if isinstance(classes, Classes):
            return classes
        if isinstance(classes, str):
            raise InputError(f"Give a list of class names, or their number; got the string {classes!r}.")
        if isinstance(classes, Mapping | Set):
            raise InputError(
                f"Give the class names as a list, in the order of their ids; got a {type(classes).__name__}."
            )
        names = tuple(map(str, classes if isinstance(classes, Iterable) else range(classes)))
        return cls(names, DEFAULT_COLOURS[: len(names)])

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Classes":
        return cls(fields["classes"], fields["colours"])

    def to_json(self) -> dict[str, Any]:
        return {"classes": list(self.names), "colours": [list(colour) for colour in self.colours]}

    @property
    def has_default_colours(self) -> bool:
        return self == Classes.of(self.names)

    def renumbered_from(self, earlier: "Classes") -> list[str]:
        """Describe each class whose id differs from that in `earlier`."""
        old_ids = {name: class_id for class_id, name in enumerate(earlier)}
        return [f"{name} was {old_ids[name]} and is {i}" for i, name in enumerate(self) if old_ids.get(name, i) != i]

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __getitem__(self, class_id: int) -> str:
        return self.names[class_id]


ClassesLike: TypeAlias = Classes | Sequence[str] | int
