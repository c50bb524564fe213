"""Starting a network for other classes from one that is already trained."""

from collections.abc import Iterable
from typing import Any

from keras_msf.core import Array, Classes, ClassesLike, InputError, logger, warn_about
from keras_msf.core.groups import ClassGroups
from keras_msf.models.network import SegmentationNetwork


def _shared_classes(old: Iterable[str], new: Iterable[str]) -> dict[int, int]:
    """Map new ids to the old ones of the same name, in any letter case."""
    old_ids = {name.casefold(): old_id for old_id, name in enumerate(old)} | {name: i for i, name in enumerate(old)}
    matches = {new_id: old_ids.get(name, old_ids.get(name.casefold())) for new_id, name in enumerate(new)}
    return {new_id: old_id for new_id, old_id in matches.items() if old_id is not None}


def _with_class_rows(start: Array, learnt: Array, axis: int, shared: dict[int, int]) -> Array:
    for new_id, old_id in shared.items():
        start.swapaxes(0, axis)[new_id] = learnt.swapaxes(0, axis)[old_id]
    return start


def _class_config(source: SegmentationNetwork, classes: Classes) -> dict[str, Any]:
    """A merged class that is kept keeps its old classes' weights, apart from any that become classes of their own."""
    config = classes.to_json() | {"merged_from": None}
    if not (groups := source.info.groups):
        return config
    shared, own = _shared_classes(source.classes, classes), _shared_classes(classes, groups.sources)
    owners: dict[str, int] = {}
    for new_id, name in enumerate(classes):
        members = groups.members[shared[new_id]] if new_id in shared else []
        kept = [groups.sources[i] for i in members if own.get(i, new_id) in (new_id, *shared)]
        for member in kept or [name]:
            owners[member] = new_id
    if len(set(owners.values())) < len(classes) or len(owners) == len(classes) == sum(map(classes.names.count, owners)):
        return config
    in_old_order = sorted(owners, key=lambda name: (*groups.sources, *classes).index(name))
    return config | ClassGroups(tuple(in_old_order), tuple(owners[name] for name in in_old_order)).to_json()


def _copy_weights(source: SegmentationNetwork, target: SegmentationNetwork) -> None:
    """Copy each layer that both have. Along a class axis, copy the shared classes alone."""
    learnt, probe = source.learnt_weights(), target.learnt_weights()
    shared = _shared_classes(source.body_classes, target.body_classes)
    if source.body_classes != target.body_classes:
        # Class axes are those that grow with the number of classes.
        other_count = 2 if len(target.body_classes) > 2 else 3
        other = Classes.of(other_count).to_json() | {"merged_from": None}
        probe = type(target).from_config(target.get_config() | other).learnt_weights()
    for name, variable in target.learnt_weights().items():
        if name in learnt:
            value = learnt[name].numpy()
            for axis, length in enumerate(variable.shape):
                if length != probe[name].shape[axis]:
                    value = _with_class_rows(variable.numpy().copy(), value, axis, shared)
            variable.assign(value)
    for ours, theirs in zip(target.encoder_weights(), source.encoder_weights(), strict=True):
        ours.assign(theirs)
    if source.logit_shifts:
        rows = range(len(target.body_classes))
        target.logit_shifts = tuple(source.logit_shifts[shared[row]] if row in shared else 0.0 for row in rows)


def adapt(source: SegmentationNetwork, classes: ClassesLike, **changes: Any) -> SegmentationNetwork:
    """Copy a trained network for other classes, to fine-tune it. The log says what was carried over.

    A class keeps its classifier weights if its name is the same, in any letter case.

    Args:
        source: The trained network.
        classes: The new classes, their names or their number.
        **changes: Other arguments of the network, such as `size`, `use_depth` or `freeze_encoder`.

    Returns:
        An uncompiled network.

    Example:
        >>> msf.adapt(model, ["floor", "cable"]).classes.names
        ('floor', 'cable')
    """
    if fixed := changes.keys() & {"weights", "backbone", "colours", "trained_on"}:
        raise InputError(f"adapt takes these from the source. Leave out: {', '.join(sorted(fixed))}.")
    if (rank := source.get_config().get("lora_rank")) and changes.get("lora_rank", rank) != rank:
        raise InputError(f"The source's encoder was tuned at rank {rank}, which cannot change.")
    if not source.can_change_classes and Classes.of(classes).names != source.classes.names:
        raise InputError("A wrapped model's classes are fixed. Build and wrap yours again for the new classes.")
    target = type(source).from_config(source.get_config() | _class_config(source, Classes.of(classes)) | changes)
    _copy_weights(source, target)
    target.refresh_constants()
    known = {*_shared_classes(source.classes, target.classes), *_shared_classes(source.body_classes, target.classes)}
    kept = [target.classes[class_id] for class_id in sorted(known)]
    new_names = [name for name in target.classes if name not in kept]
    classifier = f", and the classifier for {', '.join(kept)}" if kept else " but the classifier"
    logger.info(f"Carried over: every shared layer{classifier}.")
    if new_names:
        logger.info(f"Newly initialised: the classifier for {', '.join(new_names)}.")
    warn_about("classes have other ids than in the source", target.classes.renumbered_from(source.classes))
    if source.uses_depth != target.uses_depth:
        logger.info("Newly initialised: the depth input." if target.uses_depth else "Left out: the depth input.")
    return target
