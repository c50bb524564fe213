"""The TFRecord file format. TensorFlow's reader has no random access, and its writer takes seconds to import.

A record is its length, that length's checksum, its content, and the content's checksum.
"""

import struct
from pathlib import Path

import google_crc32c

_HEADER_BYTES, _CHECKSUM_BYTES = 12, 4


def _checksum(content: bytes) -> bytes:
    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def pack(record: bytes) -> bytes:
    """Return a record as a file holds it."""
    length = struct.pack("<Q", len(record))
    return b"".join([length, _checksum(length), record, _checksum(record)])


def index(path: Path) -> list[tuple[int, int]]:
    """Return each record's offset and length. Raise `OSError` unless they add up to the file's size."""
    locations, offset, size = [], 0, path.stat().st_size
    with path.open("rb", buffering=0) as file:
        while offset < size:
            file.seek(offset)
            length = int.from_bytes(file.read(8), "little")
            locations.append((offset + _HEADER_BYTES, length))
            offset += _HEADER_BYTES + length + _CHECKSUM_BYTES
    if offset != size:
        raise OSError("a record runs past the end of the file")
    return locations


def read(path: Path, offset: int, length: int) -> bytes:
    """Return one record. Raise `OSError` if its checksum is wrong."""
    with path.open("rb") as file:
        file.seek(offset)
        record = file.read(length)
        if file.read(_CHECKSUM_BYTES) != _checksum(record):
            raise OSError("a record's checksum is wrong")
    return record
