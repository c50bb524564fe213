"""Dropping the frames of a live source that a slower reader has no time for."""

import threading
from collections.abc import Generator, Iterable
from typing import TypeVar

Item = TypeVar("Item")
_MAX_WAIT_SECONDS = 5


def newest(frames: Iterable[Item]) -> Generator[Item, None, None]:
    """Read a live source in a background thread, and drop the frames that arrive while the caller is busy.

    Args:
        frames: Any iterable, such as a generator of a camera's frames. Its errors are raised to the caller.

    Returns:
        A generator of the newest frame each time, which waits rather than repeat one. Closing it stops the reading.

    Example:
        >>> list(msf.newest(range(100)))[-1]
        99
    """
    changed, stopping = threading.Condition(), threading.Event()
    latest: list[Item] = []
    ended: list[BaseException | None] = []

    def read() -> None:
        outcome = None
        try:
            for frame in frames:
                with changed:
                    latest[:] = [frame]
                    changed.notify()
                if stopping.is_set():
                    break
        except BaseException as error:
            outcome = error
        with changed:
            ended.append(outcome)
            changed.notify()

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: latest or ended)
                if not latest:
                    break
                frame = latest.pop()
            yield frame
    finally:
        # The caller may close the camera next, which must not happen during a read.
        stopping.set()
        reader.join(_MAX_WAIT_SECONDS)
    if ended[0]:
        raise ended[0]
