"""Turning a dataset into a records folder, which is replaced whole or not at all."""

import hashlib
import os
from pathlib import Path

import tensorflow as tf
from filelock import FileLock, Timeout

from keras_msf import progress, storage
from keras_msf.data import shards
from keras_msf.data.audit import Audit
from keras_msf.data.manifest import FILE_NAME, LOCK_NAME, PAGE_NAME, Manifest, SplitSummary
from keras_msf.data.readers import read_source
from keras_msf.data.records import Records
from keras_msf.data.sample import SPLITS, Choices, Source
from keras_msf.data.splitting import hold_out
from keras_msf.frames.depth import DepthUnit, metres_per_unit
from keras_msf.frames.errors import InputError


def _write_shards(source: Source, depth_unit: DepthUnit | None, folder: Path) -> Manifest:
    splits = {split: source.splits.get(split, []) for split in SPLITS}
    audit = Audit(source, carved=not splits["val"])
    if not splits["val"]:
        splits["train"], splits["val"] = hold_out(splits["train"])
    summaries = {}
    for split, samples in splits.items():
        if samples:
            written = shards.write_split(split, samples, depth_unit, audit, folder)
            pixels = dict(zip(source.classes, audit.balance[split].pixels.tolist(), strict=True))
            summaries[split] = SplitSummary(len(samples), pixels, written)
    audit.finish()
    contents = repr([source.classes.names, *(list(summary.shards) for summary in summaries.values())])
    return Manifest(
        layout=source.layout,
        classes=source.classes,
        class_weights=audit.balance[next(iter(summaries))].median_frequency_weights(),
        frame_size=audit.sizes.most_common(1)[0][0],
        has_depth=source.has_depth,
        fingerprint=hashlib.sha256(contents.encode()).hexdigest()[:16],
        splits=summaries,
    )


def _choose_unit(source: Source, given: DepthUnit | None) -> DepthUnit | None:
    if given is None:
        return source.depth_unit
    if not source.has_depth:
        raise InputError("A depth unit is given, but there is no depth/ folder. Add the folder, or leave the unit out.")
    return metres_per_unit(given)


def _replace_records(source: Source, depth_unit: DepthUnit | None, folder: Path) -> None:
    storage.remove_staging_folders(folder)
    with storage.staging_folder(folder) as staging:
        manifest = _write_shards(source, depth_unit, staging)
        for shard in manifest.shards:
            (staging / shard).replace(folder / shard)
    storage.write_json(folder / FILE_NAME, manifest.to_json())
    for name in {path.name for path in folder.iterdir()} - manifest.shards.keys():
        # The page would go on showing the old records.
        if shards.SHARD_NAME.fullmatch(name) or (name == PAGE_NAME and storage.is_our_page(folder / name)):
            (folder / name).unlink()


def prepare(
    src: str | os.PathLike[str],
    out: str | os.PathLike[str],
    depth_unit: DepthUnit | None = None,
    classes: int | None = None,
    depth_kind: str | None = None,
) -> Records:
    """Write the dataset in `src` as records in `out`. Earlier records there stay whole until it succeeds.

    `classes` picks a public dataset's label set by its size. `depth_kind` is "raw", "filled" or "none".
    """
    folder = Path(out)
    if (folder / FILE_NAME).exists():
        # Another program's file of that name is refused here.
        Manifest.read(folder)
    else:
        storage.check_output_folder(folder, LOCK_NAME)
    source = read_source(Path(src), Choices(classes, depth_kind))
    unit = None if depth_kind == "none" else _choose_unit(source, depth_unit)
    try:
        with FileLock(folder / LOCK_NAME, timeout=0):
            _replace_records(source, unit, folder)
    except Timeout as error:
        raise InputError(f"Another process is preparing {folder}.") from error
    except tf.errors.OpError as error:
        raise InputError(f"{folder} cannot be written: {error.message}") from error
    records = Records(folder)
    if not records.can_train:
        progress.say("These records serve for evaluation only. Training needs 2 frames or more in train.")
    return records
