"""Drawing a labelling tool's shapes as class ids, each on top of those before it."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from keras_msf.core import Array, Size
from keras_msf.data.readers.helpers import coco_masks
from keras_msf.data.readers.helpers.json_files import checked_points

# No tool stores a width for lines and points. These are what LabelMe's converter uses.
_LINE_WIDTH, _POINT_RADIUS = 10, 5
_ELLIPSE_CORNERS = 128


def box_corners(left: float, top: float, right: float, bottom: float) -> Array:
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)])


def ellipse_corners(centre: Array, radii: Array) -> Array:
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)
    return centre + radii * np.stack([np.cos(angles), np.sin(angles)], -1)


def rotated(points: Array, pivot: Array, degrees: float) -> Array:
    """Turn points clockwise, as seen on the screen."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return pivot + (points - pivot) @ np.array([[cos, sin], [-sin, cos]])


class Canvas:
    def __init__(self, size: Size, outside: int) -> None:
        self.size, self._image = size, Image.new("L", size, outside)
        self.pen = ImageDraw.Draw(self._image)

    @property
    def labels(self) -> Array:
        return np.asarray(self._image)

    def points(self, coordinates: Any) -> list[tuple[float, float]]:
        return [(x, y) for x, y in checked_points(coordinates, self.size).tolist()]

    def mask(self, inside: Array, class_id: int, left: int = 0, top: int = 0) -> None:
        self._image.paste(class_id, (left, top), Image.fromarray(inside))

    def polygon(self, corners: Any, class_id: int) -> None:
        """Fill it as the COCO exports of CVAT and Label Studio would: whole coordinates lie on pixels' edges."""
        self.mask(coco_masks.polygon_mask(corners, self.size), class_id)

    def line(self, corners: Any, class_id: int) -> None:
        if len(set(points := self.points(corners))) > 1:
            self.pen.line(points, fill=class_id, width=_LINE_WIDTH, joint="curve")
        else:
            self.dots(points, class_id)

    def dots(self, centres: Any, class_id: int, radius: float = _POINT_RADIUS) -> None:
        for x, y in self.points(centres):
            self.pen.ellipse([x - radius, y - radius, x + radius, y + radius], fill=class_id)
