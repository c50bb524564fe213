"""The `classes`, `ids`, `colours` and `void` of a dataset's YAML file."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from keras_msf.core import VOID, Classes, Colour, InputError
from keras_msf.data.readers.helpers.class_lists import ClassList, read_classes
from keras_msf.data.readers.helpers.label_table import LabelTable
from keras_msf.data.readers.helpers.text_files import make_classes, parse_colour
from keras_msf.imaging.folders import frame_name

Value = TypeVar("Value", int, Colour)
_FORMS = "`classes: [floor, wall]`, `ids: {floor: 1, wall: [2, 3]}` or `colours: {floor: [0, 0, 0], wall: [255, 0, 0]}`"


class Labels(NamedTuple):
    classes: Classes
    table: LabelTable
    assumes_void: bool
    if_absent: dict[int, InputError]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _ids(value: Any, owner: str) -> list[int]:
    if not all(isinstance(item, str) and re.fullmatch(r"-?\d{1,9}", item) for item in _as_list(value)):
        raise InputError(f"{owner} needs a whole number, or a list of them. Write {_FORMS}.")
    return list(map(int, _as_list(value)))


def _colours(value: Any, owner: str) -> list[Colour]:
    is_one = isinstance(value, list) and all(isinstance(item, str) and item.isdigit() for item in value)
    colours = []
    for item in [value] if is_one else _as_list(value):
        if not item or not all(isinstance(part, str) for part in _as_list(item)):
            raise InputError(f'{owner} needs a colour, as in [255, 0, 0] or "#ff0000". Without quotes, # is a comment.')
        colours.append(parse_colour(" ".join(_as_list(item)), owner))
    return colours


def _class_list(value: Any, path: Path) -> ClassList:
    if isinstance(value, str) and value.lower().endswith(".txt"):
        return read_classes(path.parent / value)
    if not isinstance(value, list) or not all(isinstance(name, str) and name for name in value):
        raise InputError(f"`classes:` takes a list of names or a .txt file. Write {_FORMS}.")
    return ClassList.counted(make_classes(path, list(map(frame_name, value))))


def _add(table: dict[Value, int], values: list[Value], class_id: int, classes: Classes) -> None:
    for value in values:
        if (first := table.setdefault(value, class_id)) != class_id:
            owners = " and ".join("void" if i == VOID else classes[i] for i in (first, class_id))
            raise InputError(f"{value} is both {owners}. Give each class its own values under `ids:` or `colours:`.")


def _mapping(
    fields: dict[str, Any], key: str, parse: Callable[[Any, str], list[Value]], path: Path
) -> tuple[Classes, dict[Value, int]]:
    if not isinstance(fields[key], dict) or not all(isinstance(name, str) and name for name in fields[key]):
        raise InputError(f"`{key}:` gives each class name its values. Write {_FORMS}.")
    values = {frame_name(name): parse(value, name) for name, value in fields[key].items()}
    # Under either key, a class called void can only be meant as void.
    void = [value for name in list(values) if name.lower() == "void" for value in values.pop(name)]
    classes = _class_list(fields.get("classes", list(values)), path).classes
    if unmatched := values.keys() ^ set(classes):
        raise InputError(f"`classes:` and `{key}:` must name the same classes. They differ in {sorted(unmatched)}.")
    table: dict[Value, int] = {}
    for class_id, name in enumerate(classes):
        _add(table, values[name], class_id, classes)
    _add(table, void + (parse(fields["void"], "void") if "void" in fields else []), VOID, classes)
    return classes, table


def read_labels(fields: dict[str, Any], path: Path) -> Labels:
    remedy = f"Give them a class, or list them under `void:`, in {path}."
    if ("ids" in fields and "colours" in fields) or not fields.keys() & {"classes", "ids", "colours"}:
        raise InputError(f"it needs one of {_FORMS}.")
    if "ids" in fields:
        classes, ids = _mapping(fields, "ids", _ids, path)
        return Labels(classes, LabelTable(ids, remedy), False, {})
    if "colours" in fields:
        classes, colours = _mapping(fields, "colours", _colours, path)
        first_colour = {class_id: colour for colour, class_id in reversed(colours.items())}
        coloured = Classes(classes.names, tuple(first_colour[class_id] for class_id in range(len(classes))))
        return Labels(coloured, LabelTable({}, remedy, colours, by_colour=True), False, {})
    classes, listed, if_absent, assumes_void = _class_list(fields["classes"], path)
    ids, void = dict(listed), _ids(fields.get("void", []), "void")
    _add(ids, void, VOID, classes)
    return Labels(classes, LabelTable(ids, remedy), assumes_void and VOID not in void, if_absent)
