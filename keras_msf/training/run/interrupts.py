"""Deferring Ctrl-C and SIGTERM until the work is saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from keras_msf.core import logger


class Interrupts:
    def __init__(self) -> None:
        self.deferring = False
        self.requested = False

    def _handle(self, *_: Any) -> None:
        if self.requested or not self.deferring:
            raise KeyboardInterrupt
        self.requested = True
        logger.warning("Saving after this step or validation. Press Ctrl-C again to stop without saving.")

    @contextmanager
    def installed(self) -> Iterator[None]:
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        earlier = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)
