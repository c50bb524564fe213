"""Messages with the fields and types that rclpy gives them."""

import array
from types import SimpleNamespace

import numpy as np


def header(milliseconds=0, frame="camera"):
    sec, nanosec = divmod(round(milliseconds * 10**6), 10**9)
    return SimpleNamespace(stamp=SimpleNamespace(sec=sec, nanosec=nanosec), frame_id=frame)


def image(pixels, encoding, frame="camera"):
    size = {"height": pixels.shape[0], "width": pixels.shape[1], "step": pixels[0].nbytes}
    data = array.array("B", pixels.tobytes())
    return SimpleNamespace(header=header(0, frame), **size, encoding=encoding, is_bigendian=0, data=data)


def compressed(content, stored_as):
    return SimpleNamespace(header=header(), format=stored_as, data=array.array("B", content))


def camera_info(width=64, height=48, model="plumb_bob", d=(0,) * 5):
    k = np.array([60, 0, 30, 0, 62, 25, 0, 0, 1], float)
    p = np.array([50, 0, 31, 0, 0, 51, 24, 0, 0, 0, 1, 0], float)
    return SimpleNamespace(width=width, height=height, k=k, p=p, d=array.array("d", d), distortion_model=model)
