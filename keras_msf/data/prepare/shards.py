"""Writing frames as TFRecord shards, on every core, with only a few frames in memory."""

import hashlib
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import tensorflow as tf

from keras_msf.core import progress, threads
from keras_msf.core.depth import DepthUnit
from keras_msf.core.errors import InputError
from keras_msf.data.prepare import loading
from keras_msf.data.prepare.audit import Audit, FrameStats
from keras_msf.data.records import codec as examples
from keras_msf.data.sample import Sample

FRAMES_PER_SHARD = 64
_Outcome: TypeAlias = tuple[FrameStats, bytes] | list[InputError]


def _tensorflow_reads(jpeg: bytes | None) -> bool:
    """Others read these records with TensorFlow, which is stricter than Pillow."""
    try:
        return jpeg is not None and tf.io.decode_jpeg(jpeg, ratio=8) is not None
    except tf.errors.InvalidArgumentError:
        return False


def _process(sample: Sample, depth_unit: DepthUnit | None, audit: Audit) -> _Outcome:
    frame = loading.load(sample, depth_unit)
    if isinstance(frame, list):
        return frame
    # After a fault the rest are only checked, which is quicker.
    return FrameStats.of(frame), b"" if audit.problems else examples.encode(frame, _tensorflow_reads(frame.photo.jpeg))


def write_split(
    split: str, samples: list[Sample], depth_unit: DepthUnit | None, audit: Audit, folder: Path
) -> dict[str, int]:
    """Write the frames in order, telling the audit of each. Return each shard's name and size."""
    work = partial(_process, depth_unit=depth_unit, audit=audit)
    outcomes = progress.track(threads.map_on_cores(work, samples), f"Preparing {split}", len(samples))
    frames = zip(outcomes, samples, strict=True)
    shards: dict[str, int] = {}
    while len(shards) * FRAMES_PER_SHARD < len(samples):
        digest, unnamed = hashlib.sha256(), folder / "unnamed"
        with tf.io.TFRecordWriter(str(unnamed)) as writer:
            for outcome, sample in islice(frames, FRAMES_PER_SHARD):
                if isinstance(outcome, list):
                    audit.problems += outcome
                    continue
                facts, record = outcome
                audit.add(split, sample, facts)
                writer.write(record)
                digest.update(record)
        # Named by content, new shards can stand beside old ones until the manifest changes over.
        shard = unnamed.rename(folder / f"{split}-{len(shards):05d}-{digest.hexdigest()[:12]}.tfrecord")
        shards[shard.name] = shard.stat().st_size
    # Ends the pool and the progress bar.
    next(frames, None)
    return shards
