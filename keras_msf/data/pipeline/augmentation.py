"""Random changes of one frame, with the same geometry for RGB, depth and labels."""

from dataclasses import dataclass

import cv2
import numpy as np

from keras_msf.core.classes import VOID
from keras_msf.core.frame import Array, Frame, Size

_GREY = 116
_LUMA = np.array([0.299, 0.587, 0.114])


@dataclass(frozen=True)
class Augmentation:
    """Zoom within `scale`, crop or pad, mirror, and change colours by up to the share `colour`.

    A zoom is a change of lens, so depth keeps its values. The share `poor_light` of frames also
    become dark, tinted and noisy.
    """

    scale: tuple[float, float] = (0.9, 1.4)
    flip: bool = True
    colour: float = 0.2
    poor_light: float = 0.0

    def __call__(self, frame: Frame, size: Size, random: np.random.Generator) -> Frame:
        zoom = random.uniform(*self.scale)
        zoomed = frame.resized(Size(*(max(1, round(side * zoom)) for side in size)))
        taken, placed = [], []
        for have, want in zip(zoomed.labels.shape, size[::-1], strict=True):
            offset, length = int(random.integers(abs(have - want) + 1)), min(have, want)
            moved, fixed = slice(offset, offset + length), slice(length)
            taken.append(moved if have > want else fixed)
            placed.append(fixed if have > want else moved)
        step = -1 if self.flip and random.random() < 0.5 else 1

        def on_canvas(window: Array, padding: float) -> Array:
            canvas = np.full((*size[::-1], *window.shape[2:]), padding, window.dtype)
            canvas[tuple(placed)] = window
            return canvas if step == 1 else cv2.flip(canvas, 1)

        rgb = self._recolour(zoomed.rgb[tuple(taken)], random)
        if random.random() < self.poor_light:
            rgb = _dim(rgb, random)
        depth = None if zoomed.depth is None else on_canvas(zoomed.depth[tuple(taken)], 0)
        return Frame(frame.name, on_canvas(rgb, _GREY), depth, on_canvas(zoomed.labels[tuple(taken)], VOID))

    def _recolour(self, rgb: Array, random: np.random.Generator) -> Array:
        brightness, contrast, saturation = random.uniform(1 - self.colour, 1 + self.colour, 3)
        # All three are linear, so one matrix does them in one pass.
        mixing = (saturation * np.eye(3) + (1 - saturation) * _LUMA) * brightness * contrast
        offset = (1 - contrast) * brightness * np.mean(cv2.mean(rgb)[:3])
        return cv2.transform(rgb, np.column_stack([mixing, np.full(3, offset)]))


def _dim(rgb: Array, random: np.random.Generator) -> Array:
    gain = (random.uniform(0.15, 0.65) * random.uniform(0.85, 1.15, 3)).astype(np.float32)
    noise = random.standard_normal(rgb.shape, np.float32) * np.float32(random.uniform(0, 5))
    return (rgb * gain + noise + 0.5).clip(0, 255).astype(np.uint8)
