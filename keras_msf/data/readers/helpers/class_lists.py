"""Class lists as users type them: a name a line, with or without its id, below any heading."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from keras_msf.core import VOID, Classes, InputError, warn_about
from keras_msf.data.readers.helpers.label_table import counted_from
from keras_msf.data.readers.helpers.text_files import Line, make_classes, read_lines

_SEPARATOR = r"\s*(?:->|=>|[:=,;|\t]|\s[-\u2013\u2014]\s)\s*"
_ID = r"""["'(\[]?(?P<id>-?\d{1,5})(?:\.0+(?=[,;\t]|$))?["')\]]?"""
_ID_FIRST = re.compile(rf"{_ID}(?:(?P<separator>{_SEPARATOR}|[.)](?!\d)\s*)|\s+|-(?!\d))(?P<name>.+)")
_ID_LAST = re.compile(rf"(?P<name>.+?)(?:(?P<separator>{_SEPARATOR})|\s+){_ID}")
_COLOUR = re.compile(r"\d+[\s,;]+\d+[\s,;]+\d+|#[0-9a-fA-F]{6}")
_HEADING_WORDS = frozenset({"class", "classes", "labels", "names", "category", "categories"})
# Each of these could also be a class.
_TITLE_WORDS = _HEADING_WORDS | {"label", "name", "id", "ids", "index", "value", "list", "legend", "objects", "dataset"}
_VOID_NAMES = frozenset({"void", "ignore", "ignored", "unlabelled", "unlabeled"})
_WRITE_IDS = "Write each line as its id and one name, as in `0: floor`, and nothing else."


class ClassList(NamedTuple):
    classes: Classes
    ids: Mapping[int, int]
    """The class id, or void, of each value in a mask."""
    if_absent: dict[int, InputError]
    assumes_void: bool = True

    @classmethod
    def counted(cls, classes: Classes) -> "ClassList":
        return cls(classes, counted_from(0, len(classes)), {})


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.lower()))


def _name(text: str) -> str:
    return re.sub(r"""^(["'])(.*)\1$""", r"\2", text.strip())


def _without_heading(lines: list[Line]) -> list[Line]:
    """Drop a first line that is certainly a heading."""
    entries = [line for line in lines if line.is_entry]
    if len(entries) < 2:
        return lines
    first, second = entries[:2]
    underlined = re.fullmatch(r"[-=_*]{3,}", second.text)
    words = _words(first.text) - {"pixel", "of"}
    is_heading = words <= _TITLE_WORDS and (len(words) > 1 or bool(words & _HEADING_WORDS))
    if underlined or is_heading or first.text.endswith(":"):
        rest = lines[lines.index(second) + (1 if underlined else 0) :]
        return _without_heading(rest[next((i for i, line in enumerate(rest) if line.is_entry), 0) :])
    return lines


def _may_be_a_title(names: list[str]) -> bool:
    first, *others = names
    alone_in_capitals = first[0].isupper() and not any(name[0].isupper() for name in others)
    longest = len(first.split()) > max(2, *(len(name.split()) for name in others))
    return "background" not in _words(first) and (bool(_words(first) & _TITLE_WORDS) or alone_in_capitals or longest)


def _has_columns(text: str) -> bool:
    return _name(text) == text and re.search("[,;]", text) is not None


def _numbered(entries: list[Line]) -> list[tuple[int, str]] | None:
    """Return each line's id and name, or None if the list has no ids."""
    for form in (_ID_FIRST, _ID_LAST):
        matches = [form.fullmatch(line.text) for line in entries]
        found = [match for match in matches if match]
        names = [_name(match["name"]) for match in found]
        has_separators = any(match["separator"] for match in found)
        # `shelf 1` and `shelf 2` are names, and so is one `2 seater` among many.
        if not has_separators and (len(set(names)) < len(names) or 2 * len(found) < len(entries) or len(found) < 2):
            continue
        if not has_separators and form is _ID_LAST and len(found) < len(entries) and found[0]["id"] != "0":
            continue
        if len(found) < len(entries):
            lacking = entries[matches.index(None)]
            raise InputError(f"{lacking.place}: {lacking.text[:40]!r} has no id, and other lines have.", _WRITE_IDS)
        for line, match in zip(entries, found, strict=True):
            if re.search("[,;]", match["separator"] or "") and _has_columns(match["name"]):
                raise InputError(f"{line.place} has several columns.", _WRITE_IDS)
        return [(int(match["id"]), name) for match, name in zip(found, names, strict=True)]
    return None


def from_ids(path: Path, numbered: list[tuple[int, str]]) -> ClassList:
    name_of: dict[int, str] = {}
    for value, name in sorted(numbered):
        if name_of.setdefault(value, name) != name:
            raise InputError(f"{path} gives the id {value} to both {name_of[value]} and {name}.", _WRITE_IDS)
    names = list(dict.fromkeys(name for name in name_of.values() if name.strip("_").lower() not in _VOID_NAMES))
    ids = {value: names.index(name) if name in names else VOID for value, name in name_of.items()}
    moved = [f"{name_of[value]} is {class_id}" for value, class_id in ids.items() if class_id not in (value, VOID)]
    warn_about(f"classes get another id than in {path}, because a model's ids count from 0", moved)
    return ClassList(make_classes(path, names), {VOID: VOID} | ids, {}, assumes_void=VOID not in ids)


def _from_order(path: Path, lines: list[Line]) -> ClassList:
    """Number the names in order. If a blank line or a possible title makes that a guess, the masks must confirm it."""
    names: list[str] = []
    if_absent: dict[int, InputError] = {}
    for line in lines:
        if line.is_entry:
            names.append(_name(line.text))
            continue
        fault = f"{line.place} is {'a comment' if line.text else 'blank'}, and no mask has the id {len(names)}."
        remedy = "Such a line may or may not stand for an id. Name it, or remove it."
        if_absent.setdefault(len(names), InputError(fault, remedy))
    if_absent.pop(len(names), None)
    classes = make_classes(path, names)
    if _may_be_a_title(names):
        fault = f"{path} starts with {names[0][:40]!r}, which may be a heading: no mask has the id {len(names) - 1}."
        if_absent.setdefault(len(names) - 1, InputError(fault, _WRITE_IDS))
    return ClassList.counted(classes)._replace(if_absent=if_absent)


def _read(path: Path) -> tuple[list[Line], list[tuple[int, str]] | None]:
    # Spreadsheets pad rows with separators, and YAML lists start lines with a dash.
    lines = [Line(place, re.sub(r"^[-*]\s+|[,;\s]+$|^[][{}]$", "", text)) for place, text in read_lines(path)]
    # LabelMe's lists start with the name of void.
    lines = _without_heading(lines[1:] if lines[0].text == "__ignore__" else lines)
    entries = [line for line in lines if line.is_entry]
    if coloured := next((line for line in entries if _COLOUR.search(line.text)), None):
        remedy = f"{_WRITE_IDS} For masks in colour, give `colours:` in a YAML file."
        raise InputError(f"{coloured.place} holds a colour.", remedy)
    numbered = _numbered(entries)
    names = [name for _, name in numbered] if numbered else [line.text for line in entries]
    separators = "[\t;|]" if numbered else r"\t|[,;]\s*\d+\s*[,;]"
    if columns := next((line for line, name in zip(entries, names, strict=True) if re.search(separators, name)), None):
        raise InputError(f"{columns.place} has several columns.", _WRITE_IDS)
    return lines, numbered


def read_classes(path: Path) -> ClassList:
    """Read the list that goes with masks of ids."""
    lines, numbered = _read(path)
    return from_ids(path, numbered) if numbered else _from_order(path, lines)


def read_names(path: Path) -> list[str]:
    """Read the list that goes with named shapes, for which only the order matters."""
    lines, numbered = _read(path)
    return [name for _, name in sorted(numbered)] if numbered else [_name(line.text) for line in lines if line.is_entry]
