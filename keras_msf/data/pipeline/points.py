"""Training on one pixel of each cell of the logits, so that fine labels cost no more than coarse ones."""

from typing import NamedTuple

import cv2
import numpy as np

from keras_msf.core import VOID, Array, Size, resize_nearest


def shrink_labels(labels: Array, size: Size) -> Array:
    """Resize by nearest neighbour, but keep strokes and clicks: a pixel is void only if all that it covers is."""
    nearest = resize_nearest(labels, size)
    window = [-(-have // want) | 1 if have > want else 1 for have, want in zip(labels.shape, size[::-1], strict=True)]
    # Void is the highest id, so the window's lowest is a label if it holds any.
    nearby = resize_nearest(cv2.erode(labels, np.ones(window, np.uint8)), size)
    return np.where(nearest == VOID, nearby, nearest)


class PointGrid(NamedTuple):
    """Cells of `factor` by `factor` pixels. A point is a pixel's index in its cell, row by row."""

    cells: Size
    factor: int

    @property
    def pixels(self) -> Size:
        return Size(*(side * self.factor for side in self.cells))

    def sample(self, labels: Array, random: np.random.Generator, prefer_labelled: float = 1.0) -> tuple[Array, Array]:
        """Return a random point in each cell, and its label. That fraction of cells avoid void if they can."""
        (columns, rows), factor = self
        blocks = shrink_labels(labels, self.pixels).reshape(rows, factor, columns, factor)
        by_cell = blocks.swapaxes(1, 2).reshape(rows, columns, -1)
        avoids_void = random.random((rows, columns, 1)) < prefer_labelled
        points = (random.random(by_cell.shape, np.float32) + (avoids_void & (by_cell != VOID))).argmax(-1)
        return points.astype(np.uint8), np.take_along_axis(by_cell, points[..., None], -1)[..., 0]

    def positions(self, points: Array | int = 0) -> tuple[Array, Array]:
        """Return the points' x and y, as fractions of the frame."""
        rows, columns = np.indices(self.cells[::-1]) * self.factor
        down, across = np.divmod(points, self.factor)
        return (columns + across + 0.5) / self.pixels.width, (rows + down + 0.5) / self.pixels.height
