"""Choosing the next frame from live topics: the newest colour image, with the depth image nearest to it in time."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

# Half a second at 30 frames a second.
_MESSAGES_KEPT = 16
# Half a period at 120 frames a second. No later depth image can be nearer than one within this.
_SIMULTANEOUS_NS = 4_000_000
# This many old stamps in a row mean that a bag or a simulator has started again.
_RESTART_MESSAGES = 3


class _Arrival(NamedTuple):
    stamp: int
    time: float
    message: Any


class Pairing:
    """ROS's thread adds messages, and the model's thread takes them. Nothing here decodes one."""

    def __init__(self, max_gap_ms: float, depth_timeout: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._max_gap, self._timeout, self._clock = max_gap_ms * 1e6, depth_timeout, clock
        self._changed = threading.Condition()
        self._colours: deque[_Arrival] = deque(maxlen=_MESSAGES_KEPT)
        self._depths: deque[_Arrival] = deque(maxlen=_MESSAGES_KEPT)
        self._late = 0
        self._last_taken: _Arrival | None = None
        self._last_paired: _Arrival | None = None
        self._last_depth: _Arrival | None = None
        self._unpaired_since: float | None = None

    def add_colour(self, message: Any) -> None:
        with self._changed:
            arrival = self._arrival(message)
            is_late = bool(self._colours) and arrival.stamp < self._colours[-1].stamp
            self._late = self._late + 1 if is_late else 0
            if 0 < self._late < _RESTART_MESSAGES:
                return
            self._late = 0
            self._colours.append(arrival)
            if self._unpaired_since is None:
                self._unpaired_since = arrival.time
            self._pair()

    def add_depth(self, message: Any) -> None:
        with self._changed:
            self._depths.append(self._arrival(message))
            self._pair()

    def take(self, wants_depth: Callable[[], bool], timeout: float) -> tuple[Any, Any] | None:
        """Wait for a colour message newer than the last one taken. Return it with its depth message, or with None.

        While depth keeps coming, a colour image without any is skipped. Once there has been no pair for
        `depth_timeout`, colour goes alone.
        """
        with self._changed:
            return self._changed.wait_for(lambda: self._take(wants_depth()), timeout)

    def _arrival(self, message: Any) -> _Arrival:
        stamp = message.header.stamp
        return _Arrival(stamp.sec * 10**9 + stamp.nanosec, self._clock(), message)

    def _newer_than(self, seen: _Arrival | None) -> list[_Arrival]:
        """Return the colour images that arrived after this one, newest first."""
        newer = []
        for colour in reversed(self._colours):
            if colour is seen:
                break
            newer.append(colour)
        return newer

    def _depth_for(self, colour: _Arrival) -> _Arrival | None:
        """Return the nearest depth image, unless it is too far, or a nearer one may be on its way."""
        # Stamps alone would not do, because a clock may restart, and some drivers leave them at 0.
        recent = [depth for depth in reversed(self._depths) if abs(depth.time - colour.time) <= self._timeout]
        if not any(depth.stamp >= colour.stamp - _SIMULTANEOUS_NS for depth in recent):
            return None
        nearest = min(recent, key=lambda depth: abs(depth.stamp - colour.stamp))
        return nearest if abs(nearest.stamp - colour.stamp) <= self._max_gap else None

    def _pair(self) -> None:
        # Frames that went alone count too. They are how depth that lags behind colour is seen to be back.
        for colour in self._newer_than(self._last_paired):
            if depth := self._depth_for(colour):
                self._last_paired, self._last_depth, self._unpaired_since = colour, depth, None
                break
        self._changed.notify()

    def _take(self, wants_depth: bool) -> tuple[Any, Any] | None:
        waiting = self._newer_than(self._last_taken)
        has_stopped = self._unpaired_since is not None and self._clock() - self._unpaired_since > self._timeout
        if waiting and (has_stopped or not wants_depth):
            self._last_taken = waiting[0]
            return waiting[0].message, None
        if self._last_paired and self._last_depth and any(colour is self._last_paired for colour in waiting):
            self._last_taken = self._last_paired
            return self._last_paired.message, self._last_depth.message
        return None
