"""Batches for `model.fit` on any back end. Each is a function of the seed and its step, so any can be had again."""

import copy
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeAlias

import keras
import numpy as np

from keras_msf.core.classes import VOID
from keras_msf.core.errors import InputError
from keras_msf.core.frame import Array
from keras_msf.core.threads import cores

if TYPE_CHECKING:
    from keras_msf.data.records.store import Records

Pair: TypeAlias = tuple[dict[str, Array], Array]
ReadFrame: TypeAlias = Callable[[int, int, int], Pair]
"""Takes the seed, the epoch and the frame's index."""
_STEPS_AHEAD = 2


class Batches(keras.utils.PyDataset):
    """One epoch of `(inputs, labels)`, which is a new one after each. `settings` says what decides them.

    They show the frames at `indices` of the `split` of `records`.
    """

    def __init__(
        self,
        records: "Records",
        split: str,
        read: ReadFrame,
        batch_size: int,
        seed: int | None,
        shuffle: bool,
        drop_remainder: bool,
        settings: dict[str, Any],
    ) -> None:
        super().__init__()
        frames = records.splits[split]
        if batch_size < 1 or (drop_remainder and batch_size > frames):
            raise InputError(f"{frames} frames cannot fill a batch of {batch_size}. Give another batch size.")
        self.batch_size, self.drop_remainder = batch_size, drop_remainder
        self.is_seeded = seed is not None
        # Without a seed, `keras.utils.set_random_seed` decides.
        self.seed = int(np.random.randint(2**31) if seed is None else seed)
        self.settings = settings | {"batch_size": batch_size, "drop_remainder": drop_remainder, "shuffle": shuffle}
        self.failures: list[InputError] = []
        """What went wrong in reading, which `tf.data` would bury in an error of its own."""
        self.records, self.split, self.indices = records, split, np.arange(frames)
        self._read, self._shuffle, self._hold = read, shuffle, records.hold()
        self._epoch, self._share = 0, (0, 1)
        self._pool = ThreadPoolExecutor(cores())
        self._lock = threading.Lock()
        self._order = (-1, self.indices)
        self._ahead: dict[int, list[Future[Pair]]] = {}

    def __len__(self) -> int:
        frames = len(self.indices)
        return frames // self.batch_size if self.drop_remainder else -(-frames // self.batch_size)

    def __getitem__(self, index: int) -> Pair:
        if not 0 <= index < len(self):
            raise IndexError(index)
        return self.at(self._epoch * len(self) + index)

    def on_epoch_end(self) -> None:
        self._epoch += 1

    def share(self, index: int, count: int) -> "Batches":
        """Return one worker's part of every batch. Only that part is read."""
        part = copy.copy(self)
        part._share, part._ahead = (index, count), {}
        return part

    def subset(self, indices: Sequence[int]) -> "Batches":
        """Return batches of these frames alone."""
        part = self.share(*self._share)
        part.indices, part._order = np.array(indices), (-1, np.array(indices))
        part.drop_remainder = self.drop_remainder and len(indices) >= self.batch_size
        return part

    def inputs_of(self, index: int) -> dict[str, Array]:
        """Return one frame's inputs, as in the first epoch."""
        return self._read(self.seed, 0, index)[0]

    def _submit(self, step: int) -> list[Future[Pair]]:
        epoch, position = divmod(step, len(self))
        if self._shuffle and self._order[0] != epoch:
            self._order = epoch, np.random.default_rng([self.seed, epoch]).permutation(self.indices)
        index, count = self._share
        start = position * self.batch_size + index * self.batch_size // count
        frames = self._order[1][start : start + self.batch_size // count].tolist()
        return [self._pool.submit(self._read, self.seed, epoch, frame) for frame in frames]

    def at(self, step: int, fill: bool = False) -> Pair:
        """Return the batch of this step since the start. With `fill`, void frames bring a short one to full size."""
        with self._lock:
            # Reading ahead helps only a caller who goes in order.
            steps = range(step, step + 1 + _STEPS_AHEAD * bool({step - 1, step} & self._ahead.keys()))
            self._ahead = {wanted: self._ahead.get(wanted) or self._submit(wanted) for wanted in steps}
            futures = self._ahead[step]
        try:
            pairs = [future.result() for future in futures]
            if fill and (lacking := self.batch_size // self._share[1] - len(pairs)):
                inputs, labels = self._read(self.seed, 0, 0)
                pairs += [(inputs, np.full_like(labels, VOID))] * lacking
        except InputError as error:
            self.failures.append(error)
            raise
        inputs = {name: np.stack([frame[name] for frame, _ in pairs]) for name in pairs[0][0]}
        return inputs, np.stack([labels for _, labels in pairs])

    def as_tf_dataset(self, start: int | None = None, fill: bool = False) -> Any:
        """Return a `tf.data.Dataset` of the next epoch each time that it is read or, from step `start`, of them all."""
        import tensorflow as tf

        epochs = itertools.count()

        def generate() -> Iterator[Pair]:
            first = next(epochs) * len(self) if start is None else start
            steps = range(first, first + len(self)) if start is None else itertools.count(first)
            return (self.at(step, fill) for step in steps)

        rows = self.batch_size // self._share[1] if fill or self.drop_remainder else None
        specs = keras.tree.map_structure(
            lambda part: tf.TensorSpec((rows, *part.shape), part.dtype), self._read(0, 0, 0)
        )
        length = len(self) if start is None else tf.data.INFINITE_CARDINALITY
        dataset = tf.data.Dataset.from_generator(generate, output_signature=specs)
        # There is nothing to tune, and on several devices the tuner's sleep delays Python's exit by minutes.
        options = tf.data.Options()
        options.autotune.enabled = False
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(length)).prefetch(1).with_options(options)
        # So that a network's `fit` can tell which frames it is given.
        dataset.batches = self
        return dataset
