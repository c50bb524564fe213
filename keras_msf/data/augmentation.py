"""Resizing and random changes of one frame, with the same geometry for RGB, depth and labels."""

from dataclasses import dataclass
from typing import TypeAlias

import tensorflow as tf

from keras_msf.frames.classes import VOID
from keras_msf.frames.frame import Size

Planes: TypeAlias = dict[str, tf.Tensor]
# What fills the border of a shrunken frame: grey, no depth, and no label.
_PADDING = {"rgb": 116, "depth": 0, "labels": VOID}
_LUMA = (0.299, 0.587, 0.114)


def resize_planes(planes: Planes, height: tf.Tensor, width: tf.Tensor) -> Planes:
    """RGB blends and becomes float; labels and depth take the nearest value."""
    return {
        name: tf.image.resize(plane, (height, width), "bilinear" if name == "rgb" else "nearest")
        for name, plane in planes.items()
    }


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

    def __call__(self, planes: Planes, size: Size, seed: tf.Tensor) -> Planes:
        draws = tf.random.stateless_uniform((7,), seed)
        low, high = self.scale
        wanted = tf.constant([size.height, size.width])
        zoomed = tf.cast(tf.round(tf.cast(wanted, tf.float32) * (low + (high - low) * draws[0])), tf.int32)
        offset = tf.cast(draws[1:3] * tf.cast(tf.abs(zoomed - wanted) + 1, tf.float32), tf.int32)
        start = tf.where(zoomed > wanted, offset, 0)
        before = offset - start
        after = tf.maximum(wanted - zoomed, 0) - before
        mirror = tf.logical_and(self.flip, draws[3] < 0.5)

        result = {}
        for name, plane in resize_planes(planes, zoomed[0], zoomed[1]).items():
            window = plane[start[0] : start[0] + size.height, start[1] : start[1] + size.width]
            if name == "rgb":
                window = self._recolour(window, draws[4:])
                window = self._dim(window, seed) if self.poor_light else window
            padding = [[before[0], after[0]], [before[1], after[1]], [0, 0]]
            window = tf.pad(window, padding, constant_values=_PADDING[name])
            result[name] = tf.reverse(window, tf.boolean_mask([1], [mirror]))
        return result

    def _dim(self, rgb: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        draws = tf.random.stateless_uniform((6,), seed + 1)

        def dim() -> tf.Tensor:
            gain = (0.15 + 0.5 * draws[1]) * (0.85 + 0.3 * draws[3:])
            return tf.clip_by_value(rgb * gain + 5 * draws[2] * tf.random.stateless_normal(tf.shape(rgb), seed), 0, 255)

        return tf.cond(draws[0] < self.poor_light, dim, lambda: rgb)

    def _recolour(self, rgb: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        brightness, contrast, saturation = tf.unstack(1 + self.colour * (2 * draws - 1))
        # All three are linear, so one matrix does them in one pass.
        towards_grey = saturation * tf.eye(3) + (1 - saturation) * tf.constant(_LUMA)[:, None]
        mixed = tf.tensordot(rgb, towards_grey * brightness * contrast, 1)
        return tf.clip_by_value(mixed + (1 - contrast) * brightness * tf.reduce_mean(rgb), 0, 255)
