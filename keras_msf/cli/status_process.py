"""Draws the status line for `status.py`. It runs as a script, with the standard library alone, so it starts at once.

It reads one message a line, and answers each with a byte: `line` or `partial` before the command writes a whole line
or part of one, and `activity TEXT`. It ends when the command does.
"""

import os
import queue
import signal
import sys
import threading
import time

# With the time that Python takes to start the command, the first silence stays under two seconds.
QUIET_SECONDS = 1.3


def _draw(text: str, is_drawn: bool, after_bar: bool) -> str:
    """A terminal gets a line that is redrawn, below any progress bar. A log gets the text once, and then dots."""
    if os.isatty(2):
        return f"\n{text}\x1b[K\x1b[A\r" if after_bar else f"\r{text}\x1b[K\r"
    return "." if is_drawn or after_bar else f"{text} "


def _erase(after_bar: bool) -> str:
    if os.isatty(2):
        return "\n\x1b[K\x1b[A\r" if after_bar else "\x1b[K"
    return "" if after_bar else "\n"


def main() -> None:
    # Ctrl-C reaches this process too, and is the command's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Read in a thread, because `select` takes no pipes on Windows.
    messages: queue.SimpleQueue[str] = queue.SimpleQueue()

    def read() -> None:
        for line in sys.stdin:
            messages.put(line.strip())
        os._exit(0)

    threading.Thread(target=read, daemon=True).start()
    started = last_output = time.monotonic()
    activity, is_drawn, after_bar = "Working", False, False
    while True:
        try:
            message = messages.get(timeout=max(0, last_output + QUIET_SECONDS - time.monotonic()))
        except queue.Empty:
            os.write(2, _draw(f"{activity} ({time.monotonic() - started:.0f} s)", is_drawn, after_bar).encode())
            is_drawn, last_output = True, time.monotonic()
            continue
        if message.startswith("activity "):
            activity = message.removeprefix("activity ")
        else:
            if is_drawn:
                os.write(2, _erase(after_bar).encode())
            is_drawn, after_bar, last_output = False, message == "partial", time.monotonic()
        os.write(1, b"\n")


if __name__ == "__main__":
    main()
