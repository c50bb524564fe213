"""A status line for when a command has written nothing for a moment.

A small process draws it (`status_process.py`). A thread could not, because TensorFlow holds the GIL for seconds at a
time while it converts a model to TFLite.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO

_process: Any = None


def _send(message: str) -> None:
    """Wait for the answer, so that the status line is erased before the command writes."""
    if process := _process:
        # If the process has died, the command goes on without it.
        with suppress(OSError, ValueError):
            process.stdin.write(f"{message}\n".encode())
            process.stdout.read(1)


def announce(activity: str = "Working") -> None:
    """Name what the command is doing, for the status line."""
    _send(f"activity {activity}")


class _WatchedStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        if text and isinstance(text, str):
            _send("line" if text.endswith("\n") else "partial")
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def shown() -> Iterator[None]:
    """Show the status line during the block, unless MSF_STATUS is 0."""
    global _process
    if os.environ.get("MSF_STATUS") != "0":
        # It inherits standard error now, so it is not affected when `start_tensorflow` redirects ours.
        command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("status_process.py"))]
        _process = subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    out: Any = _WatchedStream(sys.stdout)
    errors: Any = _WatchedStream(sys.stderr)
    try:
        with redirect_stdout(out), redirect_stderr(errors):
            yield
    finally:
        stop()


def stop() -> None:
    """End the status line. A server or a camera loop calls this once it is running."""
    global _process
    _send("line")
    process, _process = _process, None
    if process:
        with process:
            process.kill()
