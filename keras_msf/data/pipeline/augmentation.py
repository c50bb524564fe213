"""Random changes of one frame, with the same geometry for RGB, depth and labels."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from keras_msf.core import VOID, Array, Frame, Size
from keras_msf.data.pipeline.points import shrink_labels

_GREY = 116
_LUMA = np.array([0.299, 0.587, 0.114])


def shrink_frame(frame: Frame, size: Size) -> Frame:
    """Resize a frame for training, without losing thin labels."""
    return replace(frame.resized(size), labels=shrink_labels(frame.labels, size))


class Window(NamedTuple):
    """The part of a frame that a view shows, in fractions of the frame. A mirrored view's width is negative."""

    left: float = 0.0
    top: float = 0.0
    width: float = 1.0
    height: float = 1.0

    def mirrored(self) -> "Window":
        return self._replace(left=self.left + self.width, width=-self.width)


@dataclass(frozen=True)
class Augmentation:
    """Random zoom, crop or padding, mirroring and colour changes for training frames.

    RGB, depth and labels get the same geometry. A zoom is like a change of lens, so depth keeps its values.

    Args:
        scale: The range of the zoom. The frame is then cropped or padded, at a random position.
        flip: Whether to mirror half of the frames.
        colour: The largest change of brightness, contrast and saturation, as a fraction.
        poor_light: The fraction of frames that also become dark, tinted and noisy.

    Example:
        >>> augmentation = msf.Augmentation(scale=(1.0, 1.5), flip=False)
        >>> inputs, labels = records.batches("train", batch_size=2, augmentation=augmentation, seed=0)[0]
        >>> labels.shape
        (2, 48, 64)
    """

    scale: tuple[float, float] = (0.9, 1.4)
    flip: bool = True
    colour: float = 0.2
    poor_light: float = 0.0

    def __call__(self, frame: Frame, size: Size, random: np.random.Generator) -> Frame:
        return self.view(frame, size, random)[0]

    def view(self, frame: Frame, size: Size, random: np.random.Generator) -> tuple[Frame, Window]:
        """Return the changed frame, and where it lies in the original."""
        zoom = random.uniform(*self.scale)
        width, height = (max(1, round(side * zoom)) for side in size)
        zoomed = shrink_frame(frame, Size(width, height))
        (rows, canvas_rows), (columns, canvas_columns) = (
            _random_window(have, want, random) for have, want in zip(zoomed.labels.shape, size[::-1], strict=True)
        )
        mirror = self.flip and random.random() < 0.5

        def on_canvas(crop: Array, padding: float) -> Array:
            canvas = np.full((*size[::-1], *crop.shape[2:]), padding, crop.dtype)
            canvas[canvas_rows, canvas_columns] = crop
            return cv2.flip(canvas, 1) if mirror else canvas

        rgb = self._recolour(zoomed.rgb[rows, columns], random)
        if random.random() < self.poor_light:
            rgb = _dim(rgb, random)
        depth = None if zoomed.depth is None else on_canvas(zoomed.depth[rows, columns], 0)
        changed = Frame(frame.name, on_canvas(rgb, _GREY), depth, on_canvas(zoomed.labels[rows, columns], VOID))
        left, top = columns.start - canvas_columns.start, rows.start - canvas_rows.start
        window = Window(left / width, top / height, size.width / width, size.height / height)
        return changed, window.mirrored() if mirror else window

    def _recolour(self, rgb: Array, random: np.random.Generator) -> Array:
        brightness, contrast, saturation = random.uniform(1 - self.colour, 1 + self.colour, 3)
        # All three are linear, so one matrix does them in one pass.
        mixing = (saturation * np.eye(3) + (1 - saturation) * _LUMA) * brightness * contrast
        offset = (1 - contrast) * brightness * np.mean(cv2.mean(rgb)[:3])
        return cv2.transform(rgb, np.column_stack([mixing, np.full(3, offset)]))


def _random_window(have: int, want: int, random: np.random.Generator) -> tuple[slice, slice]:
    """Return, along one axis, the part of the frame to keep and where on the canvas it goes."""
    offset, length = int(random.integers(abs(have - want) + 1)), min(have, want)
    shifted, whole = slice(offset, offset + length), slice(0, length)
    return (shifted, whole) if have > want else (whole, shifted)


def _dim(rgb: Array, random: np.random.Generator) -> Array:
    gain = (random.uniform(0.15, 0.65) * random.uniform(0.85, 1.15, 3)).astype(np.float32)
    noise = random.standard_normal(rgb.shape, np.float32) * np.float32(random.uniform(0, 5))
    return (rgb * gain + noise + 0.5).clip(0, 255).astype(np.uint8)
