"""What every reader returns: a dataset's classes, and its frames, which are decoded only on demand."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from keras_msf.core import Array, Classes, InputError
from keras_msf.core.depth import DepthUnit
from keras_msf.imaging.decoding import Photo

SPLITS = ("train", "val", "test")
GAP = "gap"
"""The split of frames that lie between train and val in a recording, and resemble both."""
UNLABELLED = "unlabelled"
"""The split of photos that have no labels, and that resemble no frame of val or test."""
Content = TypeVar("Content")


@dataclass(frozen=True, slots=True)
class Part(Generic[Content]):
    """A frame's photo, mask or depth. `origin` is its file, or its place in a larger file, for messages.

    `read` raises `InputError(fault, remedy)` for a bad file, and `prepare` reports all those errors together.
    """

    origin: Path | str
    read: Callable[[], Content]


@dataclass(frozen=True, slots=True)
class Sample:
    """One frame. Labels are read as uint8 class ids, depth in the source's unit, and instances as Cityscapes' ids.

    A sample without labels goes into the split `unlabelled`. One that is `model_labelled` is never in val or test.
    """

    name: str
    rgb: Part[Photo]
    labels: Part[Array] | None = None
    depth: Part[Array] | None = None
    instances: Part[Array] | None = None
    model_labelled: bool = False


Splits: TypeAlias = dict[str, list[Sample]]


class Depth(NamedTuple):
    """Depth as it is stored: 16-bit counts. `from_sensor` says that the file held integers, not floats."""

    counts: Array
    metres_per_count: float
    from_sensor: bool


@dataclass(frozen=True)
class DecodedSample:
    """A sample whose files have been read and checked."""

    name: str
    photo: Photo
    labels: Array | None
    depth: Depth | None
    instances: Array | None


class Shapes(NamedTuple):
    """Describes labels that were drawn as shapes.

    Attributes:
        background: The class id of pixels outside every shape.
        background_is_drawn: Whether some shapes have that class too. With `unlabelled="void"`, the reader must then
            make the outside void itself.
        blank: The names of the frames that have no shape.
        default: What the reader took the outside for without `unlabelled=`, if its files showed that.
        is_painted: Whether there are brush masks, which may be scribbles.
    """

    background: int
    background_is_drawn: bool = False
    blank: frozenset[str] = frozenset()
    default: str | None = None
    is_painted: bool = False


@dataclass(frozen=True)
class Source:
    """A dataset as its reader lists it.

    Attributes:
        layout: The reader's name, for the manifest.
        classes: The names and colours of the class ids that the samples' labels hold.
        splits: The samples of "train", "val" and "test". Without val, it is split off train.
        depth_unit: The unit of the samples' depth, if the layout fixes it.
        assumes_void: Whether 255 is void only by convention, and could instead be a binary mask's foreground.
        if_absent: For each class id that is a guess, the error to raise if no mask holds that id.
        shapes: Set for drawn labels, until the user has said what lies outside the shapes.
        can_renumber: Whether the files name their classes without numbering them, so that we choose the ids.
        problems: Faults that belong to no sample. They are reported together with the samples' own.
        prelabel_marks: The hashes of the pre-labels that the frames were given.
        report: Logs what the reader noticed, once every frame has been read.
    """

    layout: str
    classes: Classes
    splits: Splits
    depth_unit: DepthUnit | None = None
    assumes_void: bool = False
    if_absent: Mapping[int, InputError] = field(default_factory=dict)
    shapes: Shapes | None = None
    can_renumber: bool = False
    problems: Sequence[InputError] = ()
    prelabel_marks: frozenset[str] = frozenset()
    report: Callable[[], None] | None = None

    @property
    def samples(self) -> list[Sample]:
        return [sample for samples in self.splits.values() for sample in samples]

    @property
    def has_depth(self) -> bool:
        return any(sample.depth for sample in self.samples)

    def map(self, change: Callable[[Sample], Sample]) -> "Source":
        """Return the source with every sample changed."""
        return replace(self, splits={split: list(map(change, samples)) for split, samples in self.splits.items()})


class ReaderOptions(NamedTuple):
    """The arguments of `prepare` that readers see. None is the dataset's default."""

    classes: int | None = None
    depth_kind: str | None = None
    unlabelled: str | None = None
    layout: str | None = None
