"""The fields of the messages that the node publishes, other than their headers."""

import array
from functools import lru_cache
from typing import Any, TypeAlias

import cv2
import numpy as np

from keras_msf.core import Array, InputError, Size
from keras_msf.runtime.point_cloud import check_intrinsics

Fields: TypeAlias = dict[str, Any]
_UINT32, _FLOAT32 = 6, 7
# PCL's PointXYZL.
POINT_FIELDS = [
    {"name": name, "offset": 4 * index, "datatype": _UINT32 if name == "label" else _FLOAT32, "count": 1}
    for index, name in enumerate(("x", "y", "z", "label"))
]
_POINT_STEP = 4 * len(POINT_FIELDS)
_COEFFICIENTS = {"plumb_bob": (4, 5), "rational_polynomial": (8,), "equidistant": (4,)}


def _data(values: Array) -> "array.array[int]":
    """rclpy takes this type as it is, and checks any other a byte at a time."""
    data = array.array("B")
    data.frombytes(np.ascontiguousarray(values).data.cast("B"))
    return data


def image(pixels: Array) -> Fields:
    """Return a `sensor_msgs/Image` of a uint8 plane or RGB picture."""
    encoding = "mono8" if pixels.ndim == 2 else "rgb8"
    return {**Size.of(pixels)._asdict(), "encoding": encoding, "step": pixels[0].size, "data": _data(pixels)}


@lru_cache(1)
def _rays(size: Size, intrinsics: tuple[float, float, float, float], model: str, d: tuple[float, ...]) -> Array:
    """Return each pixel's point at a depth of 1, as float32 [H, W, 4] with room for a label."""
    check_intrinsics(intrinsics, size)
    fx, fy, cx, cy = intrinsics
    xy = np.stack(np.meshgrid((np.arange(size.width) - cx) / fx, (np.arange(size.height) - cy) / fy), -1)
    # A fisheye lens is not a pinhole even if its coefficients are 0.
    if any(d) or (d and model == "equidistant"):
        if len(d) not in _COEFFICIENTS.get(model, ()) or not np.isfinite(d).all():
            raise InputError(f"The lens model {model!r} with {d} is not supported.", "Use rectified images.")
        undistort = cv2.fisheye.undistortPoints if model == "equidistant" else cv2.undistortPoints
        xy = undistort(xy.reshape(-1, 1, 2), np.eye(3), np.array(d)).reshape(xy.shape)
    return np.dstack([xy, np.ones(xy.shape)]).astype(np.float32)


def point_cloud(labels: Array, metres: Array, camera_info: Any, is_rectified: bool) -> Fields:
    """Return a `sensor_msgs/PointCloud2` with a point for every pixel. A pixel without depth is at NaN."""
    size, calibrated = Size.of(labels), Size(camera_info.width, camera_info.height)
    if calibrated != size:
        raise InputError(f"camera_info is for {calibrated}, and the image is {size}.")
    # P describes the rectified image, and K and D the raw one.
    fx, fy, cx, cy = (camera_info.p[i] for i in (0, 5, 2, 6)) if is_rectified else camera_info.k[[0, 4, 2, 5]]
    d = () if is_rectified else tuple(camera_info.d)
    rays = _rays(size, (float(fx), float(fy), float(cx), float(cy)), camera_info.distortion_model, d)
    points = rays * np.where(metres > 0, metres, np.float32(np.nan))[..., None]
    points.view(np.uint32)[..., 3] = labels
    steps = {"point_step": _POINT_STEP, "row_step": _POINT_STEP * size.width}
    return {**size._asdict(), **steps, "is_dense": False, "data": _data(points)}
