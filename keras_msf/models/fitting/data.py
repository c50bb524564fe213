"""Finding out which frames `fit` has been given, whether as our batches, a `tf.data.Dataset` or arrays."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_msf.core import Array
from keras_msf.data.pipeline.batches import Batches
from keras_msf.imaging import fingerprints
from keras_msf.models.fitting.inputs import as_frames

# These leave a dataset's frames as they are.
_TRANSPARENT = ("_PrefetchDataset", "CacheDataset", "_OptionsDataset")
_MAX_ENDLESS_STEPS = 1000


def _upstream(data: Any) -> list[Any]:
    """Return what a `tf.data.Dataset` was made from. TensorFlow has no public API for this."""
    return getattr(data, "_inputs", list)()


def own_batches(data: Any) -> Batches | None:
    """Return the batches, if `data` is from `batches` or `dataset` and its frames have not been changed."""
    batches = getattr(data, "batches", data)
    if isinstance(batches, Batches):
        return batches
    return own_batches(_upstream(data)[0]) if type(data).__name__ in _TRANSPARENT else None


def batches_within(data: Any) -> list[Batches]:
    """Also look beneath a dataset's `map` and the like."""
    if (batches := own_batches(data)) is not None:
        return [batches]
    return [found for part in _upstream(data) for found in batches_within(part)]


def is_arrays(data: Any) -> bool:
    return isinstance(data, Mapping | tuple | list) or hasattr(data, "shape")


def user_batches(x: Any, y: Any = None, steps: int | None = None) -> Iterator[tuple[Any, Any]]:
    """Yield the inputs and targets of a user's own data. A generator cannot be read twice, and gives none."""
    batches: Iterable[Any] = ()
    if is_arrays(x):
        batches = [(x, y)]
    elif hasattr(x, "as_numpy_iterator"):
        batches = x.as_numpy_iterator()
    elif isinstance(x, keras.utils.PyDataset):
        batches = map(x.__getitem__, itertools.count() if x.num_batches is None else range(x.num_batches))
    return (keras.utils.unpack_x_y_sample_weight(batch)[:2] for batch in itertools.islice(batches, steps))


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
    if not (fraction and is_arrays(x)) or call.get("validation_data") is not None:
        return {}
    parts = {name: call[name] for name in ("x", "y", "sample_weight") if call.get(name) is not None}
    frames = len(as_frames(x)["rgb"])
    if not 0 < (end := int(frames * (1 - fraction))) < frames:
        return {}
    validation = keras.tree.map_structure(lambda part: part[end:], tuple(parts.values()))
    return keras.tree.map_structure(lambda part: part[:end], parts) | {
        "validation_data": validation,
        "validation_split": 0,
    }


class Survey(NamedTuple):
    fingerprints: Array
    sample: list[dict[str, Array]]
    """Single frames' inputs, drawn from a whole epoch. It is empty where a whole epoch cannot be read."""


def survey(data: Any, steps_per_epoch: int | None, sample_size: int) -> Survey:
    """Fingerprint and sample the training data before `fit` starts. A user's own dataset is read once for this."""
    found = [batches.records.fingerprints(batches.split)[batches.indices] for batches in batches_within(data)]
    if (own := own_batches(data)) is not None:
        positions = np.linspace(0, len(own.indices) - 1, min(sample_size, len(own.indices))).round().astype(int)
        return Survey(fingerprints.union(*found), list(map(own.inputs_of, own.indices[positions].tolist())))
    if found and not sample_size:
        return Survey(fingerprints.union(*found), [])
    is_known, random = bool(found), np.random.default_rng(0)
    steps = min(steps_per_epoch, _MAX_ENDLESS_STEPS) if steps_per_epoch and not _has_known_length(data) else None
    sample: list[dict[str, Array]] = []
    count = 0
    for x, _ in user_batches(data, steps=steps):
        batch = as_frames(x)
        if not is_known:
            found.append(fingerprints_of(batch["rgb"]))
        for row in range(len(batch["rgb"])):
            # Reservoir sampling, since the data may be sorted by scene.
            slot = count if count < sample_size else int(random.integers(count + 1))
            if slot < sample_size:
                sample[slot : slot + 1] = [{name: np.array(plane[row]) for name, plane in batch.items()}]
            count += 1
    is_partial = steps not in (None, steps_per_epoch)
    return Survey(fingerprints.union(*found), [] if is_partial else sample)
