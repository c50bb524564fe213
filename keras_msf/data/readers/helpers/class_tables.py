"""Classes as a CSV file: a column of names, with ids, colours or both."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

from keras_msf.core import Colour, InputError, as_input_error
from keras_msf.data.readers.helpers.text_files import Line, parse_colour, read_lines

_NUMBER = re.compile(r"-?\d{1,9}(\.0*)?")
_COLOUR = re.compile(r"#[0-9a-fA-F]{6}|[(\[]?\s*\d+[\s,;]+\d+[\s,;]+\d+\s*[)\]]?")
_ROLES = {
    "red": r"r|red|(rgb|colou?r) r",
    "green": r"g|green|(rgb|colou?r) g",
    "blue": r"b|blue|(rgb|colou?r) b",
    "colour": r"(rgb |hex )?(colou?r|rgb|hex)( code| hex| rgb| value)?s?",
    "id": r"((class|label|pixel|mask|gr[ae]y) ?)?(id|idx|index|value|number)",
    "name": r"((class|label|category|object) ?)?names?|class(es)?|labels?|category",
}
_REMEDY = "Head the columns `name` and `id`, `name,r,g,b`, or `name` and `colour`."


class Row(NamedTuple):
    name: str
    value: int | None
    colour: Colour | None


def _cells(path: Path) -> list[tuple[Line, list[str]]]:
    """Split the rows that are not empty, by whichever separator most of them have."""
    lines = [line for line in read_lines(path) if line.text.strip(",; \t")]
    separator = max("\t;,", key=lambda mark: sum(mark in line.text for line in lines))
    with as_input_error((csv.Error,), f"{path} is not a CSV file"):
        rows = [next(csv.reader([line.text], delimiter=separator, skipinitialspace=True)) for line in lines]
    return [(line, [cell.strip() for cell in row]) for line, row in zip(lines, rows, strict=True)]


def _roles_by_heading(cells: list[str]) -> dict[str, int]:
    titles = [" ".join(re.findall("[a-z]+", cell.lower())) for cell in cells]
    fitting = ((role, i) for role, form in _ROLES.items() for i, text in enumerate(titles) if re.fullmatch(form, text))
    # The column that says `name` wins over one such as `category`.
    return dict(sorted(fitting, key=lambda pair: ("name" in titles[pair[1]], -pair[1])))


def _roles_by_content(cells: list[str]) -> dict[str, int]:
    """Without headings, one number is an id, three are a colour, and four are both."""
    numbers = [column for column, cell in enumerate(cells) if _NUMBER.fullmatch(cell)]
    colours = [column for column, cell in enumerate(cells) if _COLOUR.fullmatch(cell)]
    texts = [column for column, cell in enumerate(cells) if cell and column not in numbers + colours]
    roles = {1: ["id"], 3: ["red", "green", "blue"], 4: ["id", "red", "green", "blue"]}.get(len(numbers), [])
    found = dict(zip(roles, numbers, strict=False)) | dict(zip(["colour"], colours, strict=False))
    return found | {"name": texts[0]} if len(texts) == 1 else found


def _completed(roles: dict[str, int], cells: list[str]) -> dict[str, int]:
    """Take from a row's content what the headings leave open. A `class` or `label` column may hold the ids."""
    guessed = _roles_by_content(cells)
    if "name" in roles and guessed.get("id") == roles["name"]:
        roles = {role: column for role, column in roles.items() if role != "name"} | {"id": roles["name"]}
    if roles.keys().isdisjoint({"id", "red", "colour"}):
        return guessed | roles
    return {role: column for role, column in guessed.items() if role == "name"} | roles


def _row(line: Line, cells: list[str], roles: dict[str, int]) -> Row:
    field = {role: cells[column] if column < len(cells) else "" for role, column in roles.items()}
    if not field["name"] or ("id" in field and not _NUMBER.fullmatch(field["id"])):
        raise InputError(f"{line.place} lacks a name or an id.", "Fill it in, or remove the line.")
    colour = None
    if field.keys() >= {"red", "green", "blue"}:
        colour = parse_colour(" ".join(field[role].partition(".")[0] for role in ("red", "green", "blue")), line.place)
    elif "colour" in field:
        text = field["colour"].strip("()[]").replace(";", ",")
        colour = parse_colour(f"#{text}" if re.fullmatch("[0-9a-fA-F]{6}", text) else text, line.place)
    return Row(field["name"], int(float(field["id"])) if "id" in field else None, colour)


def read_table(path: Path) -> list[Row] | None:
    """Return the classes, or None for a list that `read_classes` must make sense of."""
    rows = [(line, cells) for line, cells in _cells(path) if sum(map(bool, cells)) > 1 or line.is_entry]
    # Titles above the table have one cell.
    start = next((i for i, (_, cells) in enumerate(rows) if sum(map(bool, cells)) > 1), None)
    if start is None:
        names = [cells[0] for _, cells in rows if cells[0]]
        has_heading = names[1:] and re.fullmatch(r"(class.?)?names?", names[0].lower())
        return [Row(name, None, None) for name in names[1:]] if has_heading else None
    roles: dict[str, int] = {}
    if not any(_NUMBER.fullmatch(cell) or _COLOUR.fullmatch(cell) for cell in rows[start][1]):
        roles, start = _roles_by_heading(rows[start][1]), start + 1
    if start < len(rows):
        roles = _completed(roles, rows[start][1])
    if start == len(rows) or "name" not in roles or roles.keys().isdisjoint({"id", "red", "colour"}):
        raise InputError(f"{path} has no column of class names with one of ids or colours.", _REMEDY)
    return [_row(line, cells, roles) for line, cells in rows[start:]]
