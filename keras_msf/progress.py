"""Progress of long work, on standard error so that standard output holds results alone."""

import sys
from collections.abc import Iterable
from typing import Any, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def bar(description: str, total: float, **options: Any) -> "tqdm[Any]":
    # A log file gets a line now and then, not ten a second.
    interval = 0.2 if sys.stderr.isatty() else 15
    return tqdm(desc=description, total=total, mininterval=interval, maxinterval=4 * interval, **options)


def track(frames: Iterable[Item], description: str, total: int) -> Iterable[Item]:
    return bar(description, total, iterable=frames, unit="frame")


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)
