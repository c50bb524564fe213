"""Dropping the frames of a live source that a slower reader has no time for."""

import threading
from collections.abc import Generator, Iterable
from typing import TypeVar

Item = TypeVar("Item")
_MAX_WAIT_SECONDS = 5


def newest(frames: Iterable[Item]) -> Generator[Item, None, None]:
    """Read `frames` in a thread of its own, and yield the latest each time. No frame comes twice."""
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
