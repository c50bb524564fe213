"""The messages of a ROS 1 or ROS 2 bag, through rosbags."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from keras_msf.core import as_input_error

IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")


class Message(NamedTuple):
    """Times are in nanoseconds. A message with no stamp of its own has its time of recording."""

    stamped: int
    recorded: int
    fields: Any


def _reading(path: Path) -> AbstractContextManager[None]:
    remedy = "If its recording was cut off, run rosbag reindex or ros2 bag reindex. If it is .zstd, give its folder."
    # rosbags passes on whatever SQLite, the decompressors and its own assertions raise.
    return as_input_error((Exception,), f"{path} cannot be read as a ROS bag", remedy)


class BagReader:
    """Uses only the standard message types: rosbags would turn a bag's own definitions into code, and run it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._is_ros1 = path.name.lower().endswith((".bag", ".bag.active")) and path.is_file()
        self._types = get_typestore(Stores.ROS1_NOETIC if self._is_ros1 else Stores.ROS2_HUMBLE)
        with _reading(path):
            self._bag: Any = (rosbag1.Reader if self._is_ros1 else rosbag2.Reader)(path)
            self._bag.open()
        self.seconds: float = self._bag.duration / 1e9

    def close(self) -> None:
        self._bag.close()

    def topics(self, *types: str) -> list[str]:
        """Return the topics of these types that have messages."""
        return sorted({conn.topic for conn in self._bag.connections if conn.msgtype in types and conn.msgcount})

    def count(self, topic: str) -> int:
        return sum(conn.msgcount for conn in self._bag.connections if conn.topic == topic)

    def _parse(self, raw: bytes, type_name: str) -> Any:
        if not self._is_ros1:
            return self._types.deserialize_cdr(raw, type_name)
        # RealSense's recorder adds a field after each image, which `deserialize_ros1` would refuse.
        definition: Any = self._types.get_msgdef(type_name)
        return definition.deserialize_ros1(raw, 0, definition.cls, self._types)[0]

    def messages(self, topic: str) -> Iterator[Message]:
        connections = [conn for conn in self._bag.connections if conn.topic == topic]
        with _reading(self.path):
            for conn, recorded, raw in self._bag.messages(connections):
                fields = self._parse(raw, conn.msgtype)
                stamp = fields.header.stamp if hasattr(fields, "header") else None
                yield Message((stamp.sec * 10**9 + stamp.nanosec if stamp else 0) or recorded, recorded, fields)

    def first(self, topic: str, *types: str) -> Any:
        """Return the fields of a topic's first message, or None if there is none of these types."""
        if topic not in self.topics(*types):
            return None
        return next((message.fields for message in self.messages(topic)), None)
