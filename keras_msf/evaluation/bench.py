"""Latency from frame to labels, and peak memory."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_msf.core import Size
from keras_msf.data.rooms import render_room
from keras_msf.runtime.segmenter import Segmenter

_WARM_UP_CALLS = 3


def milliseconds(calls: Sequence[Callable[[], object]], runs: int) -> list[list[float]]:
    """Time each call `runs` times, after a warm-up. The calls alternate, so that other load affects all alike."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(_WARM_UP_CALLS + runs):
        for call, call_times in zip(calls, times, strict=True):
            started = time.perf_counter()
            call()
            call_times.append(1000 * (time.perf_counter() - started))
    return [call_times[_WARM_UP_CALLS:] for call_times in times]


def peak_megabytes() -> float | None:
    """Return the most memory that this process has held, Python and its libraries included, on Linux or macOS."""
    if sys.platform == "linux":
        # On Linux, getrusage includes the parent process's peak.
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return None


def bench(segmenter: Segmenter, frame_size: Size | None = None, runs: int = 100) -> Mapping[str, Any]:
    """Time one rendered frame. Its size is by default the one that a file was exported for, or else 640x480."""
    size = frame_size or segmenter.frame_size or Size(640, 480)
    frame = render_room(0, Size(160, 120)).resized(size)
    depth = frame.depth if segmenter.info.uses_depth else None
    (times,) = milliseconds([lambda: segmenter(frame.rgb, depth)], runs)
    return {
        "frame_size": size._asdict(),
        "runs": runs,
        "p50_ms": float(np.median(times)),
        "p95_ms": float(np.percentile(times, 95)),
        "fps": 1000 / float(np.mean(times)),
        "peak_memory_mb": peak_megabytes(),
    }
