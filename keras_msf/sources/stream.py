"""What every source of unlabelled frames gives, and how it is asked for."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from keras_msf.core import Array, DepthUse

DEFAULT_FPS = 10.0


class LazyFrame(NamedTuple):
    """`read` returns colour, red first, and depth in metres or None. An error in it affects no other frame."""

    name: str
    read: Callable[[], tuple[Array, Array | None]]
    number: int = 0
    """Its place in a video, a bag's topic or a camera's session."""
    read_rgb: Callable[[], Array] | None = None
    """Returns the colour alone, where that is quicker."""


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
    intrinsics: Mapping[str, float] | None = None
    """The colour camera's width, height, fx, fy, cx and cy, where the source has them."""
    skipping: Callable[[int], Iterable[LazyFrame]] | None = None
    """Does the work of `every`, where the source has a quicker way."""

    def length_within(self, max_frames: int | None) -> int | None:
        """Return how many frames there are up to that limit, if either is known."""
        return min(filter(None, (self.length, max_frames)), default=None)

    def every(self, step: int) -> Iterable[LazyFrame]:
        """Use this instead of `frames` to get one frame in `step`."""
        return self.skipping(step) if self.skipping else islice(self.frames, 0, None, step)


@dataclass(frozen=True)
class Request:
    """How to read a source. Most fields are the options of the same names in `msf predict`."""

    model_depth: DepthUse
    _: KW_ONLY
    depth: str | None = None
    depth_unit: str | None = None
    rgb_topic: str | None = None
    depth_topic: str | None = None
    max_gap_ms: float = 50.0
    assume_registered: bool = False
    paired_only: bool = False
    """Whether to leave out the frames of an RGB-D bag that have no depth, even if the model can do without."""

    @property
    def uses_depth(self) -> bool:
        return self.model_depth != DepthUse.UNUSED

    @property
    def needs_depth(self) -> bool:
        return self.model_depth == DepthUse.REQUIRED
