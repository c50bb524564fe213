"""One call that labels a frame, for every form of a model."""

import copy
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_msf.core.classes import Classes
from keras_msf.core.depth import DepthConverter, DepthUnit
from keras_msf.core.errors import InputError, check_choice
from keras_msf.core.frame import Array, Size, resize_nearest, resize_smooth
from keras_msf.imaging import drawing
from keras_msf.runtime.backends import open_backend


@dataclass(frozen=True)
class Result:
    """`labels` and `confidence` are uint8 maps of the frame's size; a confidence of 255 is certain.

    A server that is sent JPEG or PNG gives no confidence.
    """

    labels: Array
    confidence: Array | None
    rgb: Array
    classes: Classes

    def overlay(self, opacity: float = 0.5) -> Array:
        """Return the frame with class colours over it, red first."""
        return drawing.overlay(self.rgb, self.labels, self.classes, opacity)


class Segmenter:
    """Labels frames of any size.

    `model` is a network, a preset, a run directory, a `.keras` file, an export directory, a SavedModel, a
    `.tflite` file or `grpc://HOST:PORT/NAME`. `depth_unit` is "mm", "m", "tum", "l515", "d405" or metres per
    count; without it, float depth is metres and integer depth is refused. OpenCV's frames need `channel_order="bgr"`.
    `delegate`, for a `.tflite` file, is a library's path or what LiteRT's `load_delegate` returns.
    """

    def __init__(
        self,
        model: Any,
        depth_unit: DepthUnit | None = None,
        channel_order: str = "rgb",
        threads: int | None = None,
        delegate: Any = None,
    ) -> None:
        self._channel_order = channel_order.lower()
        check_choice("channel order", self._channel_order, ("rgb", "bgr"))
        if threads is not None and threads < 1:
            raise InputError(f"threads must be at least 1; got {threads}.")
        self._to_metres = DepthConverter(depth_unit)
        self._backend = open_backend(model, threads, delegate)
        self.info = self._backend.info
        self.classes = self.info.classes
        self.frame_size = self._backend.frame_size

    def trained_on(self) -> Array:
        """Return the fingerprints of the frames that the model has trained on."""
        return self._backend.trained_on()

    def averaged(self, flip: bool, scales: Sequence[float]) -> "Segmenter":
        """Return a slower twin that averages over the mirrored frame and these multiples of the working size."""
        if (network := getattr(self._backend, "network", None)) is None:
            raise InputError(
                "Flip and scales average probabilities, which an export does not give. "
                "Use the preset, run directory or .keras file."
            )
        from keras_msf.runtime.backends.averaging import AveragedNetwork

        twin = copy.copy(self)
        twin._backend = AveragedNetwork(network, flip, scales)
        return twin

    def for_metres(self) -> "Segmenter":
        """Return a copy for frames whose depth is known to be in metres."""
        clone = copy.copy(self)
        clone._to_metres = DepthConverter("m")
        return clone

    def __call__(self, rgb: Array, depth: Array | None = None) -> Result:
        """Label one uint8 [H, W, 3] frame, with its [H, W] depth where there is any."""
        return self.label(*self._own_copy(rgb, depth))

    def stream(self, frames: Iterable[Array | tuple[Array, Array | None]], in_flight: int = 2) -> Iterator[Result]:
        """Label `rgb` or `(rgb, depth)` frames in order, sending the next ones while a server works on the first."""
        if in_flight < 1:
            raise InputError(f"in_flight must be at least 1; got {in_flight}.")
        pending: deque[Future[Result]] = deque()
        with ThreadPoolExecutor(in_flight) as pool:
            try:
                for frame in frames:
                    planes = frame if isinstance(frame, tuple) else (frame, None)
                    pending.append(pool.submit(self.label, *self._own_copy(*planes)))
                    while pending and (len(pending) >= in_flight or pending[0].done()):
                        yield pending[0].result()
                        pending.popleft()
            except Exception:
                # Frames from before a fault are still owed. A failed one among them raises its own error here.
                yield from (future.result() for future in pending)
                raise
            yield from (future.result() for future in pending)

    def _own_copy(self, rgb: Array, depth: Array | None) -> tuple[Array, Array | None]:
        rgb = np.asarray(rgb)
        if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
            raise InputError(f"A frame is uint8 [height, width, 3]; got {rgb.dtype} {list(rgb.shape)}.")
        Size.of(rgb).within_limit()
        # A copy, because cameras reuse their buffers and the result keeps the frame.
        rgb = np.array(rgb[..., ::-1] if self._channel_order == "bgr" else rgb, order="C")
        if depth is not None and not self.info.uses_depth:
            warnings.warn(f"This {self.info.network} model uses colour alone, and ignores depth.", stacklevel=3)
        return rgb, self._metres(depth, rgb) if self.info.uses_depth else None

    def _metres(self, depth: Array | None, rgb: Array) -> Array | None:
        if depth is None:
            if self.info.needs_depth:
                raise InputError(f"This {self.info.network} model was trained with depth, and needs it.")
            return None
        depth = np.asarray(depth)
        if depth.shape not in (rgb.shape[:2], (*rgb.shape[:2], 1)):
            raise InputError(f"Depth has shape {depth.shape} and colour {rgb.shape}. Align depth to the colour image.")
        metres = self._to_metres(depth.reshape(rgb.shape[:2]))
        if self.info.needs_depth and not metres.any():
            raise InputError(f"The depth is all holes, and this {self.info.network} model was not trained for that.")
        return metres

    def label(self, rgb: Array, metres: Array | None) -> Result:
        """Label a frame that is already red first and in metres, as records give it, without checks."""
        size = Size.of(rgb)
        taken = self.frame_size or size
        inputs = {"rgb": resize_smooth(rgb, taken)[None]}
        if self.info.uses_depth:
            depth = np.zeros(taken[::-1], np.float32) if metres is None else resize_nearest(metres, taken)
            inputs["depth"] = depth[None]
        maps = {name: resize_nearest(output[0], size) for name, output in self._backend.run(inputs).items()}
        return Result(maps["labels"], maps.get("confidence"), rgb, self.classes)
