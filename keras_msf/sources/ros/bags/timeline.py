"""Finding a topic's message nearest in time to another's, whatever order their stamps come in."""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Iterator

from keras_msf.sources.ros.bags.reader import Message

_MESSAGES_KEPT = 8
_SECOND = 10**9


class Timeline:
    """Reads the topic once for its times, and again for the few messages that are wanted next."""

    def __init__(self, messages: Callable[[], Iterator[Message]], max_gap_ms: float) -> None:
        self._messages, self._max_gap = messages, max_gap_ms * 1e6
        self._times = sorted((message.stamped, message.recorded, i) for i, message in enumerate(messages()))
        self._reader = enumerate(messages())
        self._recent: deque[tuple[int, Message]] = deque(maxlen=_MESSAGES_KEPT)

    def _fetch(self, index: int) -> Message:
        if self._recent and index < self._recent[0][0]:
            self._reader = enumerate(self._messages())
            self._recent.clear()
        while not self._recent or self._recent[-1][0] < index:
            self._recent.append(next(self._reader))
        return self._recent[index - self._recent[0][0]][1]

    def nearest(self, other: Message) -> Message | None:
        start = bisect_left(self._times, other.stamped - self._max_gap, key=lambda times: times[0])
        end = bisect_right(self._times, other.stamped + self._max_gap, key=lambda times: times[0])
        if start >= end:
            return None
        # A simulator's clock may restart and repeat stamps. Only the time of recording then tells them apart.
        gaps = [
            (abs(stamped - other.stamped), abs(recorded - other.recorded), i)
            for stamped, recorded, i in self._times[start:end]
        ]
        max_lag = min(lag for _, lag, _ in gaps) + _SECOND
        return self._fetch(min(entry for entry in gaps if entry[1] <= max_lag)[2])
