"""Progress of long work, on standard error so that standard output holds results alone."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from tqdm import tqdm

from keras_msf.frames.text import printable_lines

Item = TypeVar("Item")
_MOST_NAMED = 5


def bar(description: str, total: float | None, **options: Any) -> "tqdm[Any]":
    # A log file gets a line now and then, not ten a second.
    interval = 0.2 if sys.stderr.isatty() else 15
    return tqdm(desc=description, total=total, mininterval=interval, maxinterval=4 * interval, **options)


def track(frames: Iterable[Item], description: str, total: int | None) -> Iterable[Item]:
    return bar(description, total, iterable=frames, unit="frame")


def say(message: str) -> None:
    tqdm.write(printable_lines(message), file=sys.stderr)


def say_some(what: str, items: Sequence[object]) -> None:
    """Say how many items something is true of, if any, and name the first few."""
    if items:
        more = ", ..." if len(items) > _MOST_NAMED else ""
        say(f"{len(items):,} {what}: {', '.join(map(str, items[:_MOST_NAMED]))}{more}")
