"""Telling from a bag's calibration and frames whether a depth topic is registered to a colour topic."""

import re
from typing import Any

import numpy as np

from keras_msf.sources.ros.bags import realsense
from keras_msf.sources.ros.bags.reader import BagReader

# Rectifying a colour image moves its intrinsics a little.
_INTRINSICS_TOLERANCE = 0.02
_SAME_PLACE_METRES = 0.002


def says_registered(topic: str) -> bool:
    return re.search(r"(?<![a-z])(aligned|registered)|depth_to_(rgb|color)", topic.lower()) is not None


def camera_info(bag: BagReader, topic: str) -> Any:
    """Return the message beside an image topic, as ROS or RealSense's recorder names it, or None."""
    image = re.sub(r"/image/data$", "/info/image", re.sub(r"/compressed(Depth)?$", "", topic))
    return bag.first(f"{image.rpartition('/')[0]}/camera_info", "sensor_msgs/msg/CameraInfo")


def intrinsics(bag: BagReader, topic: str) -> Any:
    """Return fx, cx, fy and cy, or None."""
    if (info := camera_info(bag, topic)) is None:
        return realsense.intrinsics(bag, topic)
    matrix = info.K if hasattr(info, "K") else info.k
    return matrix[[0, 2, 4, 5]] if matrix.any() else None


def _common_prefix(first: str, second: str) -> int:
    pairs = zip(first.split("/"), second.split("/"), strict=False)
    return next((count for count, (a, b) in enumerate(pairs) if a != b), first.count("/") + 1)


def difference(bag: BagReader, depth: str, colour: str, frame_of: dict[str, str]) -> str | None:
    """Say what differs between the two cameras, if anything. `frame_of` has `depth` and every colour topic."""
    depth_k, colour_k = intrinsics(bag, depth), intrinsics(bag, colour)
    are_known = depth_k is not None and colour_k is not None
    if are_known and np.abs(depth_k - colour_k).max() > _INTRINSICS_TOLERANCE * colour_k[0]:
        lenses = (f"focal length {fx:.0f} and centre ({cx:.0f}, {cy:.0f})" for fx, cx, _, cy in (depth_k, colour_k))
        return f"it has {next(lenses)}, and the colour {next(lenses)}"
    here, there = realsense.position(bag, depth), realsense.position(bag, colour)
    if here is not None and there is not None:
        # That recorder's frame ids say nothing of registration.
        apart = float(np.linalg.norm(here - there))
        return f"its lens is {1000 * apart:.0f} mm from the colour's" if apart > _SAME_PLACE_METRES else None
    frame = frame_of[depth]
    if frame and frame == frame_of[colour]:
        return None
    if frame and frame_of[colour] and not says_registered(depth):
        return f"its frame is {frame}, and the colour's {frame_of[colour]}"
    # With several cameras, depth belongs to the colour topic with its frame id, or else the most similar name.
    others = (topic for topic in frame_of if topic != depth)
    owner = max([colour, *others], key=lambda topic: (frame == frame_of[topic] != "", _common_prefix(depth, topic)))
    return None if owner == colour else f"it belongs with {owner}"
