"""Reading prepared records, for `model.fit` or as NumPy frames."""

import copy
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_msf.core import Array, Classes, Frame, InputError, ModelInfo, Size, check_choice, logger, refuse_all
from keras_msf.core.groups import ClassGroups
from keras_msf.core.scores import MIN_DENSE_FRACTION
from keras_msf.core.threads import map_on_cores
from keras_msf.data.pipeline.augmentation import Augmentation, Window, shrink_frame
from keras_msf.data.records import holds
from keras_msf.data.records.manifest import Manifest, SplitSummary
from keras_msf.data.records.shard_reader import ShardReader
from keras_msf.data.sample import UNLABELLED
from keras_msf.imaging import fingerprints

if TYPE_CHECKING:
    from keras_msf.data.pipeline.batches import Batches, Pair

_DEFAULT_AUGMENTATION = Augmentation()


class Records:
    """A folder of TFRecords made by `prepare`.

    Args:
        folder: The records folder.

    Attributes:
        classes: The `Classes`.
        class_weights: The train split's median-frequency weights, by class id.
        frame_size: The most common (width, height).
        has_depth: Whether the frames have depth.
        splits: Each split's number of frames.

    Example:
        >>> records = msf.Records("records")
        >>> records.splits, records.classes[1], records.has_depth
        ({'train': 10, 'val': 1, 'test': 1}, 'floor', True)
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self._groups: ClassGroups | None = None
        self._fingerprints: dict[tuple[str, ...], Array] = {}
        self._open(Manifest.read(self.folder))

    def _open(self, manifest: Manifest) -> None:
        self.manifest = self._stored_manifest = manifest
        self.classes = manifest.classes
        self.class_weights = manifest.class_weights
        self.frame_size = manifest.frame_size
        self.has_depth = manifest.has_depth
        self.splits = {name: split.frames for name, split in manifest.splits.items()}
        sizes = {path.name: path.stat().st_size for path in self.folder.glob("*.tfrecord")}
        damaged = [name for name, size in manifest.shards.items() if sizes.get(name) != size]
        refuse_all(f"{self.folder} has missing or damaged shards. Copy or prepare it again:", damaged)

    def hold_for(self, run: Path) -> None:
        """Keep these frames for a run until it finishes, even if the folder is prepared again."""
        holds.hold_for_run(self.folder, self._stored_manifest, run)

    def as_started_by(self, description: dict[str, Any] | None) -> "Records":
        """Return the frames that an unfinished run started with, if they are held, and otherwise these."""
        fingerprint = description["records_fingerprint"] if description else self.manifest.fingerprint
        if fingerprint == self.manifest.fingerprint or not (held := holds.held_manifest(self.folder, fingerprint)):
            return self
        logger.info(f"{self.folder} has been prepared again. This run continues with the frames that it started with.")
        earlier = copy.copy(self)
        earlier._open(held)
        return earlier

    @property
    def can_train(self) -> bool:
        return {"train", "val"} <= self.splits.keys()

    def check_can_train(self) -> None:
        if not self.can_train:
            raise InputError(
                f"{self.folder} holds only {' and '.join(self.splits)}, and this needs train and val. "
                "Prepare it again with 2 frames or more in train."
            )

    def with_val_in_train(self) -> "Records":
        """Add the val frames, and any in the gap split, to train, for a final fit. Val can then no longer score it.

        Returns:
            A copy of these records with the larger train split. The folder is not changed.
        """
        self.check_can_train()
        parts = [
            summary for split, summary in self._stored_manifest.splits.items() if split not in ("test", UNLABELLED)
        ]
        pixels = {name: sum(part.class_pixels[name] for part in parts) for name in self.classes}
        shards = {name: size for part in parts for name, size in part.shards.items()}
        both = SplitSummary(sum(part.frames for part in parts), pixels, shards)
        merged = copy.copy(self)
        merged.manifest = replace(self.manifest, splits=self.manifest.splits | {"train": both})
        # A class that only val holds had no weight.
        weights = zip(self.class_weights, pixels.values(), strict=True)
        merged.class_weights = [weight or float(count > 0) for weight, count in weights]
        merged.splits = self.splits | {"train": both.frames}
        return merged

    def check_split(self, split: str) -> None:
        check_choice("split", split, self.splits)

    def _shards(self, split: str) -> list[Path]:
        self.check_split(split)
        return [self.folder / shard for shard in self.manifest.splits[split].shards]

    def hold(self) -> holds.ReadingHold:
        """Keep these frames, even if the folder is prepared again, for as long as the result lives."""
        return holds.ReadingHold(self._shards(next(iter(self.splits))))

    def _reader(self, split: str, cache_bytes: float = 0) -> ShardReader:
        return ShardReader(self._shards(split), self.splits[split], cache_bytes)

    def batches(
        self,
        split: str,
        batch_size: int = 8,
        size: tuple[int, int] | None = None,
        augmentation: Augmentation | None = _DEFAULT_AUGMENTATION,
        seed: int | None = None,
        drop_remainder: bool = False,
        shuffle: bool = True,
        keep_gigabytes: float = 0.0,
    ) -> "Batches":
        """Make batches for `model.fit` on any Keras back end. Only "train" is shuffled and augmented, anew each epoch.

        Args:
            split: "train", "val" or "test".
            batch_size: The number of frames in a batch.
            size: The batches' (width, height), by default `frame_size`. Training is fastest at the network's `size`.
            augmentation: The random changes to train frames, or None for none.
            seed: Decides the order and the augmentation. By default it is drawn from NumPy's global generator.
            drop_remainder: Whether to leave out a last batch that is not full.
            shuffle: Whether to shuffle train.
            keep_gigabytes: How much memory may cache decoded frames, which helps a few cores to feed a GPU.

        Returns:
            One epoch of `({"rgb": uint8, "depth": float32 metres}, uint8 labels)`, as a Keras `PyDataset`. Records
            without depth leave out "depth".
        """
        from keras_msf.data.pipeline.batches import Batches

        target, augment = Size(*size) if size else self.frame_size, augmentation if split == "train" else None
        view = self.views(split, target, augment, keep_gigabytes)

        def read(seed: int, epoch: int, index: int) -> "Pair":
            frame, _ = view(seed, epoch, index)
            return frame.inputs, {"labels": frame.labels}

        settings = {"split": split, "size": target, "augmentation": augment}
        return Batches(self, split, read, batch_size, seed, shuffle and split == "train", drop_remainder, settings)

    def views(
        self, split: str, size: Size, augmentation: Augmentation | None, keep_gigabytes: float = 0.0
    ) -> Callable[[int, int, int], tuple[Frame, Window]]:
        """Return a function from a seed, an epoch and an index to that frame as a batch would hold it."""
        reader = self._reader(split, keep_gigabytes * 1e9)

        def view(seed: int, epoch: int, index: int) -> tuple[Frame, Window]:
            if augmentation:
                return augmentation.view(reader[index], size, np.random.default_rng([seed, epoch, index, 1]))
            return shrink_frame(reader[index], size) if split == "train" else reader[index].resized(size), Window()

        return view

    def dataset(self, split: str, *arguments: Any, **options: Any) -> Any:
        """Make the same batches as `batches`, for `tf.data`.

        Args:
            split: "train", "val" or "test".
            *arguments: As for `batches`.
            **options: As for `batches`.

        Returns:
            A `tf.data.Dataset` that gives the next epoch each time that it is read.
        """
        return self.batches(split, *arguments, **options).as_tf_dataset()

    def frames(self, split: str, most: int | None = None, indices: Sequence[int] | None = None) -> Iterator[Frame]:
        """Read frames as they are stored: in order, at their own size, and without augmentation.

        Args:
            split: "train", "val", "test" or "gap".
            most: Read at most this many, spread evenly.
            indices: Read only the frames at these positions in the split.

        Returns:
            An iterator of `Frame`s, which hold NumPy arrays.
        """
        reader = self._reader(split)
        wanted = range(len(reader)) if indices is None else indices
        count = min(most or len(wanted), len(wanted))
        frames = (reader[wanted[number * len(wanted) // count]] for number in range(count))
        groups = self._groups
        return (replace(frame, labels=groups.relabel(frame.labels)) for frame in frames) if groups else frames

    def grouped(self, groups: ClassGroups, classes: Classes) -> "Records":
        """Return a copy whose `frames` have merged classes, for scoring. It is not for training."""
        merged = copy.copy(self)
        merged._groups, merged.classes = groups, classes
        return merged

    def as_seen_by(self, info: ModelInfo) -> "Records":
        """Return records that can score a model: these, or a grouped copy if it was merged from their classes."""
        records = self
        if info.groups and self.classes.names == info.groups.sources != info.classes.names:
            records = self.grouped(info.groups, info.classes)
        records.check_fits(info)
        return records

    def labelled_fraction(self, split: str) -> float:
        """Return about how much of a split's pixels are not void."""
        summary = self.manifest.splits[split]
        return sum(summary.class_pixels.values()) / (summary.frames * math.prod(self.frame_size))

    def is_sparse(self, split: str) -> bool:
        """Tell whether a split is labelled with strokes or clicks, and not with whole masks."""
        return self.labelled_fraction(split) < MIN_DENSE_FRACTION

    def fingerprints(self, split: str, mirrored: bool = False) -> Array:
        """Return each frame's fingerprint, or that of its mirror image."""
        self.check_split(split)
        if (key := tuple(self.manifest.splits[split].shards)) not in self._fingerprints:
            reader = self._reader(split)
            found = map_on_cores(lambda index: fingerprints.with_mirrored(reader.rgb(index)), range(len(reader)))
            self._fingerprints[key] = np.array(list(found))
        return self._fingerprints[key][:, int(mirrored)]

    def unseen(self, split: str, trained_on: Array) -> list[int]:
        """Return the indices of the frames that a model was not trained on, as they are, mirrored or as copies."""
        self.check_split(split)
        if not len(trained_on):
            return list(range(self.splits[split]))
        seen = [fingerprints.among(self.fingerprints(split, mirrored), trained_on) for mirrored in (False, True)]
        return np.flatnonzero(~np.any(seen, axis=0)).tolist()

    def scorable(self, split: str, trained_on: Array) -> list[int]:
        """Like `unseen`, and warn of how many are left out."""
        unseen = self.unseen(split, trained_on)
        if seen := self.splits[split] - len(unseen):
            logger.warning(
                f"Left out of the score: {seen:,} of the {self.splits[split]:,} {split} frames, which are among the "
                "model's training frames or copies of them."
            )
        return unseen

    def check_fits(self, info: ModelInfo) -> None:
        """Refuse a model that these records cannot feed or score."""
        if info.classes.names != self.classes.names:
            pairs = enumerate(zip_longest(info.classes, self.classes))
            class_id, (in_model, in_records) = next((i, names) for i, names in pairs if names[0] != names[1])
            raise InputError(
                f"The model's {len(info.classes)} classes differ from the {len(self.classes)} of {self.folder}: "
                f"id {class_id} is {in_model or 'missing'} in the model and {in_records or 'missing'} in the records. "
                "Prepare the records with the model's classes, or fine-tune the model on these records."
            )
        if info.needs_depth and not self.has_depth:
            raise InputError(f"{info.network} needs depth, and {self.folder} has none.")
