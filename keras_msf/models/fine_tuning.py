"""Starting a network for other classes from one that is already trained."""

from typing import Any

import keras

from keras_msf import progress
from keras_msf.frames.classes import Classes, ClassesLike
from keras_msf.frames.frame import Array
from keras_msf.models.msfnet_dino import DinoNetwork
from keras_msf.models.network import SegmentationNetwork


def _with_class_rows(start: Array, learnt: Array, axis: int, old: Classes, new: Classes) -> Array:
    """Return `start`, with what was learnt for each class whose name is in both lists."""
    for new_id, name in enumerate(new):
        if name in old.names:
            start.swapaxes(0, axis)[new_id] = learnt.swapaxes(0, axis)[old.names.index(name)]
    return start


def _copy_body(source: SegmentationNetwork, target: SegmentationNetwork) -> None:
    # Class axes are those that grow with the number of classes.
    other_count = 2 if len(target.classes) > 2 else 3
    probe = type(target).from_config(target.get_config() | Classes.of(other_count).to_json()).body_weights()
    learnt = source.body_weights()
    variable: keras.Variable
    for name, variable in target.body_weights().items():
        if name in learnt:
            value = learnt[name].numpy()
            for axis, length in enumerate(variable.shape):
                if length != probe[name].shape[axis]:
                    value = _with_class_rows(variable.numpy().copy(), value, axis, source.classes, target.classes)
            variable.assign(value)


def adapt(source: SegmentationNetwork, classes: ClassesLike, **changes: Any) -> SegmentationNetwork:
    """Return an uncompiled copy of `source` for other classes, and say what was carried over.

    Classes keep their classifier weights where their names match. `changes` may give another `size` or,
    for MSFNetFast and MSFNetLarge, `use_depth`.
    """
    target = type(source).from_config(source.get_config() | Classes.of(classes).to_json() | changes)
    _copy_body(source, target)
    if isinstance(source, DinoNetwork):
        target.encoder.set_weights(source.encoder.get_weights())
    kept = [name for name in target.classes if name in source.classes.names]
    fresh = [name for name in target.classes if name not in kept]
    progress.say(f"Carried over: every shared layer, and the classifier for {', '.join(kept) or 'no class'}.")
    if fresh:
        progress.say(f"Starting anew: the classifier for {', '.join(fresh)}.")
    if source.uses_depth != target.uses_depth:
        progress.say("Starting anew: the depth input." if target.uses_depth else "Left out: the depth input.")
    return target
