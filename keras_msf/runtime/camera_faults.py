"""Recognising frames that show nothing of the scene. A network would label them anyway, often as floor or wall."""

import cv2
import numpy as np

from keras_msf.core import Array, logger

# Cells this large average out a dark sensor's noise.
_CELLS = (32, 24)
_SAMPLES_PER_SIDE = 120
_MAX_BLACK, _MIN_CONTRAST, _MIN_SATURATED = 24, 3, 250
_MAX_SATURATED_FRACTION = 0.95
# Drivers repeat a frame now and then. A sensor's noise never gives this many the same.
_MIN_FROZEN_FRAMES = 5


class CameraFaults:
    """With `live`, frames that repeat exactly are a fault too."""

    def __init__(self, live: bool) -> None:
        self._live, self._repeats = live, 0
        self._previous: Array | None = None
        self._fault: str | None = None

    def _find(self, rgb: Array) -> str | None:
        if self._live:
            is_same = self._previous is not None and np.array_equal(self._previous, rgb)
            self._previous, self._repeats = rgb, self._repeats + 1 if is_same else 1
            if self._repeats >= _MIN_FROZEN_FRAMES:
                return "frozen"
        step = max(1, min(rgb.shape[:2]) // _SAMPLES_PER_SIDE)
        sample = cv2.resize(rgb, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_NEAREST)
        grey = cv2.resize(cv2.cvtColor(sample, cv2.COLOR_RGB2GRAY), _CELLS, interpolation=cv2.INTER_AREA)
        ordered = np.sort(grey, None)
        # A few cells are left out at each end, for hot pixels and a burnt-in clock.
        darkest, brightest = (int(ordered[index]) for index in (len(ordered) // 50, -len(ordered) // 50))
        if brightest <= _MAX_BLACK and brightest - darkest < _MIN_CONTRAST:
            return "black"
        return "saturated" if np.mean(grey >= _MIN_SATURATED) > _MAX_SATURATED_FRACTION else None

    def is_faulty(self, rgb: Array) -> bool:
        """Call this once for each frame, in order. It warns when a fault begins."""
        fault = self._find(rgb)
        if fault and fault != self._fault:
            logger.warning(f"The image is {fault}, so its labels are void.")
        self._fault = fault
        return fault is not None
