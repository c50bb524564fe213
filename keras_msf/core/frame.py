"""A frame, its size, and the one rule for resizing each of its parts."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray

from keras_msf.core.errors import InputError

Array: TypeAlias = NDArray[Any]
MAX_PIXELS = 25_000_000


class Size(NamedTuple):
    """A size in pixels, width first."""

    width: int
    height: int

    @classmethod
    def of(cls, image: Array) -> "Size":
        return cls(image.shape[1], image.shape[0])

    @classmethod
    def parse(cls, text: str) -> "Size":
        match = re.fullmatch(r"([1-9]\d{0,5})[xX]([1-9]\d{0,5})", text.strip())
        if not match:
            raise InputError(f"{text!r} is not a size. Write WIDTHxHEIGHT, as in 640x480.")
        return cls(int(match[1]), int(match[2])).within_limit()

    def within_limit(self) -> "Size":
        if self.width * self.height > MAX_PIXELS:
            raise self.too_large(str(self))
        return self

    @staticmethod
    def too_large(what: str) -> InputError:
        return InputError(f"{what} is over the limit of {MAX_PIXELS:,} pixels.", "Use a smaller size.")

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


def resize_smooth(image: Array, size: Size) -> Array:
    """Resize bilinearly, as the networks do."""
    return image if Size.of(image) == size else cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)


def resize_nearest(image: Array, size: Size) -> Array:
    """Resize without blending, for labels and for depth with holes."""
    return image if Size.of(image) == size else cv2.resize(image, size, interpolation=cv2.INTER_NEAREST_EXACT)


def nearest_sources(present: int, length: int) -> Array:
    """Return each output pixel's source index, as an export upsamples its labels. OpenCV rounds ties differently."""
    return ((2 * np.arange(length) + 1) * present // (2 * length)).astype(np.int32)


@dataclass(frozen=True)
class Frame:
    """One frame of a dataset, as `Records.frames` yields it.

    Attributes:
        name: The file's stem, after any folders that tell frames apart.
        rgb: uint8 [H, W, 3], red first.
        depth: float32 metres [H, W] with 0 for missing, or None if the dataset has no depth.
        labels: uint8 class ids [H, W]; 255 is void.
        instances: Cityscapes' instance ids [H, W], or None if the dataset has none.

    Example:
        >>> frame = next(records.frames("test"))
        >>> frame.name, frame.rgb.shape, frame.labels.shape
        ('room0011', (48, 64, 3), (48, 64))
    """

    name: str
    rgb: Array
    depth: Array | None
    labels: Array
    instances: Array | None = None

    @property
    def inputs(self) -> dict[str, Array]:
        """The network's inputs, without a batch axis."""
        return {"rgb": self.rgb} | ({} if self.depth is None else {"depth": self.depth})

    def resized(self, size: Size) -> "Frame":
        depth, instances = (
            None if plane is None else resize_nearest(plane, size) for plane in (self.depth, self.instances)
        )
        return Frame(self.name, resize_smooth(self.rgb, size), depth, resize_nearest(self.labels, size), instances)
