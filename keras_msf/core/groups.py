"""Merging classes into fewer."""

import difflib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_msf.core.classes import VOID, Classes
from keras_msf.core.errors import InputError
from keras_msf.core.frame import Array

REST = "*"
EXAMPLE = f"floor: [floor, floor mat]\nother: '{REST}'"


@dataclass(frozen=True)
class ClassGroups:
    """The classes before merging, and for each of them the id of the class that it becomes."""

    sources: tuple[str, ...]
    merged_ids: tuple[int, ...]

    @classmethod
    def of(cls, groups: Mapping[str, Any], sources: Sequence[str]) -> tuple["ClassGroups", Classes]:
        """`groups` gives each new class's old ones: a list, one name, or "*" for the rest."""
        members = {name: [old] if isinstance(old, str) else old for name, old in groups.items()}
        for name, old in members.items():
            if not (name and isinstance(old, list | tuple) and old and all(isinstance(n, str) and n for n in old)):
                raise InputError(f"{name!r} needs a list of class names, or '{REST}' for the rest, as in:\n{EXAMPLE}")
        listed = Counter(name for old in members.values() for name in old)
        if unknown := [name for name in listed if name not in (*sources, REST)]:
            meant = difflib.get_close_matches(unknown[0].lower(), sources, 1)
            advice = f"Did you mean {meant[0]!r}?" if meant else f"The classes are: {', '.join(sources)}."
            raise InputError(f"There is no class {unknown[0]!r}. {advice}")
        if repeated := [name for name, count in listed.items() if count > 1]:
            raise InputError(f"Each class can go into only one group. Listed more than once: {', '.join(repeated)}.")
        owners = {name: merged_id for merged_id, old in enumerate(members.values()) for name in old}
        if REST not in owners and (left := [name for name in sources if name not in owners]):
            raise InputError(f"No group has {', '.join(left)}. List them, or add a group such as other: '{REST}'.")
        merged_ids = tuple(owners[name if name in owners else REST] for name in sources)
        classes = Classes.of(list(members))
        if empty := [name for merged_id, name in enumerate(classes) if merged_id not in merged_ids]:
            raise InputError(f"The other groups leave no class for {empty[0]}.")
        return cls(tuple(sources), merged_ids), classes

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "ClassGroups | None":
        """Read a model's config or info, which has these only if it is merged."""
        stored = fields.get("merged_from")
        return cls(tuple(stored["classes"]), tuple(stored["merged_ids"])) if stored else None

    def to_json(self) -> dict[str, Any]:
        return {"merged_from": {"classes": list(self.sources), "merged_ids": list(self.merged_ids)}}

    @property
    def members(self) -> list[list[int]]:
        """Each merged class's old ids."""
        ids = np.array(self.merged_ids)
        return [np.flatnonzero(ids == merged_id).tolist() for merged_id in range(ids.max() + 1)]

    def relabel(self, labels: Array) -> Array:
        table = np.full(256, VOID, np.uint8)
        table[: len(self.sources)] = self.merged_ids
        return table[labels]
