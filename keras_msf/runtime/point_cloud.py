"""A labelled point cloud, and the nearest distance to each class."""

import json
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_msf.core import VOID, Array, Classes, InputError, Size, storage
from keras_msf.core.depth import DepthUnit, to_metres
from keras_msf.imaging import drawing
from keras_msf.runtime.segmenter import Result, aligned_depth

_PLY_FIELDS = dict.fromkeys("xyz", "float") | dict.fromkeys(("red", "green", "blue", "label"), "uchar")
# A speck covers more pixels in a larger frame.
_MIN_POINTS, _MIN_FRACTION = 3, 1e-4


class Intrinsics(NamedTuple):
    """The colour camera's pinhole model in pixels, with the first pixel's centre at (0, 0), as in OpenCV and ROS.

    Args:
        fx: The horizontal focal length.
        fy: The vertical focal length.
        cx: The principal point's column.
        cy: The principal point's row.

    Example:
        >>> msf.Intrinsics(fx=615.0, fy=615.0, cx=319.5, cy=239.5)
        Intrinsics(fx=615.0, fy=615.0, cx=319.5, cy=239.5)
    """

    fx: float
    fy: float
    cx: float
    cy: float


@dataclass(frozen=True)
class PointCloud:
    """A labelled point for each pixel that has depth, as `point_cloud` returns it.

    Attributes:
        points: float32 [N, 3], in metres: x right, y down and z ahead, as in ROS's optical frame.
        labels: Each point's class id, uint8 [N]; 255 is void.
        rgb: Each point's colour in the frame, uint8 [N, 3].
        classes: The names and colours of the class ids.

    Example:
        >>> cloud = msf.point_cloud(msf.Segmenter(model)(rgb, depth), depth, (51.2, 51.2, 31.5, 23.5))
        >>> metres_by_class = cloud.nearest()
        >>> cloud.save_ply("scene.ply")
    """

    points: Array
    labels: Array
    rgb: Array
    classes: Classes

    def nearest(self, least_points: int | None = None) -> dict[str, float]:
        """Measure the straight-line distance from the camera to each class.

        Args:
            least_points: How many of a class's points must lie within the distance. A higher count ignores specks of
                noise, and also objects smaller than that. By default it is 0.01% of the points, and at least 3.

        Returns:
            Metres by class name, nearest first. A class with fewer points is left out. Points without a class are
            listed as "void", because they may still be an obstacle.
        """
        if least_points is None:
            least_points = max(_MIN_POINTS, round(_MIN_FRACTION * len(self.points)))
        if least_points < 1:
            raise InputError(f"least_points must be at least 1; got {least_points}.")
        distances, rank = np.linalg.norm(self.points, axis=1), least_points - 1
        found: dict[str, float] = {}
        for class_id in np.flatnonzero(np.bincount(self.labels) >= least_points).tolist():
            name = "void" if class_id == VOID else self.classes[class_id]
            metres = float(np.partition(distances[self.labels == class_id], rank)[rank])
            # A class may be named void too.
            found[name] = min(metres, found.get(name, metres))
        return dict(sorted(found.items(), key=lambda item: item[1]))

    def save_ply(self, path: str | os.PathLike[str], class_colours: bool = True) -> None:
        """Write a binary PLY file with `x y z red green blue label`, and the class names as comments.

        Args:
            path: The file to write.
            class_colours: Whether to colour the points by class. Otherwise they have the frame's colours.
        """
        colours = drawing.colour_labels(self.labels, self.classes) if class_colours else self.rgb
        layout = [(name, "<f4" if kind == "float" else "u1") for name, kind in _PLY_FIELDS.items()]
        vertices = np.rec.fromarrays([*self.points.T, *colours.T, self.labels], dtype=layout)
        header = [
            "ply",
            "format binary_little_endian 1.0",
            # JSON keeps a name on one line, and in ASCII.
            *(f"comment label {class_id} {json.dumps(name)}" for class_id, name in enumerate(self.classes)),
            f"element vertex {len(vertices)}",
            *(f"property {kind} {name}" for name, kind in _PLY_FIELDS.items()),
            "end_header\n",
        ]
        storage.write_bytes(Path(path), "\n".join(header).encode() + vertices.tobytes())


def check_intrinsics(intrinsics: tuple[float, float, float, float], size: Size) -> None:
    fx, fy, cx, cy = intrinsics
    # The principal point is near the middle. If not, the numbers are for another resolution or in another order.
    centred = all(0.3 < (centre + 0.5) / side < 0.7 for centre, side in zip((cx, cy), size, strict=True))
    if not (0 < fx < math.inf and 0 < fy < math.inf and centred):
        raise InputError(f"{tuple(intrinsics)} cannot be fx, fy, cx and cy of a {size} frame. Give them for that size.")


def point_cloud(
    result: Result, depth: Array, intrinsics: tuple[float, float, float, float], depth_unit: DepthUnit | None = None
) -> PointCloud:
    """Turn a labelled frame and its depth into labelled 3-D points.

    Args:
        result: What a `Segmenter` returned for the frame.
        depth: [H, W] or [H, W, 1] distances along the optical axis, aligned to the colour frame.
        intrinsics: The colour camera's (fx, fy, cx, cy), at the frame's size. Lens distortion is ignored.
        depth_unit: As for `Segmenter`.

    Returns:
        A `PointCloud`, with a point for each pixel that has depth.

    Example:
        >>> result = msf.Segmenter(model)(rgb, depth)
        >>> cloud = msf.point_cloud(result, depth, msf.Intrinsics(51.2, 51.2, 31.5, 23.5))
        >>> cloud.points.shape == (np.count_nonzero(depth), 3)
        True
    """
    size = Size.of(result.labels)
    depth = aligned_depth(depth, size)
    check_intrinsics(intrinsics, size)
    fx, fy, cx, cy = intrinsics
    metres = to_metres(depth, depth_unit)
    rows, columns = np.nonzero(metres)
    z = metres[rows, columns]
    points = np.stack([(columns - cx) / fx * z, (rows - cy) / fy * z, z], -1).astype(np.float32)
    return PointCloud(points, result.labels[rows, columns], result.rgb[rows, columns], result.classes)
