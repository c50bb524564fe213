"""Deciding each frame's split. Only a person's labels are scored, and nothing that is learnt from resembles them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from keras_msf.core import VOID, Array, InputError, logger, progress, threads, warn_about
from keras_msf.core.depth import DepthUnit
from keras_msf.data.prelabel_marks import mark_of
from keras_msf.data.prepare import loading
from keras_msf.data.prepare.neighbours import Appearance, Neighbours, Similarity, appearances_of, original_name
from keras_msf.data.prepare.val_split import split_off_val
from keras_msf.data.sample import GAP, SPLITS, UNLABELLED, Sample, Source, Splits
from keras_msf.imaging.folders import natural_order


def _is_scorable(sample: Sample) -> bool:
    return bool(sample.labels) and not sample.model_labelled


def sort_by_labels(source: Source) -> Source:
    """Find the untouched pre-labels and the masks that are all void. Take every such frame out of val and test."""
    # A mask that is all void must not become the whole of an automatic val split.
    finds_void = source.assumes_void and not source.splits.get("val")

    def examine(sample: Sample, is_train: bool) -> Sample:
        if not (sample.labels and _is_scorable(sample) and (source.prelabel_marks or (finds_void and is_train))):
            return sample
        try:
            labels = sample.labels.read()
        except InputError:
            # It fails again when it is written, and is then reported with every other error.
            return sample
        if is_train and (labels == VOID).all():
            return replace(sample, labels=None)
        is_untouched = bool(source.prelabel_marks) and mark_of(labels, source.classes) in source.prelabel_marks
        return replace(sample, model_labelled=is_untouched)

    splits: Splits = {split: [] for split in SPLITS}
    for split in SPLITS:
        listed = [(sample, split == "train") for sample in source.splits.get(split, [])]
        samples = list(threads.map_on_cores(lambda pair: examine(*pair), listed))
        splits[split] += [sample for sample in samples if split == "train" or _is_scorable(sample)]
        if split != "train":
            splits["train"] += [sample for sample in samples if sample.labels and sample.model_labelled]
            unlabelled = [sample.rgb.origin for sample in samples if not sample.labels]
            warn_about(f"photos of the {split} split have no labels, and are left out", unlabelled)
    return replace(source, splits=splits)


def _without_augmented_copies(splits: Splits) -> Splits:
    """Roboflow's copies of one photo lie in several splits once an export has been split again."""
    val, test = ({original_name(sample.name) for sample in splits[split]} for split in ("val", "test"))
    parts: Splits = {"train": [], GAP: [], "test": []}
    for sample in splits["train"]:
        original = original_name(sample.name) if ".rf." in sample.name else None
        parts["test" if original in test else GAP if original in val else "train"].append(sample)
    copies = [sample.name for sample in parts.pop("test")]
    warn_about("train frames are named as augmented copies of test frames, and are left out", copies)
    return splits | parts


def _readable(samples: Sequence[Sample], depth_unit: DepthUnit | None) -> list[tuple[Sample, Appearance]]:
    """A frame that nobody has worked on is not worth refusing a dataset for."""

    def look(sample: Sample) -> Appearance | str:
        frame = loading.load(sample, depth_unit)
        return frame[0].fault.removesuffix(".") if isinstance(frame, list) else Appearance.of(frame.photo.rgb)

    looks = list(progress.track(threads.map_on_cores(look, samples), "Comparing frames", len(samples)))
    faults = [look for look in looks if isinstance(look, str)]
    warn_about("frames without a person's labels are faulty, and are left out", faults)
    return [(sample, look) for sample, look in zip(samples, looks, strict=True) if not isinstance(look, str)]


def _add_extras(splits: Splits, extras: Sequence[Sample], depth_unit: DepthUnit | None) -> Splits:
    """Add the frames that have no labels or a model's, unless they resemble frames of val or test."""
    frames = [("", *pair) for pair in _readable(extras, depth_unit)]
    for split in ("val", "test"):
        frames += [(split, *pair) for pair in zip(splits[split], appearances_of(splits[split]), strict=True)]
    frames.sort(key=lambda frame: natural_order(frame[1].name))
    neighbours = Neighbours([sample.name for _, sample, _ in frames], [look for *_, look in frames])
    near_val, near_test = (
        neighbours.around(np.array([frame[0] == split for frame in frames], bool), Similarity.NEAR)
        for split in ("val", "test")
    )
    added: Splits = {"train": [], GAP: [], UNLABELLED: []}
    too_near = []
    for (split, sample, _), is_near_val, is_near_test in zip(frames, near_val, near_test, strict=True):
        if split:
            continue
        if is_near_test or (is_near_val and not sample.labels):
            too_near.append(sample.name)
        else:
            added[UNLABELLED if not sample.labels else GAP if is_near_val else "train"].append(sample)
    warn_about("frames without a person's labels resemble val or test frames, and are left out", too_near)
    names = {split: [sample.name for sample in samples] for split, samples in added.items()}
    warn_about(f"photos have no labels, and go into the split {UNLABELLED}", names[UNLABELLED])
    warn_about("frames are model-labelled, and stay out of val and test", names["train"] + names[GAP])
    return splits | {split: splits.get(split, []) + samples for split, samples in added.items()}


def make_splits(source: Source, earlier: Mapping[str, Array], keep_val: bool) -> Splits:
    """Return every split of a source from `sort_by_labels`. `earlier` has the fingerprints of the earlier records."""
    train = source.splits["train"]
    splits = _without_augmented_copies(source.splits | {"train": list(filter(_is_scorable, train))})
    if not splits["val"]:
        splits |= split_off_val(splits["train"], earlier, keep_val)
    if extras := [sample for sample in train if not _is_scorable(sample)]:
        splits = _add_extras(splits, extras, source.depth_unit)
    if splits[GAP]:
        logger.info(f"{len(splits[GAP]):,} frames resemble val frames, and go into the split {GAP}, not train.")
    return splits
