"""A network with fewer classes, made without training."""

import os

from keras_msf.core.groups import ClassGroups
from keras_msf.data.groups_file import GroupsLike, read_groups
from keras_msf.models.loading import load_model
from keras_msf.models.network import SegmentationNetwork


def merge_classes(model: SegmentationNetwork | str | os.PathLike[str], groups: GroupsLike) -> SegmentationNetwork:
    """Copy a network with its classes merged into fewer. Each new class's probability is the sum of its old ones'.

    Args:
        model: A network, a preset, a run directory or a `.keras` file.
        groups: For each new class, in the order of their ids, a list of old classes, or "*" for all that are not
            listed. It may also be the path of a YAML file that says the same.

    Returns:
        An uncompiled network. It can be evaluated and exported with records of the old classes or of the new.

    Example:
        >>> msf.merge_classes(model, {"drivable": ["floor"], "obstacle": "*"}).classes.names
        ('drivable', 'obstacle')
    """
    source = model if isinstance(model, SegmentationNetwork) else load_model(model, compile=False)
    grouping, classes = read_groups(groups, source.classes.names)
    if earlier := source.info.groups:
        grouping = ClassGroups(earlier.sources, tuple(grouping.merged_ids[i] for i in earlier.merged_ids))
    temperatures = {"temperature": 1.0, "source_temperature": source.source_temperature * source.temperature}
    merged = type(source).from_config(source.get_config() | classes.to_json() | grouping.to_json() | temperatures)
    merged.set_weights(source.get_weights())
    return merged
