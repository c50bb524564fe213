"""The text files that users type: their lines, and the names and colours in them."""

from pathlib import Path
from typing import NamedTuple

from keras_msf.core import Classes, Colour, InputError, errors_at, refuse_all
from keras_msf.imaging.folders import frame_name


class Line(NamedTuple):
    place: str
    text: str

    @property
    def is_entry(self) -> bool:
        return bool(self.text) and not self.text.startswith("#")


def read_text(path: Path) -> str:
    not_text = InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise not_text from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    if "\0" in text:
        raise not_text
    return text


def read_lines(path: Path) -> list[Line]:
    lines = read_text(path).split("\n")
    return [Line(f"{path} line {number}", frame_name(text.strip())) for number, text in enumerate(lines, 1)]


def make_classes(origin: object, names: list[str], colours: list[Colour] | None = None) -> Classes:
    with errors_at(origin):
        return Classes(tuple(names), tuple(colours)) if colours else Classes.of(names)


def colour_table(origin: object, entries: list[tuple[Colour, str]]) -> dict[Colour, str]:
    """Return each colour's class name, refusing a colour that has two."""
    names: dict[Colour, str] = {}
    shared = [
        f"{colour}: {names[colour]} and {name}" for colour, name in entries if names.setdefault(colour, name) != name
    ]
    refuse_all(f"In {origin}, each colour must belong to one class, or masks cannot tell them apart:", shared)
    return names


def parse_colour(text: str, place: object) -> Colour:
    """Read `#ff8000`, or three numbers from 0 to 255 between commas or spaces."""
    try:
        parts = bytes.fromhex(text[1:]) if text.startswith("#") else bytes(map(int, text.replace(",", " ").split()))
        red, green, blue = parts
    except ValueError as error:
        remedy = 'Write red, green and blue from 0 to 255, or "#rrggbb".'
        raise InputError(f"{place}: {text[:40]!r} is not a colour.", remedy) from error
    return red, green, blue
