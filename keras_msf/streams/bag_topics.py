"""Choosing a bag's colour and depth topics, and telling whether the depth is registered to the colour."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_msf.frames.errors import InputError, check_choice
from keras_msf.frames.frame import Size
from keras_msf.progress import say
from keras_msf.streams import ros_images
from keras_msf.streams.bag_reader import IMAGE_TYPES, BagReader
from keras_msf.streams.stream import Request

# Rectifying a colour image moves its intrinsics a little. Another lens moves them much more.
_INTRINSICS_TOLERANCE = 0.02
_REGISTER = (
    "Record registered depth: align_depth.enable:=true for RealSense, or depth_image_proc's register node. "
    "If it is registered after all, give --assume-registered."
)


def _prefer(topics: list[str], *tests: Callable[[str], object]) -> list[str]:
    for test in tests:
        topics = list(filter(test, topics)) or topics
    return topics


def _says_registered(topic: str) -> bool:
    return re.search(r"(?<![a-z])(aligned|registered)|depth_to_(rgb|color)", topic.lower()) is not None


class Topics:
    """A bag's image topics, each known by its first message."""

    def __init__(self, bag: BagReader) -> None:
        self._bag = bag
        self._first = {topic: bag.first(topic) for topic in bag.topics(*IMAGE_TYPES)}
        self._depths = [topic for topic, message in self._first.items() if ros_images.is_depth(message, topic)]

    def _is_raw(self, topic: str) -> bool:
        return not ros_images.is_compressed(self._first[topic])

    def _only(self, topics: list[str], kind: str, option: str) -> str:
        # A raw topic and its compressed twin are one camera.
        distinct = [topic for topic in topics if self._is_raw(topic) or topic.rpartition("/")[0] not in topics]
        if len(distinct) != 1:
            listed = ", ".join(distinct or self._first) or "it has no image topics"
            raise InputError(f"{self._bag.path} has {len(distinct)} {kind} topics. Choose with {option}: {listed}.")
        return distinct[0]

    def colour(self, wanted: str | None) -> str:
        if wanted:
            check_choice("image topic", wanted, self._first)
            return wanted
        others = [topic for topic in self._first if topic not in self._depths]
        tests = (
            lambda topic: not ros_images.is_grey(self._first[topic]),
            lambda topic: "depth" not in topic.split("/")[2:],
        )
        return self._only(_prefer(others, *tests), "colour", "--rgb-topic")

    def _intrinsics(self, topic: str) -> Any:
        """Return fx, cx, fy and cy from the camera_info beside a topic, as ROS or RealSense's recorder names it."""
        image = topic if self._is_raw(topic) else re.sub(r"/compressed(Depth)?$", "", topic)
        camera = re.sub(r"/image/data$", "/info/image", image).rpartition("/")[0]
        if f"{camera}/camera_info" not in self._bag.topics("sensor_msgs/msg/CameraInfo"):
            return None
        info = self._bag.first(f"{camera}/camera_info")
        matrix = info.K if hasattr(info, "K") else info.k
        return matrix[[0, 2, 4, 5]] if matrix.any() else None

    def _misfit(self, colour: str, depth: str, assume_registered: bool) -> InputError | None:
        """Return why a depth topic cannot be used with a colour topic, if it cannot."""
        try:
            size = Size.of(ros_images.depth(self._first[depth]))
        except InputError as error:
            return error.at(depth)
        unregistered = f"{depth} is not registered to {colour}:"
        if size != (colour_size := Size.of(ros_images.colour(self._first[colour]))):
            return InputError(f"{unregistered} it is {size}, and the colour {colour_size}.", _REGISTER)
        if assume_registered:
            return None
        ours, theirs = self._intrinsics(depth), self._intrinsics(colour)
        if ours is not None and theirs is not None:
            if np.abs(ours - theirs).max() <= _INTRINSICS_TOLERANCE * theirs[0]:
                return None
            lenses = (f"focal length {fx:.0f} and centre ({cx:.0f}, {cy:.0f})" for fx, cx, _, cy in (ours, theirs))
            return InputError(f"{unregistered} it has {next(lenses)}, and the colour {next(lenses)}.", _REGISTER)
        frames = [self._first[topic].header.frame_id.lstrip("/") for topic in (depth, colour)]
        if all(frames) and frames[0] != frames[1] and not _says_registered(depth):
            return InputError(f"{unregistered} its frame is {frames[0]}, and the colour's {frames[1]}.", _REGISTER)
        return None

    def depth(self, colour: str, request: Request) -> str | None:
        """Return the depth topic to use. A model that can do without gets None where no topic will serve."""
        if request.model_depth == "unused" or (request.depth_topic == "none" and not request.needs_depth):
            return None
        if request.depth_topic:
            check_choice("image topic", request.depth_topic, self._first)
        topics = [request.depth_topic] if request.depth_topic else self._depths
        misfits = {topic: self._misfit(colour, topic, request.assume_registered) for topic in topics}
        if usable := [topic for topic in topics if misfits[topic] is None]:
            # Several cameras of one make have like intrinsics.
            frame = self._first[colour].header.frame_id
            usable = _prefer(usable, lambda topic: self._first[topic].header.frame_id == frame, _says_registered)
            return self._only(usable, "depth", "--depth-topic")
        reason = "\n".join(map(str, misfits.values())) or f"{self._bag.path} has no depth topic."
        if request.needs_depth or request.depth_topic:
            raise InputError(reason + " This model needs depth." * request.needs_depth)
        say(f"{reason}\nLabelling from colour alone.")
        return None

    def metres_per_count(self, depth: str) -> float:
        """Millimetres, as ROS prescribes, unless RealSense's recorder noted the camera's own unit."""
        option = "/".join([*depth.split("/")[:3], "option/Depth Units/value"])
        for topic in self._bag.topics("std_msgs/msg/Float32"):
            if topic.replace("_Units", " Units") == option:
                return float(self._bag.first(topic).data)
        return 0.001
