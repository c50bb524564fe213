"""Reading any frame of a split from its TFRecord files, so that the order of training is ours to choose."""

import struct
import threading
from collections.abc import Callable
from pathlib import Path

import google_crc32c
import numpy as np
from google.protobuf.message import DecodeError

from keras_msf.core.errors import InputError
from keras_msf.core.frame import Array, Frame
from keras_msf.data.records import codec as examples
from keras_msf.data.records import holds
from keras_msf.data.sample import Content

# A record is its length, that length's checksum, its content, and the content's checksum.
_HEADER, _CHECKSUM = struct.Struct("<QI"), struct.Struct("<I")


def _checksum(content: bytes) -> int:
    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _damaged(shard: Path) -> InputError:
    return InputError(f"The shard {shard} is damaged.", "Copy or prepare the records again.")


def _places(shard: Path) -> list[tuple[int, int]]:
    """Return each record's offset and length."""
    places, offset, size = [], 0, shard.stat().st_size
    with shard.open("rb", buffering=0) as file:
        while offset < size:
            file.seek(offset)
            length, _ = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
            places.append((offset + _HEADER.size, length))
            offset += _HEADER.size + length + _CHECKSUM.size
    if offset != size:
        raise _damaged(shard)
    return places


class ShardReader:
    """Frames stay decoded in memory until they fill `keep_bytes`."""

    def __init__(self, shards: list[Path], frames: int, keep_bytes: float = 0) -> None:
        self._hold = holds.ReadingHold(shards)
        self._shards, self._room = shards, keep_bytes
        self._kept: dict[int, Frame] = {}
        self._keeping = threading.Lock()
        self._places = np.array([(i, *place) for i, shard in enumerate(shards) for place in _places(shard)], np.int64)
        if len(self._places) != frames:
            raise InputError(f"{shards[0].parent} has {len(self._places)} frames where its manifest says {frames}.")

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> Frame:
        if index in self._kept:
            return self._kept[index]
        frame = self._read(index, examples.decode)
        size = sum(plane.nbytes for plane in vars(frame).values() if isinstance(plane, np.ndarray))
        with self._keeping:
            if size <= self._room and index not in self._kept:
                self._room -= size
                self._kept[index] = frame
        return frame

    def rgb(self, index: int) -> Array:
        return self._read(index, examples.decode_rgb)

    def _read(self, index: int, decode: Callable[[bytes, str], Content]) -> Content:
        number, offset, length = self._places[index].tolist()
        shard = self._shards[number]
        try:
            with shard.open("rb") as file:
                file.seek(offset)
                record, (checksum,) = file.read(length), _CHECKSUM.unpack(file.read(_CHECKSUM.size))
            if checksum == _checksum(record):
                return decode(record, f"A frame of {shard}")
        except (OSError, struct.error, DecodeError, IndexError) as error:
            raise _damaged(shard) from error
        raise _damaged(shard)
