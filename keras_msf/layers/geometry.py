"""Geometric features of a depth map, and augmentation with sensor faults. Both take metres, with 0 for holes."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_msf.layers.base import Layer, Shape, Tensor, register

# Half the view's width at 1 m, for a 63 degree lens. Zooms in training cover other lenses.
_HALF_VIEW = 0.617
_MIN_METRES = 0.01
_BLOB_GRID = (9, 12)


def _neighbours(x: Tensor) -> list[Tensor]:
    """Return the maps of left, right, upper and lower neighbours, with 0 beyond the border."""
    padded = ops.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]])
    return [padded[:, 1:-1, :-2], padded[:, 1:-1, 2:], padded[:, :-2, 1:-1], padded[:, 2:, 1:-1]]


@register
class DepthGeometry(Layer):
    """Geometric features of a depth map: [B, H, W, 1] metres of a fixed size, with 0 for holes.

    Args:
        **kwargs: The arguments of any Keras layer.

    Returns:
        [B, H, W, 6]: whether depth is present, log depth, height below the camera, and the surface normal as
        (right, down, forward), pointing away from the camera. All six are 0 in a hole.

    Example:
        >>> x = np.ones((1, 8, 12, 1), "float32")
        >>> layer = msf.layers.DepthGeometry()
        >>> tuple(layer(x).shape)
        (1, 8, 12, 6)
    """

    def __init__(self, **kwargs: Any) -> None:
        # Neighbours differ by less than 16-bit floats resolve.
        super().__init__(**kwargs | {"autocast": False})

    def call(self, depth: Tensor) -> Tensor:
        metres = ops.cast(depth, "float32")
        _, height, width, _ = metres.shape
        step = 2 * _HALF_VIEW / width
        across, down = ((np.arange(length, dtype=np.float32) - (length - 1) / 2) * step for length in (width, height))
        across, down = across.reshape(1, 1, -1, 1), down.reshape(1, -1, 1, 1)
        measured = ops.minimum(metres * (1 / _MIN_METRES), 1.0)
        # On a plane, inverse depth is linear in the image, and its three coefficients are the normal.
        inverse = measured / ops.maximum(metres, _MIN_METRES)
        left, right, above, below = _neighbours(inverse)
        slope_x, slope_y = (right - left) * (0.5 / step), (below - above) * (0.5 / step)
        normal = [slope_x, slope_y, inverse - slope_x * across - slope_y * down]
        lowest = ops.minimum(ops.minimum(left, right), ops.minimum(above, below))
        has_neighbours = measured * ops.minimum(lowest * 1e4, 1.0)
        scale = has_neighbours * ops.rsqrt(sum(part * part for part in normal) + 1e-12)
        position = [measured, 2 * (ops.log(1 + metres) - measured), 2 * ops.tanh(metres * (down / 2))]
        # In threes, because XNNPACK concatenates at most five maps at once.
        parts = [ops.concatenate(position, -1), ops.concatenate(normal, -1) * scale]
        return ops.cast(ops.concatenate(parts, -1), self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:3], 6)


@register
class DepthDropout(Layer):
    """Simulates a real sensor's faults during training, on [B, H, W, 1] metres with 0 for holes.

    Args:
        absent: The fraction of frames that lose all their depth.
        spoilt: The fraction of frames that are corrupted with noise, a range limit, and holes over up to half the area.
        **kwargs: The arguments of any Keras layer.

    Returns:
        float32 metres of the same shape. Outside training, the input.

    Example:
        >>> x = np.ones((1, 8, 12, 1), "float32")
        >>> layer = msf.layers.DepthDropout(absent=0.2)
        >>> tuple(layer(x).shape)
        (1, 8, 12, 1)
    """

    def __init__(self, absent: float = 0.15, spoilt: float = 0.4, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.absent = absent
        self.spoilt = spoilt
        self.seeds = keras.random.SeedGenerator()

    def _uniform(self, *shape: Any) -> Tensor:
        return keras.random.uniform(shape, dtype="float32", seed=self.seeds)

    def call(self, depth: Tensor, training: bool | None = None) -> Tensor:
        if not training:
            return depth
        metres = ops.cast(depth, "float32")
        batch, (height, width) = ops.shape(metres)[0], metres.shape[1:3]
        mode, holes, noise, max_range = ops.split(self._uniform(batch, 1, 1, 4), 4, axis=-1)
        speckle = self._uniform(batch, height, width, 1) - 0.5
        blobs = ops.image.resize(self._uniform(batch, *_BLOB_GRID, 1), (height, width)) + 0.2 * speckle
        in_range = metres < (0.6 + max_range) * ops.max(metres, axis=(1, 2), keepdims=True)
        kept = ops.cast(ops.logical_and(blobs > 0.1 + 0.4 * holes, in_range), "float32")
        corrupted = metres * kept * (1 + 0.02 * noise * speckle)
        return ops.where(mode < self.absent, 0.0, ops.where(mode < self.absent + self.spoilt, corrupted, metres))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
