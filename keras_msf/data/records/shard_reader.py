"""Random access to a split's frames, so that training can read them in any order."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from keras_msf.core import Array, Frame, InputError, as_input_error
from keras_msf.data.records import codec, holds, tfrecord
from keras_msf.data.sample import Content


def _reading(shard: Path) -> AbstractContextManager[None]:
    failures = (OSError, DecodeError, IndexError)
    return as_input_error(failures, f"The shard {shard} is damaged", "Copy or prepare the records again.")


class ShardReader:
    """Decoded frames are cached in memory until they fill `cache_bytes`."""

    def __init__(self, shards: list[Path], frames: int, cache_bytes: float = 0) -> None:
        self._hold = holds.ReadingHold(shards)
        self._cache: dict[int, Frame] = {}
        self._free_bytes, self._cache_lock = cache_bytes, threading.Lock()
        self._locations: list[tuple[Path, int, int]] = []
        for shard in shards:
            with _reading(shard):
                self._locations += [(shard, *location) for location in tfrecord.index(shard)]
        if len(self) != frames:
            raise InputError(f"{shards[0].parent} has {len(self)} frames where its manifest says {frames}.")

    def __len__(self) -> int:
        return len(self._locations)

    def __getitem__(self, index: int) -> Frame:
        if index in self._cache:
            return self._cache[index]
        frame = self._read(index, codec.decode)
        size = sum(plane.nbytes for plane in vars(frame).values() if isinstance(plane, np.ndarray))
        with self._cache_lock:
            if size <= self._free_bytes and index not in self._cache:
                self._free_bytes -= size
                self._cache[index] = frame
        return frame

    def rgb(self, index: int) -> Array:
        return self._read(index, codec.decode_rgb)

    def _read(self, index: int, decode: Callable[[bytes, str], Content]) -> Content:
        shard, offset, length = self._locations[index]
        with _reading(shard):
            return decode(tfrecord.read(shard, offset, length), f"A frame of {shard}")
