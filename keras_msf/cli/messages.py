"""Showing the library's messages, with its argument names written as flags."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from keras_msf.core import logger
from keras_msf.core.logs import ConsoleHandler

_ARGUMENT = re.compile(r"`([a-z][a-z0-9_]*)=([^`]*)`")


def with_flags(message: str) -> str:
    """Turn `depth_unit=` into --depth-unit, `views=0` into --views 0, and `flip=True` into --flip."""

    def flag(match: re.Match[str]) -> str:
        value = {"True": "", "None": "none"}.get(match[2], match[2].strip('"'))
        return f"--{match[1].replace('_', '-')} {value}".rstrip()

    return _ARGUMENT.sub(flag, message)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return with_flags(record.getMessage())


@contextmanager
def shown() -> Iterator[None]:
    handler = ConsoleHandler()
    handler.setFormatter(_Formatter())
    logger.addHandler(handler)
    # TensorFlow may give the root logger a handler, which would repeat each message.
    logger.propagate = False
    try:
        yield
    finally:
        logger.propagate = True
        logger.removeHandler(handler)
