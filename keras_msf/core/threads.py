"""How many threads to use, and working a few items ahead of a consumer."""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_MAX_CORES = 16
_ITEMS_AHEAD_PER_CORE = 3


def _quota_in(folder: Path) -> float:
    """Read version 2's `cpu.max`, or version 1's two files. No limit is `max` in one, and -1 in the other."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
            return quota / period if quota > 0 else math.inf
    return math.inf


def cpu_quota(root: Path = Path("/")) -> int | None:
    """Return the cores' worth of time that a container or service may use. More threads would only be throttled."""
    listing, quotas = root / "proc/self/cgroup", [math.inf]
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            group, mount = Path(name.lstrip("/")), root / "sys/fs/cgroup" / ("cpu" if controllers else "")
            quotas += [_quota_in(mount / level) for level in (group, *group.parents)]
    return math.ceil(min(quotas)) if min(quotas) < math.inf else None


@cache
def limited_cores() -> int | None:
    """Return the quota if it is below the visible cores, by which libraries size their pools."""
    return quota if (quota := cpu_quota()) and quota < _visible_cores() else None


def _visible_cores() -> int:
    return (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) or 1


def cores() -> int:
    """Count the cores that this process may use, up to as many as Python's threads can keep busy."""
    return min(limited_cores() or _visible_cores(), _MAX_CORES)


def map_ahead(
    work: Callable[[_Item], _Result], items: Iterable[_Item], threads: int, ahead: int, low_latency: bool = False
) -> Generator[_Result, None, None]:
    """Yield results in order, with up to `ahead` more items in progress. `Executor.map` would read every item at once.

    With `low_latency`, finished results are yielded before the next item is read, which suits a slow source.
    """
    pending: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        try:
            for item in items:
                pending.append(pool.submit(work, item))
                while len(pending) > ahead or (low_latency and pending and pending[0].done()):
                    yield pending[0].result()
                    pending.popleft()
        except Exception:
            # If `items` failed, the earlier results come first. If `work` failed, its error is raised again here.
            yield from (future.result() for future in pending)
            raise
        yield from (future.result() for future in pending)


def map_on_cores(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    return map_ahead(work, items, cores(), _ITEMS_AHEAD_PER_CORE * cores())


def run_behind(work: Callable[[_Item], None], items: Iterable[_Item]) -> None:
    """Work on each item in a thread while the next is made. The last is awaited, even after Ctrl-C."""
    pending: list[Future[None]] = []
    with ThreadPoolExecutor(1) as pool:
        try:
            for item in items:
                if pending:
                    pending.pop().result()
                pending.append(pool.submit(work, item))
        finally:
            for future in pending:
                future.result()
