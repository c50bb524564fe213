"""Progress bars, on standard error so that standard output holds results alone. They show at log level INFO."""

import logging
import sys
from collections.abc import Iterable
from typing import Any, TypeVar

from tqdm import tqdm

from keras_msf.core.logs import logger

Item = TypeVar("Item")


def bar(description: str, total: float | None, **options: Any) -> "tqdm[Any]":
    # A log file gets a line every second or two, not five a second.
    interval = 0.2 if sys.stderr.isatty() else 1.5
    hidden = not logger.isEnabledFor(logging.INFO)
    return tqdm(desc=description, total=total, mininterval=interval, miniters=0, disable=hidden, **options)


def track(frames: Iterable[Item], description: str, total: int | None) -> Iterable[Item]:
    return bar(description, total, iterable=frames, unit="frame")
