"""Reading prepared records, for `model.fit` or as NumPy frames."""

import copy
import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import tensorflow as tf

from keras_msf.data import examples
from keras_msf.data.augmentation import Augmentation, Planes, resize_planes
from keras_msf.data.manifest import Manifest, SplitSummary
from keras_msf.frames.errors import InputError, check_choice, refuse_all
from keras_msf.frames.frame import Frame, Size
from keras_msf.frames.model_info import ModelInfo

_SHUFFLE_FRAMES = 256
_SHARDS_AT_ONCE = 16
_DEFAULT_AUGMENTATION = Augmentation()


class Records:
    """A folder made by `msf prepare`.

    `class_weights` are the train split's median-frequency weights, `frame_size` is the commonest
    (width, height), and `splits` gives each split's number of frames.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self.manifest = Manifest.read(self.folder)
        self.classes = self.manifest.classes
        self.class_weights = self.manifest.class_weights
        self.frame_size = self.manifest.frame_size
        self.has_depth = self.manifest.has_depth
        self.splits = {name: split.frames for name, split in self.manifest.splits.items()}
        sizes = {path.name: path.stat().st_size for path in self.folder.glob("*.tfrecord")}
        faulty = [name for name, size in self.manifest.shards.items() if sizes.get(name) != size]
        refuse_all(f"{self.folder} has missing or damaged shards. Copy or prepare it again:", faulty)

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
        """Return these records with the val frames added to train, for a last fit. Val scores then mean nothing."""
        self.check_can_train()
        train, val = self.manifest.splits["train"], self.manifest.splits["val"]
        pixels = {name: count + val.class_pixels[name] for name, count in train.class_pixels.items()}
        both = SplitSummary(train.frames + val.frames, pixels, train.shards | val.shards)
        merged = copy.copy(self)
        merged.manifest = replace(self.manifest, splits=self.manifest.splits | {"train": both})
        # A class that only val holds had no weight.
        weights = zip(self.class_weights, pixels.values(), strict=True)
        merged.class_weights = [weight or float(count > 0) for weight, count in weights]
        merged.splits = self.splits | {"train": both.frames}
        return merged

    def check_split(self, split: str) -> None:
        check_choice("split", split, self.splits)

    def _shards(self, split: str) -> list[str]:
        self.check_split(split)
        return [str(self.folder / shard) for shard in self.manifest.splits[split].shards]

    def _shuffled(self, split: str, seed: int | None) -> tf.data.Dataset:
        shards = self._shards(split)
        files = tf.data.Dataset.from_tensor_slices(shards).shuffle(len(shards), seed)
        return files.interleave(tf.data.TFRecordDataset, _SHARDS_AT_ONCE).shuffle(_SHUFFLE_FRAMES, seed)

    def dataset(
        self,
        split: str,
        batch_size: int = 8,
        size: tuple[int, int] | None = None,
        augmentation: Augmentation | None = _DEFAULT_AUGMENTATION,
        seed: int | None = None,
        drop_remainder: bool = False,
        shuffle: bool = True,
    ) -> tf.data.Dataset:
        """Return one epoch of `({"rgb", "depth"}, labels)` batches; records without depth leave it out.

        Only "train" is shuffled and augmented, anew each epoch. `size` is (width, height), by default
        `frame_size`; training is fastest at the network's own `size`.
        """
        training = split == "train"
        target = Size(*size) if size else self.frame_size
        records = self._shuffled(split, seed) if training and shuffle else tf.data.TFRecordDataset(self._shards(split))
        seeds = tf.data.Dataset.random(seed, rerandomize_each_iteration=True).batch(2, drop_remainder=True)

        def to_pair(record: tf.Tensor, frame_seed: tf.Tensor) -> tuple[Planes, tf.Tensor]:
            planes = examples.decode(record, self.has_depth)
            del planes["name"]
            if training and augmentation:
                planes = augmentation(planes, target, frame_seed)
            else:
                planes = resize_planes(planes, target.height, target.width)
            shape = (target.height, target.width)
            rgb = tf.reshape(tf.cast(planes.pop("rgb") + 0.5, tf.uint8), (*shape, 3))
            flat = {name: tf.reshape(plane, shape) for name, plane in planes.items()}
            labels = flat.pop("labels")
            return {"rgb": rgb, **flat}, labels

        pairs = tf.data.Dataset.zip(records, seeds).map(to_pair, num_parallel_calls=tf.data.AUTOTUNE)
        counted = pairs.apply(tf.data.experimental.assert_cardinality(self.splits[split]))
        return counted.batch(batch_size, drop_remainder).prefetch(2)

    def frames(self, split: str, most: int | None = None) -> Iterator[Frame]:
        """Yield frames as stored, in order. With `most`, yield that many, spread evenly over the split."""
        records = tf.data.TFRecordDataset(self._shards(split))
        if most and most < self.splits[split]:
            total = self.splits[split]
            spread = records.enumerate().filter(lambda index, _: -index * most % total < most)
            records = spread.map(lambda _, record: record)
        decoded = records.map(lambda record: (record, examples.decode(record, self.has_depth)))
        try:
            for record, frame in decoded.as_numpy_iterator():
                depth = frame["depth"][..., 0] if self.has_depth else None
                instances = examples.decode_instances(record)
                yield Frame(frame["name"].decode(), frame["rgb"], depth, frame["labels"][..., 0], instances)
        except tf.errors.DataLossError as error:
            raise InputError(f"A {split} shard in {self.folder} is damaged. Copy or prepare it again.") from error

    def check_fits(self, info: ModelInfo) -> None:
        """Refuse a model that these records cannot feed or score."""
        if info.classes.names != self.classes.names:
            pairs = enumerate(zip_longest(info.classes, self.classes))
            class_id, (its, ours) = next((i, names) for i, names in pairs if names[0] != names[1])
            raise InputError(
                f"The model's {len(info.classes)} classes differ from the {len(self.classes)} of {self.folder}: "
                f"id {class_id} is {its or 'missing'} in the model and {ours or 'missing'} in the records. "
                "Prepare the records with the model's classes, or fine-tune it with msf train --init."
            )
        if info.needs_depth and not self.has_depth:
            raise InputError(f"{info.network} needs depth, and {self.folder} has none.")
