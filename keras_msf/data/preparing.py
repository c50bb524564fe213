"""Writing a dataset as sharded TFRecords with a manifest."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import tensorflow as tf

from keras_msf import progress, storage
from keras_msf.data import examples
from keras_msf.data.class_balance import ClassBalance
from keras_msf.data.manifest import FILE_NAME, Manifest, SplitSummary
from keras_msf.data.readers import read_source
from keras_msf.data.records import Records
from keras_msf.data.sample import SPLITS, Sample, Source
from keras_msf.data.splitting import carve_validation
from keras_msf.frames.depth import DepthUnit, metres_per_unit
from keras_msf.frames.errors import InputError, refuse_all
from keras_msf.frames.frame import Size

FRAMES_PER_SHARD = 64


class _ShardWriter:
    """Writes each split's shards, and gathers what the manifest says of them."""

    def __init__(self, source: Source, folder: Path, pool: ThreadPoolExecutor) -> None:
        self._source, self._folder, self._pool = source, folder, pool
        self.problems: list[str] = []
        self.sizes: Counter[Size] = Counter()
        self.has_measured_depth = False
        self.balance = {split: ClassBalance(len(source.classes)) for split in SPLITS}

    def _try_encode(self, sample: Sample) -> examples.EncodedFrame | InputError:
        try:
            return examples.encode(sample, self._source)
        except InputError as error:
            return error

    def _records(self, split: str, samples: list[Sample]) -> Iterator[bytes]:
        for frame in self._pool.map(self._try_encode, samples):
            if isinstance(frame, InputError):
                self.problems.append(str(frame))
                continue
            self.sizes[frame.size] += 1
            self.has_measured_depth |= frame.has_measured_depth
            self.balance[split].add(frame.label_histogram)
            yield frame.record

    def _write_shard(self, split: str, index: int, records: Iterator[bytes]) -> Path:
        digest, unnamed = hashlib.sha256(), self._folder / "unnamed"
        with tf.io.TFRecordWriter(str(unnamed)) as writer:
            for record in records:
                writer.write(record)
                digest.update(record)
        # Named by content, new shards can stand beside old ones until the manifest changes over.
        return unnamed.rename(self._folder / f"{split}-{index:05d}-{digest.hexdigest()[:12]}.tfrecord")

    def write_split(self, split: str, samples: list[Sample]) -> SplitSummary:
        shards: dict[str, int] = {}
        with progress.bar(f"Preparing {split}", len(samples), unit="frame") as bar:
            for start in range(0, len(samples), FRAMES_PER_SHARD):
                batch = samples[start : start + FRAMES_PER_SHARD]
                shard = self._write_shard(split, len(shards), self._records(split, batch))
                shards[shard.name] = shard.stat().st_size
                bar.update(len(batch))
        pixels = dict(zip(self._source.classes, self.balance[split].pixels.tolist(), strict=True))
        return SplitSummary(len(samples), pixels, shards)


def _check_labels(summaries: dict[str, SplitSummary]) -> None:
    for split, summary in summaries.items():
        if not any(summary.class_pixels.values()):
            raise InputError(f"Every pixel of the {split} split is void. Check its masks.")
    if sum(count > 0 for count in summaries["train"].class_pixels.values()) < 2:
        raise InputError(
            "The training masks hold one class only. 255 means void, so in masks of 0 and 255, change 255 to 1."
        )
    if absent := [name for name, count in summaries["train"].class_pixels.items() if count == 0]:
        progress.say(f"No training pixels, so never learnt: {', '.join(absent)}. Check the order of the classes.")


def _write_shards(source: Source, folder: Path) -> Manifest:
    splits = {split: source.splits.get(split, []) for split in SPLITS}
    if not splits["train"]:
        raise InputError("The train split has no frames. List some in train.txt.")
    if not splits["val"]:
        splits["train"], splits["val"] = carve_validation(splits["train"])
    if depth := splits["train"][0].depth:
        # A missing unit would be the same complaint about every frame, and is known at once.
        examples.read_depth_counts(depth, source.depth_unit)
    elif source.depth_unit is not None:
        raise InputError("A depth unit is given, but there is no depth/ folder. Add the folder, or leave the unit out.")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        writer = _ShardWriter(source, folder, pool)
        summaries = {split: writer.write_split(split, samples) for split, samples in splits.items() if samples}
    refuse_all(f"{len(writer.problems)} frames cannot be used:", writer.problems)
    _check_labels(summaries)
    if depth and not writer.has_measured_depth:
        raise InputError(f"Every image in {depth.parent} is all holes. Move that folder away to train on RGB alone.")
    contents = repr([source.classes.names, *(list(summary.shards) for summary in summaries.values())])
    return Manifest(
        layout=source.layout,
        classes=source.classes,
        class_weights=writer.balance["train"].median_frequency_weights(),
        frame_size=writer.sizes.most_common(1)[0][0],
        has_depth=depth is not None,
        fingerprint=hashlib.sha256(contents.encode()).hexdigest()[:16],
        splits=summaries,
    )


def prepare(src: str | os.PathLike[str], out: str | os.PathLike[str], depth_unit: DepthUnit | None = None) -> Records:
    """Write the dataset in `src` as records in `out`. Earlier records there stay whole until it succeeds."""
    source, folder = read_source(Path(src)), Path(out)
    if depth_unit is not None:
        source = replace(source, depth_unit=metres_per_unit(depth_unit))
    storage.check_output_folder(folder, FILE_NAME)
    old_shards = Manifest.read(folder).shards if (folder / FILE_NAME).exists() else []
    with storage.staging_folder(folder) as staging:
        manifest = _write_shards(source, staging)
        for shard in manifest.shards:
            (staging / shard).replace(folder / shard)
    storage.write_json(folder / FILE_NAME, manifest.to_json())
    for shard in set(old_shards) - set(manifest.shards):
        (folder / shard).unlink(missing_ok=True)
    return Records(folder)
