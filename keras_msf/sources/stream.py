"""What every source of unlabelled frames gives, and how it is asked for."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import NamedTuple

from keras_msf.core import Array, DepthUse

DEFAULT_FPS = 10.0


class LazyFrame(NamedTuple):
    """`read` returns colour, red first, and depth in metres or None. An error in it affects no other frame."""

    name: str
    read: Callable[[], tuple[Array, Array | None]]


@dataclass(frozen=True)
class Stream:
    name: str
    origin: str
    """The file, folder, pattern or camera, in a form that tells it from any other."""
    frames: Iterable[LazyFrame]
    length: int | None = None
    fps: float = DEFAULT_FPS
    files: Mapping[str, Path] = field(default_factory=dict)
    """By frame name, where each frame has a file of its own."""
    endless: bool = False
    """Whether Ctrl-C is its ordinary end."""


@dataclass(frozen=True)
class Request:
    """How to read a source. The fields after `model_depth` are the options of the same names in `msf predict`."""

    model_depth: DepthUse
    _: KW_ONLY
    depth: str | None = None
    depth_unit: str | None = None
    rgb_topic: str | None = None
    depth_topic: str | None = None
    max_gap_ms: float = 50.0
    assume_registered: bool = False

    @property
    def uses_depth(self) -> bool:
        return self.model_depth != DepthUse.UNUSED

    @property
    def needs_depth(self) -> bool:
        return self.model_depth == DepthUse.REQUIRED
