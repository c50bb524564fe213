"""Choosing a bag's colour and depth topics."""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from keras_msf.core import Array, InputError, Size, check_choice, logger
from keras_msf.sources.ros.bags import realsense, registration
from keras_msf.sources.ros.bags.reader import IMAGE_TYPES, BagReader
from keras_msf.sources.ros.messages import images
from keras_msf.sources.stream import Request

# These topics have the same encodings as depth.
_NOT_DEPTH = re.compile(r"confidence|disparity|thermal|(?<![a-z])(ir|infra\d?|infrared)(?![a-z])", re.IGNORECASE)
_MESSAGES_TRIED = 5
_REGISTER = "Record registered depth: align_depth.enable:=true for RealSense, or depth_image_proc's register node."


def _prefer(topics: list[str], *tests: Callable[[str], object]) -> list[str]:
    """Filter by each test in turn, skipping any test that no topic passes."""
    for test in tests:
        topics = list(filter(test, topics)) or topics
    return topics


class Topics:
    """A bag's image topics, each known by its first message."""

    def __init__(self, bag: BagReader) -> None:
        self._bag = bag
        self._first = {topic: bag.first(topic, *IMAGE_TYPES) for topic in bag.topics(*IMAGE_TYPES)}
        readable = [topic for topic, message in self._first.items() if message and not topic.endswith("/zstd")]
        depth_like = [topic for topic in readable if images.is_depth(self._first[topic], topic)]
        self._depths = [topic for topic in depth_like if not _NOT_DEPTH.search(topic)]
        self._colours = _prefer(
            [topic for topic in readable if topic not in depth_like],
            lambda topic: not images.is_grey(self._first[topic]),
            lambda topic: "depth" not in topic.split("/")[2:],
        )

    def _frame(self, topic: str) -> str:
        return str(self._first[topic].header.frame_id).lstrip("/")

    def _size(self, topic: str, decode: Callable[[Any], Array]) -> Size:
        """A driver's first images may be empty."""
        failure = InputError("it has no messages.")
        for message in islice(self._bag.messages(topic), _MESSAGES_TRIED):
            try:
                return Size.of(decode(message.fields))
            except InputError as error:
                failure = error
        raise failure.at(f"{topic} of {self._bag.path}")

    def _only(self, topics: list[str], kind: str, option: str) -> str:
        # A raw topic and its compressed version are one camera.
        compressed = {f"{topic}/{transport}" for topic in topics for transport in ("compressed", "compressedDepth")}
        distinct = [topic for topic in topics if topic not in compressed]
        if len(distinct) != 1:
            listed = ", ".join(distinct or self._first) or "it has no image topics"
            raise InputError(f"{self._bag.path} has {len(distinct)} {kind} topics. Choose with {option}: {listed}.")
        return distinct[0]

    def colour(self, wanted: str | None) -> str:
        topic = wanted or self._only(self._colours, "colour", "`rgb_topic=`")
        check_choice("image topic", topic, self._first)
        self._size(topic, images.colour)
        if (encoding := images.encoding_of(self._first[topic])) in ("8uc3", "8uc4", "16uc3", "16uc4"):
            logger.warning(f"{topic} is {encoding.upper()}, which has no channel order. Assuming BGR, as in OpenCV.")
        return topic

    def colour_bits(self, topic: str) -> int:
        """Find how many bits of 16-bit colour the sensor fills, over all frames, so that a dark one stays dark."""
        if not images.is_16_bit(self._first[topic]):
            return 16
        bits = 8
        for message in self._bag.messages(topic):
            with suppress(InputError):
                bits = max(bits, images.bits_used(message.fields))
            if bits == 16:
                return bits
        logger.warning(f"{topic} uses only {bits} of its 16 bits. Taking {2**bits - 1} as white.")
        return bits

    def intrinsics(self, topic: str) -> dict[str, float] | None:
        """Return None unless the bag has a calibration for the size of this topic's images."""
        info, values = registration.camera_info(self._bag, topic), registration.intrinsics(self._bag, topic)
        size = self._size(topic, images.colour)
        if values is None or (info and (info.width, info.height) != size):
            return None
        # K describes the raw image, and P the rectified one.
        if info and "image_rect" in topic and (projection := info.P if hasattr(info, "P") else info.p).any():
            values = projection[[0, 2, 5, 6]]
        fx, cx, fy, cy = values.tolist()
        return {**size._asdict(), "fx": fx, "fy": fy, "cx": cx, "cy": cy} if np.isfinite(values).all() else None

    def _mismatch(self, colour: str, depth: str, assume_registered: bool) -> InputError | None:
        """Return why a depth topic cannot be used with a colour topic, if it cannot."""
        try:
            size = self._size(depth, images.depth)
        except InputError as error:
            return error
        unregistered = f"{depth} is not registered to {colour}:"
        if size != (colour_size := self._size(colour, images.colour)):
            return InputError(f"{unregistered} it is {size}, and the colour {colour_size}.", _REGISTER)
        frame_of = {topic: self._frame(topic) for topic in (depth, colour, *self._colours)}
        if not assume_registered and (difference := registration.difference(self._bag, depth, colour, frame_of)):
            remedy = f"{_REGISTER} If it is registered after all, give `assume_registered=True`."
            return InputError(f"{unregistered} {difference}.", remedy)
        return None

    def depth(self, colour: str, request: Request) -> str | None:
        """Return the depth topic to use. It is None if no topic is usable and the model can do without depth."""
        if request.depth_topic == "none" and request.needs_depth:
            raise InputError('This model was trained with depth, and needs it. Leave out `depth_topic="none"`.')
        if not request.uses_depth or request.depth_topic == "none":
            return None
        if request.depth_topic:
            check_choice("image topic", request.depth_topic, self._first)
        topics = [request.depth_topic] if request.depth_topic else self._depths
        mismatches = {topic: self._mismatch(colour, topic, request.assume_registered) for topic in topics}
        if usable := [topic for topic in topics if mismatches[topic] is None]:
            same_frame = [topic for topic in usable if self._frame(topic) == self._frame(colour)]
            best = _prefer(same_frame or usable, registration.says_registered)
            return self._only(best, "depth", "`depth_topic=`")
        reason = "\n".join(map(str, mismatches.values())) or f"{self._bag.path} has no depth topic."
        if request.needs_depth or request.depth_topic:
            raise InputError(reason, "This model needs depth." if request.needs_depth else "")
        logger.warning(f"{reason}\nUsing colour alone.")
        return None

    def metres_per_count(self, depth: str) -> float | None:
        """Return None where the bag does not tell. ROS prescribes millimetres for 16UC1, and nothing for mono16."""
        encoding = images.encoding_of(self._first[depth])
        if realsense.stream_of(depth) and encoding != "32fc1":
            return realsense.metres_per_count(self._bag, depth)
        return 0.001 if encoding == "16uc1" else None
