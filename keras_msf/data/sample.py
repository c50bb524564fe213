"""What every reader gives: a dataset's classes, and its frames, still unread."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from keras_msf.core.classes import Classes
from keras_msf.core.depth import DepthUnit
from keras_msf.core.errors import InputError
from keras_msf.core.frame import Array
from keras_msf.imaging.decoding import Photo

SPLITS = ("train", "val", "test")
GAP = "gap"
"""The split of frames that lie between train and val in a recording, and resemble both."""
Content = TypeVar("Content")


@dataclass(frozen=True, slots=True)
class Part(Generic[Content]):
    """One part of a frame. `origin` is its file, or its place in a larger one."""

    origin: Path | str
    read: Callable[[], Content]


@dataclass(frozen=True, slots=True)
class Sample:
    """Labels are read as class ids, depth in the source's unit, and instances as Cityscapes' ids."""

    name: str
    rgb: Part[Photo]
    labels: Part[Array]
    depth: Part[Array] | None = None
    instances: Part[Array] | None = None


class Shapes(NamedTuple):
    """Of labels that were drawn as shapes. Pixels outside every shape are read as the class `background`."""

    background: int
    background_is_drawn: bool = False
    """Whether shapes have that class too. With `--unlabelled void`, the reader then makes the rest void itself."""
    mostly_strokes: bool = False
    blank: frozenset[str] = frozenset()
    """The names of the frames that have no shape."""


@dataclass(frozen=True)
class Source:
    layout: str
    classes: Classes
    splits: Mapping[str, list[Sample]]
    depth_unit: DepthUnit | None = None
    assumes_void: bool = False
    """Whether 255 is void only by convention, so that it could as well be a mask's foreground."""
    if_absent: Mapping[int, InputError] = field(default_factory=dict)
    """For each class whose id is a guess, the error to give unless some mask bears it out."""
    shapes: Shapes | None = None
    """Until the user has said what lies outside them."""
    ids_are_ours: bool = False
    """Whether the files name their classes, and leave the numbering to us."""

    @property
    def has_depth(self) -> bool:
        return any(samples[0].depth for samples in self.splits.values() if samples)


class ReaderOptions(NamedTuple):
    """Which of a public dataset's label sets and depth maps to read. None is the dataset's default."""

    classes: int | None = None
    depth: str | None = None
    unlabelled: str | None = None
    """What pixels outside every shape are: void or background."""
