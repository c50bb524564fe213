"""Turning a dataset into a records folder, which is replaced whole or not at all."""

import filecmp
import hashlib
import os
from pathlib import Path

import tensorflow as tf
from filelock import FileLock, Timeout

from keras_msf.core import storage
from keras_msf.core.depth import DepthUnit, metres_per_unit
from keras_msf.core.errors import InputError
from keras_msf.core.frame import Array
from keras_msf.core.logs import logger
from keras_msf.data.prepare import replacing, shards
from keras_msf.data.prepare.audit import Audit
from keras_msf.data.prepare.val_split import hold_out
from keras_msf.data.readers import read_source
from keras_msf.data.readers.relabelling import keep_ids
from keras_msf.data.records.manifest import FILE_NAME, LOCK_NAME, Manifest, SplitSummary
from keras_msf.data.records.store import Records
from keras_msf.data.sample import GAP, SPLITS, ReaderOptions, Source


def _write_shards(source: Source, depth_unit: DepthUnit | None, folder: Path, earlier: dict[str, Array]) -> Manifest:
    splits = {split: source.splits.get(split, []) for split in SPLITS}
    audit = Audit(source, carved=not splits["val"], has_depth_unit=depth_unit is not None)
    if not splits["val"]:
        splits |= hold_out(splits["train"], earlier)
    summaries = {}
    for split, samples in splits.items():
        if samples:
            written = shards.write_split(split, samples, depth_unit, audit, folder)
            pixels = dict(zip(source.classes, audit.balance[split].pixels.tolist(), strict=True))
            summaries[split] = SplitSummary(len(samples), pixels, written)
    audit.finish()
    if GAP in summaries:
        logger.info(f"{summaries[GAP].frames:,} frames resemble val frames, and go into the split {GAP}, not train.")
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
        lack = "the YAML file has no `depth:`" if source.layout == "yaml" else "there is no depth/ folder"
        raise InputError(f"A depth unit is given, but {lack}. Add that or, for colour alone, leave the unit out.")
    return metres_per_unit(given)


def _replace_records(src: Path, source: Source, depth_unit: DepthUnit | None, folder: Path) -> None:
    storage.remove_staging_folders(folder)
    earlier = replacing.earlier_fingerprints(folder)
    if (folder / FILE_NAME).exists():
        replacing.check_same_dataset(folder, earlier, src, source)
        source = keep_ids(source, Manifest.read(folder).classes)
    with storage.staging_folder(folder) as staging:
        manifest = _write_shards(source, depth_unit, staging, earlier)
        for shard in manifest.shards:
            # An unchanged shard stays, with the lock that a reader may have on it.
            if not ((folder / shard).exists() and filecmp.cmp(staging / shard, folder / shard, shallow=False)):
                (staging / shard).replace(folder / shard)
    replacing.note_frames_of_old_records(folder, earlier)
    storage.write_json(folder / FILE_NAME, manifest.to_json())
    replacing.note_source(folder, src)
    replacing.remove_earlier_files(folder, manifest)


def prepare(
    src: str | os.PathLike[str],
    out: str | os.PathLike[str],
    depth_unit: DepthUnit | None = None,
    classes: int | None = None,
    depth_kind: str | None = None,
    unlabelled: str | None = None,
) -> Records:
    """Write the dataset in `src` as records in `out`. Earlier records there stay whole until it succeeds.

    `classes` picks a public dataset's label set by its size. `depth_kind` is "raw", "filled" or "none".
    `unlabelled` says what pixels outside every drawn shape are: "void" or "background".
    """
    folder = Path(out)
    if (folder / FILE_NAME).exists():
        # Another program's file of that name is refused here.
        Manifest.read(folder)
    else:
        storage.check_output_folder(folder, LOCK_NAME)
    source = read_source(Path(src), ReaderOptions(classes, depth_kind, unlabelled))
    unit = None if depth_kind == "none" else _choose_unit(source, depth_unit)
    try:
        with FileLock(folder / LOCK_NAME, timeout=0):
            _replace_records(Path(src), source, unit, folder)
    except Timeout as error:
        raise InputError(f"Another process is preparing {folder}.") from error
    except tf.errors.OpError as error:
        raise InputError(f"{folder} cannot be written: {error.message}") from error
    records = Records(folder)
    if not records.can_train:
        logger.info("These records serve for evaluation only. Training needs 2 frames or more in train.")
    return records
