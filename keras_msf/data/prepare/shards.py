"""Writing frames as TFRecord shards, on every core, with only a few frames in memory."""

import hashlib
import threading
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path

from keras_msf.core import InputError, progress, storage, threads
from keras_msf.core.depth import DepthUnit
from keras_msf.data.prepare import loading
from keras_msf.data.prepare.audit import Audit, FrameStats
from keras_msf.data.records import codec, tfrecord
from keras_msf.data.sample import Sample

FRAMES_PER_SHARD = 64


class JpegCheck:
    """Tells whether TensorFlow, which is stricter than Pillow, can decode a JPEG file. If so, it is stored as it is.

    Nothing else in `prepare` needs TensorFlow, so it is imported at the first JPEG file, after calling `before_import`.
    """

    def __init__(self, before_import: Callable[[], object] | None = None) -> None:
        self._before_import, self._lock = before_import, threading.Lock()

    def __call__(self, jpeg: bytes) -> bool:
        with self._lock:
            if self._before_import:
                self._before_import()
                self._before_import = None
            import tensorflow as tf
        try:
            return tf.io.decode_jpeg(jpeg, ratio=8) is not None
        except tf.errors.InvalidArgumentError:
            return False


def encode_split(
    split: str, samples: list[Sample], depth_unit: DepthUnit | None, audit: Audit, check_jpeg: JpegCheck
) -> Iterator[bytes]:
    """Yield the samples' records in order, and add each frame, or its errors, to the audit."""

    def encode(sample: Sample) -> tuple[FrameStats, bytes] | list[InputError]:
        frame = loading.load(sample, depth_unit)
        if isinstance(frame, list):
            return frame
        # After an error nothing will be kept, so the remaining frames are only checked.
        if audit.problems:
            return FrameStats.of(frame), b""
        return FrameStats.of(frame), codec.encode(frame, frame.photo.jpeg is not None and check_jpeg(frame.photo.jpeg))

    results = progress.track(threads.map_on_cores(encode, samples), f"Preparing {split}", len(samples))
    for result, sample in zip(results, samples, strict=True):
        if isinstance(result, list):
            audit.problems += result
        else:
            stats, record = result
            audit.add(split, sample, stats)
            yield record


def write_split(split: str, records: Iterator[bytes], folder: Path) -> dict[str, int]:
    """Write the records as shards, and return each shard's name and size in bytes."""
    shards: dict[str, int] = {}
    for first in records:
        digest, unnamed = hashlib.sha256(), folder / "unnamed"
        for record in chain([first], islice(records, FRAMES_PER_SHARD - 1)):
            digest.update(record)
            with storage.writing(folder.parent), unnamed.open("ab") as file:
                file.write(tfrecord.pack(record))
        # Named by content, new shards can stand beside old ones until the manifest is replaced.
        shard = unnamed.rename(folder / f"{split}-{len(shards):05d}-{digest.hexdigest()[:12]}.tfrecord")
        shards[shard.name] = shard.stat().st_size
    return shards
