"""The messages of a ROS 1 or ROS 2 recording, from all its files in turn."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from rosbags.typesys import Stores, get_typestore

from keras_msf.core import InputError, as_input_error, logger
from keras_msf.sources.ros.bags.files import ROS1_ENDINGS, files_of
from keras_msf.sources.ros.bags.recovery import RawMessage, zstd
from keras_msf.sources.ros.bags.storage import open_file

IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
_ZSTD_MAGIC = bytes.fromhex("28b52ffd")


class Message(NamedTuple):
    """Times are in nanoseconds. A message with no stamp of its own has its time of recording."""

    stamped: int
    recorded: int
    fields: Any


class BagReader:
    """Uses only the standard message types: rosbags would turn a bag's own definitions into code, and run it."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.path, self._files, failures = path, [], []
        for file in files_of(path):
            try:
                self._files.append(open_file(file, stack))
            except InputError as error:
                failures.append(error)
        if not self._files:
            raise failures[0] if failures else InputError(f"{path} holds no bag files.")
        for failure in failures:
            logger.warning(f"{failure.fault} It is left out.")
        self._counts = sum((file.counts for file in self._files), Counter[tuple[str, str]]())
        self._is_ros1 = self._files[0].path.name.lower().endswith(ROS1_ENDINGS)
        self._types = get_typestore(Stores.ROS1_NOETIC if self._is_ros1 else Stores.ROS2_HUMBLE)
        self._warned: set[str] = set()

    def topics(self, *types: str) -> list[str]:
        """Return the topics of these types that have messages."""
        return sorted({topic for topic, type_name in self._counts if type_name in types})

    def count(self, topic: str) -> int:
        return sum(count for (name, _), count in self._counts.items() if name == topic)

    def _parse(self, raw: RawMessage) -> Message:
        if self._is_ros1:
            # RealSense's recorder adds a field after each image, which `deserialize_ros1` would refuse.
            definition: Any = self._types.get_msgdef(raw.type_name)
            fields = definition.deserialize_ros1(raw.content, 0, definition.cls, self._types)[0]
        else:
            # No CDR message starts like this, so a file needs no metadata to show that its messages are compressed.
            content = zstd.decompress(raw.content) if raw.content[:4] == _ZSTD_MAGIC else raw.content
            fields = self._types.deserialize_cdr(content, raw.type_name)
        stamp = fields.header.stamp if hasattr(fields, "header") else None
        return Message((stamp.sec * 10**9 + stamp.nanosec if stamp else 0) or raw.recorded, raw.recorded, fields)

    def messages(self, topic: str) -> Iterator[Message]:
        """Damage after a topic's first message ends its file with a warning."""
        has_read = False
        for file in (file for file in self._files if topic in dict(file.counts.keys())):
            try:
                with as_input_error((Exception,), f"{topic} of {file.path} is damaged"):
                    for raw in file.messages(topic):
                        yield self._parse(raw)
                        has_read = True
            except InputError as error:
                if not has_read:
                    raise
                if error.fault not in self._warned:
                    self._warned.add(error.fault)
                    logger.warning(f"{error.fault} Its later messages in that file are left out.")

    def first(self, topic: str, *types: str) -> Any:
        """Return the fields of a topic's first message, or None if there is none of these types."""
        if topic not in self.topics(*types):
            return None
        return next((message.fields for message in self.messages(topic)), None)
