"""Finding out which frames `fit` has been given, whether as our batches, a `tf.data.Dataset` or arrays."""

import itertools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import keras
import numpy as np

from keras_msf.core.frame import Array
from keras_msf.imaging import fingerprints

if TYPE_CHECKING:
    from keras_msf.data.pipeline.batches import Batches

# These leave a dataset's frames as they are.
_TRANSPARENT = ("_PrefetchDataset", "CacheDataset", "_OptionsDataset")
_MAX_ENDLESS_STEPS = 1000


def _parts(data: Any) -> list[Any]:
    """Return what a `tf.data.Dataset` was made from. TensorFlow has no public way to."""
    return getattr(data, "_inputs", list)()


def own_batches(data: Any) -> "Batches | None":
    """Return the batches, if `data` is from `batches` or `dataset` and its frames have not been changed."""
    batches = getattr(data, "batches", data)
    if isinstance(batches, keras.utils.PyDataset) and hasattr(batches, "records"):
        return batches
    return own_batches(_parts(data)[0]) if type(data).__name__ in _TRANSPARENT else None


def batches_within(data: Any) -> "list[Batches]":
    """Also look beneath a dataset's `map` and the like."""
    if (batches := own_batches(data)) is not None:
        return [batches]
    return [found for part in _parts(data) for found in batches_within(part)]


def foreign_inputs(data: Any, steps: int | None = None) -> Iterable[Mapping[str, Any]]:
    """Yield the inputs of a user's own data, a batch at a time. A generator cannot be read twice, and gives none."""
    pairs: Iterable[Any] = ()
    if isinstance(data, Mapping):
        pairs = [data]
    elif hasattr(data, "as_numpy_iterator"):
        pairs = data.as_numpy_iterator()
    elif isinstance(data, keras.utils.PyDataset):
        pairs = map(data.__getitem__, itertools.count() if data.num_batches is None else range(data.num_batches))
    inputs = (pair[0] if isinstance(pair, tuple | list) else pair for pair in itertools.islice(pairs, steps))
    return (batch for batch in inputs if isinstance(batch, Mapping) and "rgb" in batch)


def _has_known_length(data: Any) -> bool:
    try:
        return len(data) > 0
    except (TypeError, NotImplementedError):
        return False


def fingerprints_of(photos: Any) -> Array:
    return fingerprints.stack(
        fingerprints.fingerprint(np.asarray(rgb).clip(0, 255).round().astype(np.uint8)) for rgb in photos
    )


def split_off_validation(call: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that stand for `fit`'s `validation_split`, which takes the last frames of arrays."""
    fraction, x = call.get("validation_split"), call.get("x")
    if not (fraction and isinstance(x, Mapping)) or call.get("validation_data") is not None:
        return {}
    parts = {name: call[name] for name in ("x", "y", "sample_weight") if call.get(name) is not None}
    if not 0 < (end := int(len(x["rgb"]) * (1 - fraction))) < len(x["rgb"]):
        return {}
    validation = keras.tree.map_structure(lambda part: part[end:], tuple(parts.values()))
    return keras.tree.map_structure(lambda part: part[:end], parts) | {
        "validation_data": validation,
        "validation_split": 0,
    }


class Survey(NamedTuple):
    fingerprints: Array
    sample: list[dict[str, Array]]
    """Single frames' inputs from all over an epoch, or none if that cannot be had."""


def survey(data: Any, steps_per_epoch: int | None, sample_size: int) -> Survey:
    """Look at training data before `fit` does. A user's own dataset is read once for it."""
    found = [batches.records.fingerprints(batches.split)[batches.indices] for batches in batches_within(data)]
    if (own := own_batches(data)) is not None:
        places = np.linspace(0, len(own.indices) - 1, min(sample_size, len(own.indices))).round().astype(int)
        return Survey(fingerprints.union(*found), list(map(own.inputs_of, own.indices[places].tolist())))
    if found and not sample_size:
        return Survey(fingerprints.union(*found), [])
    is_known, random = bool(found), np.random.default_rng(0)
    steps = min(steps_per_epoch, _MAX_ENDLESS_STEPS) if steps_per_epoch and not _has_known_length(data) else None
    sample: list[dict[str, Array]] = []
    count = 0
    for batch in foreign_inputs(data, steps):
        if not is_known:
            found.append(fingerprints_of(batch["rgb"]))
        for row in range(len(batch["rgb"])):
            # Reservoir sampling, since the data may be sorted by scene.
            place = count if count < sample_size else int(random.integers(count + 1))
            if place < sample_size:
                sample[place : place + 1] = [{name: np.array(plane[row]) for name, plane in batch.items()}]
            count += 1
    is_partial = steps not in (None, steps_per_epoch)
    return Survey(fingerprints.union(*found), [] if is_partial else sample)
