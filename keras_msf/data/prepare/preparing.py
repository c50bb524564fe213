"""Turning a dataset into a records folder, which is replaced whole or not at all."""

import filecmp
import hashlib
import os
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from keras_msf.core import InputError, check_choice, logger, refuse_all, storage
from keras_msf.core.depth import DepthUnit, metres_per_unit
from keras_msf.data import prelabel_marks
from keras_msf.data.prepare import loading, relabelling, replacing, shards, splitting
from keras_msf.data.prepare.audit import Audit
from keras_msf.data.prepare.shards import JpegCheck
from keras_msf.data.readers import read_source
from keras_msf.data.readers.helpers import archives
from keras_msf.data.records.manifest import FILE_NAME, LOCK_NAME, Manifest, SplitSummary
from keras_msf.data.records.store import Records
from keras_msf.data.sample import UNLABELLED, ReaderOptions, Source, Splits


def _open_source(src: Path, marks: frozenset[str], depth_unit: DepthUnit | None, options: ReaderOptions) -> Source:
    """List the dataset with the user's options applied, and refuse what shows without reading all of it."""
    unit = None if depth_unit is None else metres_per_unit(depth_unit)
    if options.unlabelled is not None:
        check_choice("meaning of unlabelled", options.unlabelled, ("void", "background"))
    source = relabelling.apply_unlabelled(read_source(src, options), options.unlabelled)
    source = splitting.sort_by_labels(replace(source, prelabel_marks=source.prelabel_marks | marks))
    if not any(sample.labels for sample in source.samples):
        refuse_all("Nothing was written, because of these files:", source.problems)
        raise InputError(f"{src} holds no labelled frames.")
    if options.depth_kind == "none":
        return source.map(lambda sample: replace(sample, depth=None))
    if unit and not source.has_depth:
        fault = f"`depth_unit=` is given, but {src} has no depth/ folder, nor `depth:` in a YAML file."
        raise InputError(fault, "Add the depth or, for colour alone, leave the unit out.")
    source = replace(source, depth_unit=unit or source.depth_unit)
    # A missing unit is the most common mistake, and one frame is enough to show it.
    if source.has_depth and source.depth_unit is None:
        loading.load(source.samples[0], None)
    return source


def _write_shards(source: Source, splits: Splits, folder: Path, check_jpeg: JpegCheck) -> Manifest:
    audit, summaries = Audit(source), {}
    for split, samples in splits.items():
        if samples:
            records = shards.encode_split(split, samples, source.depth_unit, audit, check_jpeg)
            written = shards.write_split(split, records, folder)
            pixels = dict(zip(source.classes, audit.balance[split].pixels.tolist(), strict=True))
            summaries[split] = SplitSummary(len(samples), pixels, written)
    audit.finish()
    if summaries.keys() <= {UNLABELLED}:
        raise InputError("None of the labelled frames can be used, for the reasons above.")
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


def _replace_records(src: Path, source: Source, folder: Path, check_jpeg: JpegCheck) -> None:
    storage.remove_staging_folders(folder)
    earlier = replacing.earlier_fingerprints(folder)
    if (folder / FILE_NAME).exists():
        replacing.check_same_dataset(folder, earlier, src, source)
        source = relabelling.keep_ids_and_colours(source, Manifest.read(folder).classes)
    splits = splitting.make_splits(source, earlier, keep_val=replacing.source_of(folder) is not None)
    with storage.staging_folder(folder) as staging:
        manifest = _write_shards(source, splits, staging, check_jpeg)
        for shard in manifest.shards:
            # An unchanged shard stays, with the lock that a reader may have on it.
            if not ((folder / shard).exists() and filecmp.cmp(staging / shard, folder / shard, shallow=False)):
                (staging / shard).replace(folder / shard)
    replacing.save_old_fingerprints(folder, earlier)
    storage.write_json(folder / FILE_NAME, manifest.to_json())
    replacing.save_source_path(folder, src)
    replacing.remove_earlier_files(folder, manifest)


def write_records(
    src: Path, folder: Path, depth_unit: DepthUnit | None, options: ReaderOptions, check_jpeg: JpegCheck
) -> Records:
    """`prepare`, with a `check_jpeg` through which the command line starts TensorFlow quietly."""
    if (folder / FILE_NAME).exists():
        # This refuses another program's file of that name.
        Manifest.read(folder)
    else:
        storage.check_output_folder(folder, LOCK_NAME)
    # A tool's export may have been saved into the folder whose pre-labels it corrects.
    marks = frozenset(prelabel_marks.read_ledger(src if src.is_dir() else src.parent)["marks"])
    is_zip = src.suffix.lower() == ".zip" and src.is_file()
    with archives.unpacked(src, folder) if is_zip else nullcontext(src) as files:
        source = _open_source(files, marks, depth_unit, options)
        try:
            with FileLock(folder / LOCK_NAME, timeout=0):
                _replace_records(src, source, folder, check_jpeg)
        except Timeout as error:
            raise InputError(f"Another process is preparing {folder}.") from error
    records = Records(folder)
    if not records.can_train:
        logger.warning(
            "These records cannot be trained on. That needs 2 frames or more in train that a person labelled."
        )
    return records


def prepare(
    src: str | os.PathLike[str],
    out: str | os.PathLike[str],
    depth_unit: DepthUnit | None = None,
    classes: int | None = None,
    depth_kind: str | None = None,
    unlabelled: str | None = None,
    layout: str | None = None,
) -> Records:
    """Check every file of a dataset, and write it as TFRecords.

    If the dataset has no val split, about a tenth of train becomes one. Photos without labels go into the split
    "unlabelled", and pre-labels that nobody has changed stay out of val and test.

    Args:
        src: The dataset's folder, a zip of it, or its YAML, JSON, XML or .mat file. The layout is detected.
        out: The records folder. Earlier records in it stay intact until the new ones are complete.
        depth_unit: "m", "mm", "tum", "l515", "d405", or metres per count. Integer depth needs it.
        classes: For a public dataset with several label sets, the number of classes, such as 13 for NYUv2.
        depth_kind: "none" leaves depth out. NYUv2 and SUN RGB-D also have "raw", the default, and "filled".
        unlabelled: For labels drawn as shapes, what pixels outside every shape are: "void" or "background".
        layout: The layout's name, such as "coco" or "yolo", for a folder that could be read in several ways.

    Returns:
        The new `Records`.

    Raises:
        InputError: Listing every bad file, with the remedy.

    Example:
        >>> msf.prepare("rooms", "tfrecords/rooms", depth_unit="mm").splits
        {'train': 10, 'val': 1, 'test': 1}
    """
    options = ReaderOptions(classes, depth_kind, unlabelled, layout)
    return write_records(Path(src), Path(out), depth_unit, options, JpegCheck())
