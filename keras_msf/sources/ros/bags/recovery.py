"""Reading a bag file from its start while its messages are whole. rosbags needs the index, which comes last."""

import bz2
import io
import os
import sqlite3
import struct
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import lz4.frame

from keras_msf.sources.ros.bags.files import ROS1_ENDINGS

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["RawMessage", "scan", "zstd"]
_DECOMPRESSORS: dict[bytes, Any] = {
    b"bz2": bz2.BZ2Decompressor,
    b"lz4": lz4.frame.LZ4FrameDecompressor,
    b"zstd": zstd.ZstdDecompressor,
}
_MAX_RECORD_BYTES = 1 << 28
# What the torn end of a file leads to. lz4 raises RuntimeError.
_TORN = (EOFError, KeyError, ValueError, RuntimeError, OSError, struct.error, zstd.ZstdError, sqlite3.DatabaseError)


class RawMessage(NamedTuple):
    topic: str
    type_name: str
    recorded: int
    content: bytes


def _sized(file: BinaryIO, length_bytes: int = 4, whole: bool = True) -> bytes:
    prefix = file.read(length_bytes)
    length = int.from_bytes(prefix, "little")
    content = file.read(min(length, _MAX_RECORD_BYTES))
    if len(prefix) < length_bytes or (whole and len(content) < length):
        raise EOFError
    return content


def _chunk(content: bytes, compression: bytes) -> BinaryIO:
    """Return as much of a chunk as is there."""
    if compression in (b"", b"none"):
        return io.BytesIO(content)
    return io.BytesIO(_DECOMPRESSORS[compression]().decompress(content, _MAX_RECORD_BYTES))


def _ros1_fields(header: bytes) -> dict[bytes, bytes]:
    file, fields = io.BytesIO(header), {}
    while file.tell() < len(header):
        name, value = _sized(file).split(b"=", 1)
        fields[name] = value
    return fields


def _ros1(file: BinaryIO, topics: dict[bytes, tuple[str, str]], in_chunk: bool = False) -> Iterator[RawMessage]:
    with suppress(EOFError):
        while True:
            header = _ros1_fields(_sized(file))
            is_chunk = header[b"op"] == b"\x05" and not in_chunk
            content = _sized(file, whole=not is_chunk)
            if is_chunk:
                # A chunk's length is 0 until it is closed.
                yield from _ros1(_chunk(content or file.read(_MAX_RECORD_BYTES), header[b"compression"]), topics, True)
            elif header[b"op"] == b"\x07":
                type_name = _ros1_fields(content)[b"type"].decode().replace("/", "/msg/")
                topics[header[b"conn"]] = header[b"topic"].decode(), type_name
            elif header[b"op"] == b"\x02":
                seconds, nanoseconds = struct.unpack("<II", header[b"time"])
                yield RawMessage(*topics[header[b"conn"]], seconds * 10**9 + nanoseconds, content)


def _mcap_records(file: BinaryIO, in_chunk: bool = False) -> Iterator[tuple[bytes, BinaryIO]]:
    # After a power cut, a file may end in zeros.
    while (opcode := file.read(1)).strip(b"\0"):
        is_chunk = opcode == b"\x06" and not in_chunk
        record = io.BytesIO(_sized(file, 8, whole=not is_chunk))
        if is_chunk:
            record.seek(28)  # Two times, a size and a checksum.
            compression = _sized(record)
            yield from _mcap_records(_chunk(_sized(record, 8, whole=False), compression), True)
        else:
            yield opcode, record


def _mcap(file: BinaryIO) -> Iterator[RawMessage]:
    schemas, channels = {}, {}
    for opcode, record in _mcap_records(file):
        key = record.read(2)
        if opcode == b"\x03":
            schemas[key] = _sized(record).decode()
        elif opcode == b"\x04":
            type_name, topic = schemas.get(record.read(2), ""), _sized(record).decode()
            if _sized(record) == b"cdr":
                channels[key] = topic, type_name
        elif opcode == b"\x05" and key in channels:
            _, recorded, _ = struct.unpack("<IQQ", record.read(20))
            yield RawMessage(*channels[key], recorded, record.read())


def _sqlite(path: Path) -> Iterator[RawMessage]:
    # Without locks and in exclusive mode, SQLite reads the write-ahead log and writes nothing beside it.
    address = f"{path.absolute().as_uri()}?mode=ro&vfs={'win32' if os.name == 'nt' else 'unix'}-none"
    with closing(sqlite3.connect(address, uri=True)) as database:
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        # This lets SQLite open a file that is shorter than its header says.
        database.execute("PRAGMA writable_schema = ON")
        topics = {key: names for key, *names in database.execute("SELECT id, name, type FROM topics")}
        query, last = "SELECT id, topic_id, timestamp, data FROM messages WHERE id > ? ORDER BY id LIMIT 1", -1
        # One row at a time, because a cursor reads ahead, and would fail before the last whole message.
        while row := database.execute(query, [last]).fetchone():
            last, topic, recorded, content = row
            yield RawMessage(*topics[topic], recorded, content)  # type: ignore[call-arg]


def scan(path: Path) -> Iterator[RawMessage]:
    """Yield every whole message, in the order of writing."""
    with path.open("rb") as file, suppress(*_TORN):
        if path.name.lower().endswith(ROS1_ENDINGS):
            yield from _ros1(file, {}) if file.read(13) == b"#ROSBAG V2.0\n" else ()
        elif path.suffix.lower() == ".mcap":
            yield from _mcap(file) if file.read(8) == b"\x89MCAP0\r\n" else ()
        else:
            yield from _sqlite(path)
