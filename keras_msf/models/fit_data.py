"""Finding out which frames `fit` has been given, whether as our batches, a `tf.data.Dataset` or arrays."""

import itertools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from keras_msf.frames import fingerprints
from keras_msf.frames.frame import Array

if TYPE_CHECKING:
    from keras_msf.data.batches import Batches


def own_batches(data: Any) -> "Batches | None":
    """Return the batches, if `data` is from `batches` or `dataset` and has not been changed."""
    batches = getattr(data, "batches", data)
    return batches if isinstance(batches, keras.utils.PyDataset) and hasattr(batches, "records") else None


def batches_within(data: Any) -> "list[Batches]":
    """Also look beneath a dataset's `map`, `prefetch` and the like. TensorFlow has no public way to."""
    if (batches := own_batches(data)) is not None:
        return [batches]
    return [found for part in getattr(data, "_inputs", list)() for found in batches_within(part)]


def _arrays(data: Any) -> dict[str, Array] | None:
    return {name: np.asarray(plane) for name, plane in data.items()} if isinstance(data, Mapping) else None


def fingerprints_in(data: Any) -> Array:
    known = [batches.records.fingerprints(batches.split)[batches.indices] for batches in batches_within(data)]
    photos = arrays["rgb"] if (arrays := _arrays(data)) else ()
    return fingerprints.union(
        fingerprints.stack(fingerprints.fingerprint(rgb.astype(np.uint8)) for rgb in photos), *known
    )


def sample_inputs(data: Any, count: int) -> Iterator[dict[str, Array]]:
    """Yield up to this many single frames, spread over the data where it can be indexed. A generator gives none."""

    def spread(length: int) -> list[int]:
        return np.linspace(0, length - 1, min(count, length)).round().astype(int).tolist()

    if (batches := own_batches(data)) is not None:
        yield from map(batches.inputs_of, batches.indices[spread(len(batches.indices))].tolist())
    elif arrays := _arrays(data):
        yield from ({name: plane[i] for name, plane in arrays.items()} for i in spread(len(arrays["rgb"])))
    elif isinstance(data, keras.utils.PyDataset) or hasattr(data, "as_numpy_iterator"):
        steps = range(data.num_batches or count) if isinstance(data, keras.utils.PyDataset) else None
        pairs = data.as_numpy_iterator() if steps is None else map(data.__getitem__, steps)
        singles = (frame for inputs, *_ in pairs for frame in sample_inputs(inputs, count))
        yield from itertools.islice(singles, count)
