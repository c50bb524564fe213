"""Batches for `model.fit` on any back end. Each depends only on the seed and its step, so a run can resume."""

import copy
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeAlias

import keras
import numpy as np

from keras_msf.core import VOID, Array, InputError
from keras_msf.core.threads import cores

if TYPE_CHECKING:
    from keras_msf.data.records.store import Records

Pair: TypeAlias = tuple[dict[str, Array], Any]
"""Inputs and targets. The targets are a dict with "labels" and any further arrays, or the labels alone."""
ReadFrame: TypeAlias = Callable[[int, int, int], Pair]
"""Takes the seed, the epoch and the frame's index."""
_PREFETCH_STEPS = 2


def _stack(frames: list[Pair]) -> Pair:
    inputs, targets = keras.tree.map_structure(lambda *arrays: np.stack(arrays), *frames)
    return inputs, targets["labels"] if len(targets) == 1 else targets


# Not Grain: it took the same CPU time a frame, brings more dependencies, and shuffles differently, so that an
# interrupted run would resume on other batches.
class Batches(keras.utils.PyDataset):
    """One epoch of `(inputs, targets)` batches, as a Keras `PyDataset`. Each epoch is shuffled and augmented anew.

    `Records.batches` makes it. The targets are the labels array, or a dict with "labels" if frames have other targets
    too, such as "teacher_logits".

    Attributes:
        records: The records that the frames come from.
        split: Their split.
        indices: The frames' indices in that split.
        settings: Everything but the seed that decides the batches, so that a resumed run can check it.
        failures: Errors from reading frames, which `tf.data` would bury in an error of its own.

    Example:
        >>> batches = records.batches("train", batch_size=4, seed=0)
        >>> inputs, labels = batches[0]
        >>> len(batches), inputs["rgb"].shape, labels.shape
        (3, (4, 48, 64, 3), (4, 48, 64))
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
        self.records, self.split, self.indices = records, split, np.arange(frames)
        self._read, self._shuffle, self._hold = read, shuffle, records.hold()
        self._epoch, self._shard = 0, (0, 1)
        self._pool = ThreadPoolExecutor(cores())
        self._lock = threading.Lock()
        self._order = (-1, self.indices)
        self._pending: dict[int, list[Future[Pair]]] = {}

    def __len__(self) -> int:
        frames = len(self.indices)
        return frames // self.batch_size if self.drop_remainder else -(-frames // self.batch_size)

    def __getitem__(self, index: int) -> Pair:
        if not 0 <= index < len(self):
            raise IndexError(index)
        return self.at(self._epoch * len(self) + index)

    def on_epoch_end(self) -> None:
        self._epoch += 1

    def shard(self, index: int, count: int) -> "Batches":
        """Return one worker's part of every batch. Only that part is read."""
        part = copy.copy(self)
        part._shard, part._pending = (index, count), {}
        return part

    def subset(self, indices: Sequence[int]) -> "Batches":
        """Return batches of these frames alone."""
        part = self.shard(*self._shard)
        part.indices, part._order = np.array(indices), (-1, np.array(indices))
        part.drop_remainder = self.drop_remainder and len(indices) >= self.batch_size
        return part

    def inputs_of(self, index: int) -> dict[str, Array]:
        """Return one frame's inputs, as in the first epoch."""
        return self._read(self.seed, 0, index)[0]

    def _frame(self, epoch: int, index: int) -> Pair:
        inputs, targets = self._read(self.seed, epoch, index)
        return inputs, targets if isinstance(targets, dict) else {"labels": targets}

    def _submit(self, step: int) -> list[Future[Pair]]:
        epoch, position = divmod(step, len(self))
        if self._shuffle and self._order[0] != epoch:
            self._order = epoch, np.random.default_rng([self.seed, epoch]).permutation(self.indices)
        index, count = self._shard
        start = position * self.batch_size + index * self.batch_size // count
        frames = self._order[1][start : start + self.batch_size // count].tolist()
        return [self._pool.submit(self._frame, epoch, frame) for frame in frames]

    def at(self, step: int, fill: bool = False) -> Pair:
        """Return the batch of a step, counted from the first epoch. `fill` pads a short batch with all-void frames."""
        with self._lock:
            # Prefetching helps only a caller who goes in order.
            is_sequential = step in self._pending or step - 1 in self._pending
            steps = range(step, step + 1 + _PREFETCH_STEPS) if is_sequential else [step]
            self._pending = {wanted: self._pending.get(wanted) or self._submit(wanted) for wanted in steps}
            futures = self._pending[step]
        try:
            frames = [future.result() for future in futures]
            if fill and (missing := self.batch_size // self._shard[1] - len(frames)):
                inputs, targets = self._frame(0, 0)
                frames += [(inputs, targets | {"labels": np.full_like(targets["labels"], VOID)})] * missing
        except InputError as error:
            self.failures.append(error)
            raise
        return _stack(frames)

    def as_tf_dataset(self, start: int | None = None, fill: bool = False) -> Any:
        """Return a `tf.data.Dataset` that gives the next epoch each time, or an endless one from the step `start`."""
        import tensorflow as tf

        epochs = itertools.count()

        def generate() -> Iterator[Pair]:
            first = next(epochs) * len(self) if start is None else start
            steps = range(first, first + len(self)) if start is None else itertools.count(first)
            return (self.at(step, fill) for step in steps)

        rows = self.batch_size // self._shard[1] if fill or self.drop_remainder else None
        example = _stack([self._frame(0, 0)])
        specs = keras.tree.map_structure(lambda array: tf.TensorSpec((rows, *array.shape[1:]), array.dtype), example)
        length = len(self) if start is None else tf.data.INFINITE_CARDINALITY
        dataset = tf.data.Dataset.from_generator(generate, output_signature=specs)
        # There is nothing to tune, and on several devices the tuner's sleep delays Python's exit by minutes.
        options = tf.data.Options()
        options.autotune.enabled = False
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(length)).prefetch(1).with_options(options)
        # So that a network's `fit` can tell which frames it is given.
        dataset.batches = self
        return dataset
