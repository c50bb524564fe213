"""What the RealSense SDK's recorder stores beside its images: as messages in a `.bag`, and as text in a `.db3`."""

import math
import re
from typing import Any

import numpy as np

from keras_msf.core import Array
from keras_msf.sources.ros.bags.reader import BagReader

_STRING = "std_msgs/msg/String"


def stream_of(topic: str) -> str | None:
    """Return the start of an image topic, such as /device_0/sensor_0/Depth_0, if that recorder wrote it."""
    match = re.match(r"(/device_\d+/sensor_\d+/[^/]+)/image/data", topic)
    return match[1] if match else None


def _numbers(message: Any, *keys: str) -> Array | None:
    """Read from text such as `fx=615;ppx=320;translation=0.015,0,0`."""
    try:
        fields = dict(field.split("=") for field in message.data.split(";") if field)
        return np.array(",".join(fields[key] for key in keys).split(","), float)
    except (KeyError, ValueError):
        return None


def metres_per_count(bag: BagReader, depth: str) -> float | None:
    sensor = "/".join(depth.split("/")[:3])
    for name in ("Depth Units", "Depth_Units"):
        if message := bag.first(f"{sensor}/option/{name}/value", "std_msgs/msg/Float32", _STRING):
            try:
                return unit if 0 < (unit := float(message.data)) < math.inf else None
            except ValueError:
                return None
    return None


def intrinsics(bag: BagReader, topic: str) -> Array | None:
    """Return fx, cx, fy and cy from a `.db3`."""
    message = bag.first(f"{stream_of(topic)}/camera_info", _STRING)
    return _numbers(message, "fx", "ppx", "fy", "ppy") if message else None


def position(bag: BagReader, topic: str) -> Array | None:
    """Return where a stream's lens is, in metres."""
    stream = stream_of(topic)
    if pose := bag.first(f"{stream}/tf/0", "geometry_msgs/msg/Transform"):
        return np.array([pose.translation.x, pose.translation.y, pose.translation.z])
    messages = (bag.first(name, _STRING) for name in bag.topics(_STRING) if name.startswith(f"{stream}/tf/ref_"))
    return next((_numbers(message, "translation") for message in messages), None)
