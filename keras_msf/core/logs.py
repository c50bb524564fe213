"""The library's logger, "keras_msf".

Messages and errors name an argument as `name=` or `name=value`, which the command line shows as its flag.
"""

import logging
import sys
from collections.abc import Sequence

from tqdm import tqdm

from keras_msf.core.text import printable_lines

_MAX_NAMED = 5


class ConsoleHandler(logging.Handler):
    """Writes to standard error, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


def _escape_controls(record: logging.LogRecord) -> bool:
    """Messages hold users' file and class names, which a terminal must not obey."""
    record.msg, record.args = printable_lines(record.getMessage()), None
    return True


logger = logging.getLogger("keras_msf")
logger.addFilter(_escape_controls)
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)

# Like Python's last resort, but from INFO up: a notebook sees progress until it sets up logging of its own.
_default_handler = ConsoleHandler()
_default_handler.addFilter(lambda _: len(logger.handlers) == 1 and not logging.root.handlers)
logger.addHandler(_default_handler)


def warn_about(what: str, items: Sequence[object]) -> None:
    """Log how many items something is true of, if any, and name the first few."""
    if items:
        more = ", ..." if len(items) > _MAX_NAMED else ""
        logger.warning(f"{len(items):,} {what}: {', '.join(map(str, items[:_MAX_NAMED]))}{more}")
