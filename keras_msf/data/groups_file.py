"""GROUPS.yaml, which maps each new class to old ones."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from keras_msf.core import Classes, errors_at
from keras_msf.core.groups import EXAMPLE, ClassGroups

GroupsLike: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]


def read_groups(groups: GroupsLike, sources: Sequence[str]) -> tuple[ClassGroups, Classes]:
    """Take the file or its contents. Return how `sources` are merged, and the classes that result."""
    if isinstance(groups, Mapping):
        return ClassGroups.of(groups, sources)
    # Not at the top, since that imports every reader, and scoring seldom needs this.
    from keras_msf.data.readers.helpers.yaml_files import read_mapping

    with errors_at(groups):
        return ClassGroups.of(read_mapping(Path(groups), EXAMPLE), sources)
