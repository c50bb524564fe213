"""What a format must provide so that `export_model` can write and check it, and `Segmenter` can run it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from keras_msf.core import Frame, ModelInfo, Size
from keras_msf.export.contract import Backend
from keras_msf.export.verification import MIN_AGREEMENT

if TYPE_CHECKING:
    from keras_msf.models import SegmentationNetwork

_Value = TypeVar("_Value")
# Unlabelled frames are rendered ones, on which a model may be unsure. This catches a broken file, not a small loss.
_MIN_QUANTIZED_AGREEMENT = 0.85


@dataclass(frozen=True)
class ExportJob:
    """The inputs of one export."""

    network: "SegmentationNetwork"
    """In float32, with batch norm folded."""
    frame_size: Size
    """The camera's size, for formats with a fixed input shape."""
    calibration: list[Frame]
    """Training frames if the network's quantization is static, and otherwise none."""
    sample: Frame
    """A frame of `frame_size`, for a format's own checks."""
    scratch: Path
    """A folder that is deleted afterwards."""
    _cache: dict[object, Any] = field(default_factory=dict, init=False)

    def once(self, make: Callable[["ExportJob"], _Value]) -> _Value:
        """Return `make(self)`, computed once, so that a format's float and int8 targets can share slow work."""
        if make not in self._cache:
            self._cache[make] = make(self)
        return self._cache[make]


class ExportTarget(ABC):
    """One file of an export directory.

    A robot imports every target, and has no TensorFlow, Keras or SciPy. So import a format's libraries inside
    `write` and `open`.
    """

    file_name: str
    option: str | None = None
    """The argument of `export_model` that asks for it. Without one, every export has it."""
    quantized = False
    """If so, it is skipped when calibration frames are needed and missing. With labelled frames at hand, it is
    checked by its loss of mIoU and not by `min_agreement`."""
    needs_tensorflow = False
    """Whether `open` imports it."""
    accepts_delegate = False
    checked_with: str | None = None
    """The delegate that it is opened with to be checked, if its default may be an accelerator."""

    @property
    def min_agreement(self) -> float:
        """The fraction of pixels that it must label as the Keras model does."""
        return _MIN_QUANTIZED_AGREEMENT if self.quantized else MIN_AGREEMENT

    def check(self, info: ModelInfo) -> None:  # noqa: B027
        """Raise `InputError`, before any slow work, if this model cannot be written."""

    @abstractmethod
    def write(self, job: ExportJob, path: Path) -> None:
        """Write the network to `path`, with its `info` and `trained_on`."""

    @abstractmethod
    def open(self, path: Path, threads: int | None = None, delegate: Any = None) -> Backend:
        """Load a file of this format. Raise `InputError` if it is damaged."""

    def min_runtime(self, path: Path) -> str | None:
        """Name the oldest runtime that loads a written file, for the report."""
        return None

    def find(self, path: Path) -> Path | None:
        """Return the model of this format that a user's path stands for, if any."""
        return path if path.suffix.lower() == Path(self.file_name).suffix else None

    def describe(self, path: Path) -> ModelInfo | None:
        """Describe the model without opening it, if that is possible. It matters only where `open` is slow."""
        return None
