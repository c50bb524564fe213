"""From a camera's messages to the fields of the node's own. A bad message costs one frame and a warning."""

import math
import re
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from keras_msf.core import Array, InputError, Size, logger
from keras_msf.core.depth import DepthConverter
from keras_msf.ros import messages
from keras_msf.ros.parameters import Parameters
from keras_msf.runtime.segmenter import Segmenter, aligned_depth
from keras_msf.sources.ros.messages import images

OUTPUTS = ("mask", "confidence", "points", "overlay")
WARNING_SECONDS = 10.0


def _with_numpy_data(message: Any) -> Any:
    """rclpy holds bytes in an `array.array`, and the decoders take NumPy's."""
    names = ("format",) if images.is_compressed(message) else ("width", "height", "step", "encoding", "is_bigendian")
    fields = {name: getattr(message, name) for name in names}
    return SimpleNamespace(**fields, data=np.frombuffer(message.data, np.uint8))


class Pipeline:
    """The node sets `camera_info` to the latest such message."""

    def __init__(
        self,
        segmenter: Segmenter,
        parameters: Parameters,
        colour_topic: str,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.camera_info: Any = None
        self._segmenter, self._parameters, self._clock = segmenter, parameters, clock
        self._is_rectified = re.search("(?<![a-z])rect", colour_topic) is not None
        # Integers are millimetres and floats are metres, unless the user says otherwise (REP 118).
        self._to_metres = {
            kind: DepthConverter(parameters.depth_unit or unit) for kind, unit in (("u", "mm"), ("f", "m"))
        }
        self._warned_at: dict[str, float] = {}
        self._said_no_depth, self._bits = False, 8

    def wants_depth(self, outputs: Collection[str]) -> bool:
        is_useful = self._segmenter.info.uses_depth or "points" in outputs
        return bool(outputs) and is_useful and self._parameters.depth_transport != "none"

    def process(self, colour: Any, depth: Any, outputs: Collection[str]) -> Iterator[tuple[str, messages.Fields]]:
        """Yield each wanted output's name and fields as soon as it is ready. With none wanted, nothing is decoded."""
        if not outputs:
            return
        with self._warning("A frame was skipped."):
            rgb = self._rgb(_with_numpy_data(colour))
            metres = self._metres(depth, colour, Size.of(rgb)) if self.wants_depth(outputs) else None
            if metres is None and self._segmenter.info.needs_depth:
                return
            result = self._segmenter(rgb, metres if self._segmenter.info.uses_depth else None)
            if "mask" in outputs:
                yield "mask", messages.image(result.labels)
            if "confidence" in outputs:
                with self._warning("There is no confidence."):
                    if result.confidence is None:
                        raise InputError("A server that is sent JPEG or PNG gives none.")
                    yield "confidence", messages.image(result.confidence)
            if "points" in outputs:
                with self._warning("There are no points."):
                    if metres is None or self.camera_info is None:
                        raise InputError(f"They need {'depth' if metres is None else 'camera_info'}.")
                    yield "points", messages.point_cloud(result.labels, metres, self.camera_info, self._is_rectified)
            if "overlay" in outputs:
                yield "overlay", messages.image(result.overlay())

    def _rgb(self, colour: Any) -> Array:
        if images.is_16_bit(colour):
            # The most so far, so that a dark frame stays dark.
            self._bits = max(self._bits, images.bits_used(colour))
        return images.colour(colour, self._bits)

    def _metres(self, depth: Any, colour: Any, size: Size) -> Array | None:
        needs_depth = self._segmenter.info.needs_depth
        outcome = "Publishing nothing, because this model needs depth." if needs_depth else "Using colour alone."
        with self._warning(outcome):
            if depth is None:
                if self._is_due("no depth"):
                    self._said_no_depth = True
                    gap = f"`max_gap_ms={self._parameters.max_gap_ms:g}`"
                    logger.warning(f"{outcome} Depth has stopped, or its stamps are not within {gap} of the colour's.")
                return None
            frames = depth.header.frame_id, colour.header.frame_id
            if all(frames) and frames[0] != frames[1] and not self._parameters.assume_registered:
                remedy = "Use the camera's aligned depth topic. If this is it, give `assume_registered=true`."
                raise InputError("The depth's frame is {}, and the colour's {}.".format(*frames), remedy)
            values = aligned_depth(images.depth(_with_numpy_data(depth)), size)
            metres = self._to_metres["f" if values.dtype.kind == "f" else "u"](values)
            if self._said_no_depth:
                self._said_no_depth = False
                logger.info("Depth is back.")
            return metres
        return None

    def _is_due(self, warning: str) -> bool:
        is_due = self._clock() - self._warned_at.get(warning, -math.inf) >= WARNING_SECONDS
        if is_due:
            self._warned_at[warning] = self._clock()
        return is_due

    @contextmanager
    def _warning(self, outcome: str) -> Iterator[None]:
        """Leave the block on bad input or a server's failure, and say so, though not for every frame."""
        try:
            yield
        except (InputError, ConnectionError) as error:
            if self._is_due(outcome):
                logger.warning(f"{outcome} Cause: {error}")
