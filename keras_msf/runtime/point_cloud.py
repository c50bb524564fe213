"""Labels in space: a point cloud, and the nearest distance to each class."""

import json
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_msf.core import storage
from keras_msf.core.classes import Classes
from keras_msf.core.depth import DepthUnit, to_metres
from keras_msf.core.errors import InputError
from keras_msf.core.frame import Array, Size
from keras_msf.imaging import drawing
from keras_msf.runtime.segmenter import Result

_PLY_FIELDS = {
    "x": "float",
    "y": "float",
    "z": "float",
    "red": "uchar",
    "green": "uchar",
    "blue": "uchar",
    "label": "uchar",
}


class Intrinsics(NamedTuple):
    """The colour camera's pinhole model in pixels, with the first pixel's centre at (0, 0), as in OpenCV and ROS."""

    fx: float
    fy: float
    cx: float
    cy: float


@dataclass(frozen=True)
class PointCloud:
    """A row for each pixel that has depth. `points` are metres: x right, y down, z ahead."""

    points: Array
    labels: Array
    rgb: Array
    classes: Classes

    def nearest(self, least_points: int = 1) -> dict[str, float]:
        """Return the straight-line metres within which each class has this many points, nearest first."""
        if least_points < 1:
            raise InputError(f"least_points must be at least 1; got {least_points}.")
        distances = np.linalg.norm(self.points, axis=1)
        found = {
            self.classes[class_id]: float(
                np.partition(distances[self.labels == class_id], least_points - 1)[least_points - 1]
            )
            for class_id in np.flatnonzero(np.bincount(self.labels) >= least_points).tolist()
        }
        return dict(sorted(found.items(), key=lambda item: item[1]))

    def save_ply(self, path: str | os.PathLike[str], class_colours: bool = True) -> None:
        """Write binary PLY with each point's `label`, in the classes' colours or the photo's."""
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


def point_cloud(
    result: Result, depth: Array, intrinsics: tuple[float, float, float, float], depth_unit: DepthUnit | None = None
) -> PointCloud:
    """Place a result's pixels in space. `depth` is along the optical axis, and registered to the colour frame."""
    depth, size = np.asarray(depth), Size.of(result.labels)
    if depth.shape not in (size[::-1], (*size[::-1], 1)):
        raise InputError(f"Depth has shape {depth.shape} and the labels {size}. Align depth to the colour image.")
    fx, fy, cx, cy = intrinsics
    # A camera's centre is near the middle. Elsewhere, the numbers are of another resolution or in another order.
    centred = all(0.3 < (centre + 0.5) / side < 0.7 for centre, side in zip((cx, cy), size, strict=True))
    if not (0 < fx < math.inf and 0 < fy < math.inf and centred):
        raise InputError(f"{tuple(intrinsics)} cannot be fx, fy, cx and cy of a {size} frame. Give them for that size.")
    metres = to_metres(depth.reshape(size[::-1]), depth_unit)
    rows, columns = np.nonzero(metres)
    z = metres[rows, columns]
    points = np.stack([(columns - cx) / fx * z, (rows - cy) / fy * z, z], -1).astype(np.float32)
    return PointCloud(points, result.labels[rows, columns], result.rgb[rows, columns], result.classes)
