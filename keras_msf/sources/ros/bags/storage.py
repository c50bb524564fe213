"""Opening one file of a recording: through its index if it was finished, and otherwise from its start."""

import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from rosbags import rosbag1
from rosbags.rosbag2.storage_mcap import McapReader
from rosbags.rosbag2.storage_sqlite3 import Sqlite3Reader

from keras_msf.core import InputError, as_input_error, logger, storage
from keras_msf.sources.ros.bags.files import ROS1_ENDINGS
from keras_msf.sources.ros.bags.recovery import RawMessage, scan, zstd


class BagFile(NamedTuple):
    path: Path
    counts: Counter[tuple[str, str]]
    """The number of messages, by topic and type."""
    messages: Callable[[str], Iterator[RawMessage]]
    """Yields a topic's messages. Several topics may be read at once."""


def _decompressed(path: Path, stack: ExitStack) -> Path:
    plain = Path(stack.enter_context(tempfile.TemporaryDirectory()), path.stem)
    logger.info(f"Decompressing {path}")
    # What precedes a cut can still be read.
    cut_short = suppress(EOFError, zstd.ZstdError)
    with zstd.open(path) as source, storage.writing(plain), plain.open("wb") as target, cut_short:
        while block := source.read1(1 << 20):
            target.write(block)
    return plain


def _open_indexed(path: Path, stack: ExitStack) -> Any:
    reader: Any
    if path.name.lower().endswith(ROS1_ENDINGS):
        reader = rosbag1.Reader(path)
    elif path.suffix.lower() == ".mcap":
        reader = McapReader(path)
    elif (log := Path(f"{path}-wal")).exists() and log.stat().st_size:
        raise ValueError("it has a write-ahead log, which rosbags would ignore")
    else:
        # rosbags puts the path into a URI as it is.
        reader = Sqlite3Reader(Path(re.sub("[%?#]", lambda match: quote(match[0]), str(path))))
    reader.open()
    stack.callback(reader.close)
    return reader


def _indexed_file(path: Path, plain: Path, stack: ExitStack) -> BagFile:
    # Each topic needs a reader to keep its place. They are reused, because a large index is slow to load.
    idle, counts = [_open_indexed(plain, stack)], Counter[tuple[str, str]]()
    for connection in idle[0].connections:
        counts[connection.topic, connection.msgtype] += connection.msgcount

    def messages(topic: str) -> Iterator[RawMessage]:
        reader = idle.pop() if idle else _open_indexed(plain, stack)
        try:
            for connection, recorded, content in reader.messages([c for c in reader.connections if c.topic == topic]):
                yield RawMessage(topic, connection.msgtype, recorded, content)
        finally:
            idle.append(reader)

    return BagFile(path, +counts, messages)


def open_file(path: Path, stack: ExitStack) -> BagFile:
    """`stack` closes the file, and removes any decompressed copy."""
    plain = _decompressed(path, stack) if path.suffix.lower() == ".zstd" else path
    try:
        # rosbags passes on whatever SQLite, the decompressors and its own assertions raise.
        with as_input_error((Exception,), f"{path} cannot be read as a ROS bag"):
            return _indexed_file(path, plain, stack)
    except InputError:
        if not (counts := Counter((message.topic, message.type_name) for message in scan(plain))):
            raise
    logger.warning(f"{path} is unfinished or damaged. Reading the {counts.total():,} messages that can be recovered.")
    return BagFile(path, counts, lambda topic: (message for message in scan(plain) if message.topic == topic))
