"""Starting a network for other classes from one that is already trained."""

from typing import Any

import keras

from keras_msf.core.classes import Classes, ClassesLike
from keras_msf.core.errors import InputError
from keras_msf.core.frame import Array
from keras_msf.core.logs import logger, warn_about
from keras_msf.models.network import SegmentationNetwork
from keras_msf.models.networks.msfnet_vit import ViTNetwork


def _shared_classes(old: Classes, new: Classes) -> dict[int, int]:
    """Map new ids to the old ones of the same name, in any letter case."""
    old_ids = {name.casefold(): old_id for old_id, name in enumerate(old)} | {name: i for i, name in enumerate(old)}
    matches = {new_id: old_ids.get(name, old_ids.get(name.casefold())) for new_id, name in enumerate(new)}
    return {new_id: old_id for new_id, old_id in matches.items() if old_id is not None}


def _with_class_rows(start: Array, learnt: Array, axis: int, shared: dict[int, int]) -> Array:
    for new_id, old_id in shared.items():
        start.swapaxes(0, axis)[new_id] = learnt.swapaxes(0, axis)[old_id]
    return start


def _copy_body(source: SegmentationNetwork, target: SegmentationNetwork, shared: dict[int, int]) -> None:
    # Class axes are those that grow with the number of classes.
    other_count = 2 if len(target.classes) > 2 else 3
    probe = type(target).from_config(target.get_config() | Classes.of(other_count).to_json()).body_weights()
    learnt = source.body_weights()
    variable: keras.Variable
    for name, variable in target.body_weights().items():
        if source.uses_depth or not name.startswith("depth_stem/"):
            value = learnt[name].numpy()
            for axis, length in enumerate(variable.shape):
                if length != probe[name].shape[axis]:
                    value = _with_class_rows(variable.numpy().copy(), value, axis, shared)
            variable.assign(value)


def adapt(source: SegmentationNetwork, classes: ClassesLike, **changes: Any) -> SegmentationNetwork:
    """Return an uncompiled copy of `source` for other classes, and say what was carried over.

    Classes keep their classifier weights where their names match. `changes` may give another `size` or,
    for MSFNetFast and MSFNetLarge, `use_depth`.
    """
    if ignored := changes.keys() & {"weights", "colours", "trained_on"}:
        raise InputError(f"adapt keeps the source's own. Leave out: {', '.join(sorted(ignored))}.")
    target = type(source).from_config(source.get_config() | Classes.of(classes).to_json() | changes)
    shared = _shared_classes(source.classes, target.classes)
    _copy_body(source, target, shared)
    if isinstance(source, ViTNetwork):
        target.encoder.set_weights(source.encoder.get_weights())
    kept = [target.classes[class_id] for class_id in shared]
    fresh = [name for name in target.classes if name not in kept]
    classifier = f", and the classifier for {', '.join(kept)}" if kept else " but the classifier"
    logger.info(f"Carried over: every shared layer{classifier}.")
    if fresh:
        logger.info(f"Starting anew: the classifier for {', '.join(fresh)}.")
    warn_about("classes have other ids than in the source", target.classes.renumbered_from(source.classes))
    if source.uses_depth != target.uses_depth:
        logger.info("Starting anew: the depth input." if target.uses_depth else "Left out: the depth input.")
    return target
