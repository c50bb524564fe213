"""One call that labels a frame, for every form of a model."""

import copy
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from keras_msf.core import VOID, Array, Classes, InputError, Size, check_choice
from keras_msf.core.depth import DepthConverter, DepthUnit
from keras_msf.core.scores import confidence_byte
from keras_msf.core.threads import map_ahead
from keras_msf.export.contract import run_frame
from keras_msf.imaging import drawing
from keras_msf.runtime.backends import check_averaging, open_backend
from keras_msf.runtime.camera_faults import CameraFaults

_TURNS = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}


@dataclass(frozen=True)
class Result:
    """One labelled frame, as `Segmenter` returns it.

    Attributes:
        labels: Each pixel's class id, uint8 [H, W]. It is 255, void, below `min_confidence` and in a faulty frame.
        confidence: The probability of that class, uint8 [H, W], with 255 for certain. It is None from a server
            that was sent JPEG or PNG.
        rgb: A copy of the frame, red first.
        classes: The names and colours of the class ids.

    Example:
        >>> result = msf.Segmenter(model)(rgb, depth)
        >>> name = result.classes[result.labels[24, 32]]
        >>> confident = result.confidence > 200
        >>> result.overlay().shape
        (48, 64, 3)
    """

    labels: Array
    confidence: Array | None
    rgb: Array
    classes: Classes

    def overlay(self, opacity: float = 0.5) -> Array:
        """Draw the class colours over the frame.

        Args:
            opacity: From 0 for the frame alone to 1 for the colours alone.

        Returns:
            A uint8 [H, W, 3] image, red first.
        """
        return drawing.overlay(self.rgb, self.labels, self.classes, opacity)


class Segmenter:
    """Labels frames of any size, with any form of a model. A `.tflite` or `.onnx` file needs no TensorFlow.

    A frame that is all black or all saturated comes out as void, 255, with a confidence of 0.

    Args:
        model: A network, a preset, a run directory, a `.keras` file, an export directory, a SavedModel, a `.tflite`
            or `.onnx` file, or `grpc://HOST:PORT/NAME`.
        depth_unit: "mm", "m", "tum", "l515", "d405", or metres per count. Without it, float depth is taken as metres
            and integer depth is refused.
        channel_order: "rgb", or "bgr" for OpenCV's frames.
        threads: CPU threads. By default, one for each core.
        delegate: For a `.tflite` file: "gpu", "npu", the path of a LiteRT delegate's library, or what `load_delegate`
            returns. For an `.onnx` file: "cpu", "cuda" or "tensorrt", and by default the fastest that is installed.
        min_confidence: From 0 to 1. Pixels whose class has a lower probability become void.
        rotate: The clockwise degrees that make the camera's image upright: 0, 90, 180 or 270. Results are turned
            back, so that they fit the frame as it was given.
        live: Whether the frames come from a camera. Five the same in a row then mean that it has frozen, and give void.

    Attributes:
        classes: The model's class names and colours.
        info: Its network's name, classes, working size and use of depth.
        frame_size: A `.tflite` or `.onnx` file's input (width, height), to which frames are resized. Otherwise None.

    Example:
        >>> segmenter = msf.Segmenter(model)
        >>> labels = segmenter(rgb, depth).labels
        >>> labels.shape, labels.dtype.name
        ((48, 64), 'uint8')
    """

    def __init__(
        self,
        model: Any,
        depth_unit: DepthUnit | None = None,
        channel_order: str = "rgb",
        threads: int | None = None,
        delegate: Any = None,
        min_confidence: float = 0.0,
        rotate: int = 0,
        live: bool = False,
    ) -> None:
        check_options(min_confidence, rotate)
        self._min_confidence, self._rotate = confidence_byte(min_confidence), rotate % 360
        self._faults = CameraFaults(live)
        self._channel_order = channel_order.lower()
        check_choice("channel order", self._channel_order, ("rgb", "bgr"))
        if threads is not None and threads < 1:
            raise InputError(f"threads must be at least 1; got {threads}.")
        self._to_metres = DepthConverter(depth_unit)
        self.backend = open_backend(model, threads, delegate)
        self.info = self.backend.info
        self.classes = self.info.classes
        self.frame_size = self.backend.frame_size

    def __call__(self, rgb: Array, depth: Array | None = None) -> Result:
        """Label one frame.

        Args:
            rgb: uint8 [H, W, 3].
            depth: [H, W] or [H, W, 1] in `depth_unit`, aligned to `rgb`. 0, NaN and infinities mean missing.

        Returns:
            The labels and confidence, at the frame's size.
        """
        return self._label_safely(*self._checked_frame(rgb, depth))

    def stream(self, frames: Iterable[Array | tuple[Array, Array | None]], in_flight: int = 2) -> Iterator[Result]:
        """Label frames in order, sending the next ones while a server works on the first.

        Args:
            frames: `rgb` arrays, or `(rgb, depth)` tuples.
            in_flight: How many frames may be in progress at once.

        Returns:
            An iterator with a result for each frame. If `frames` raises an error, the earlier results come first.
        """
        if in_flight < 1:
            raise InputError(f"in_flight must be at least 1; got {in_flight}.")
        copies = (
            self._checked_frame(*frame) if isinstance(frame, tuple) else self._checked_frame(frame) for frame in frames
        )
        return map_ahead(
            lambda frame: self._label_safely(*frame), copies, in_flight, ahead=in_flight - 1, low_latency=True
        )

    def label(self, rgb: Array, metres: Array | None) -> Result:
        """Label a frame as `Records.frames` gives it, without checks or conversion. No pixel becomes void.

        Args:
            rgb: uint8 [H, W, 3], red first.
            metres: float32 [H, W], or None.

        Returns:
            The labels and confidence, at the frame's size.
        """
        upright = _rotated(rgb, self._rotate), None if metres is None else _rotated(metres, self._rotate)
        maps = {name: _rotated(plane, -self._rotate) for name, plane in run_frame(self.backend, *upright).items()}
        return Result(maps["labels"], maps.get("confidence"), rgb, self.classes)

    def _label_safely(self, rgb: Array, metres: Array | None, is_faulty: bool) -> Result:
        if is_faulty:
            return Result(np.full(rgb.shape[:2], VOID, np.uint8), np.zeros(rgb.shape[:2], np.uint8), rgb, self.classes)
        result = self.label(rgb, metres)
        if not self._min_confidence:
            return result
        if result.confidence is None:
            raise InputError("A server that is sent JPEG or PNG gives no confidence, which `min_confidence=` needs.")
        return replace(result, labels=result.labels | (result.confidence < self._min_confidence) * np.uint8(VOID))

    def _checked_frame(self, rgb: Array, depth: Array | None = None) -> tuple[Array, Array | None, bool]:
        rgb, metres = self._checked_copy(rgb, depth)
        return rgb, metres, self._faults.is_faulty(rgb)

    def averaged(self, flip: bool, scales: Sequence[float]) -> "Segmenter":
        """Add test-time augmentation to a Keras model.

        Args:
            flip: Whether to average with the mirrored frame.
            scales: Up to 8 multiples of the working size to average over, each from 0.25 to 4.

        Returns:
            A slower copy of this segmenter.
        """
        network: Any = getattr(self.backend, "network", None)
        check_averaging(network is not None, scales)
        from keras_msf.runtime.backends.keras_model import AveragedNetwork

        clone = copy.copy(self)
        clone.backend = AveragedNetwork(network, flip, scales)
        return clone

    def for_metres(self) -> "Segmenter":
        """Ignore `depth_unit`, for frames whose depth is already converted.

        Returns:
            A copy of this segmenter that takes metres.
        """
        clone = copy.copy(self)
        clone._to_metres = DepthConverter("m")
        return clone

    def trained_on(self) -> Array:
        """List the model's training frames, which `evaluate` leaves out of its scores.

        Returns:
            A fingerprint for each frame. It is empty if the model does not list them.
        """
        return self.backend.trained_on()

    def _checked_copy(self, rgb: Array, depth: Array | None = None) -> tuple[Array, Array | None]:
        rgb = np.asarray(rgb)
        if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
            raise InputError(f"A frame must be uint8 [height, width, 3]; got {rgb.dtype} {list(rgb.shape)}.")
        Size.of(rgb).within_limit()
        # A copy, because cameras reuse their buffers and the result keeps the frame.
        rgb = cv2.cvtColor(rgb, cv2.COLOR_BGR2RGB) if self._channel_order == "bgr" else np.array(rgb, order="C")
        if depth is None:
            if self.info.needs_depth:
                raise InputError(f"This {self.info.network} model was trained with depth, and needs it.")
            return rgb, None
        if not self.info.uses_depth:
            # Not logged, because a warning shows once and not for every frame.
            warnings.warn(f"This {self.info.network} model uses colour alone, and ignores depth.", stacklevel=3)
            return rgb, None
        metres = self._to_metres(aligned_depth(depth, Size.of(rgb)))
        if self.info.needs_depth and not metres.any():
            raise InputError(f"The depth is all holes, and this {self.info.network} model was not trained for that.")
        return rgb, metres


def check_options(min_confidence: float, rotate: int) -> None:
    if not 0 <= min_confidence <= 1:
        raise InputError(f"`min_confidence=` is a probability, from 0 to 1; got {min_confidence}.")
    if rotate % 90:
        raise InputError(f"`rotate=` must be 0, 90, 180 or 270 degrees; got {rotate}.")


def _rotated(image: Array, degrees: int) -> Array:
    return cv2.rotate(image, _TURNS[degrees % 360]) if degrees else image


def aligned_depth(depth: Array, size: Size) -> Array:
    """Return [H, W] or [H, W, 1] depth as [H, W], or refuse it if the frame has another size."""
    depth, shape = np.asarray(depth), size[::-1]
    if depth.shape not in (shape, (*shape, 1)):
        raise InputError(f"Depth has shape {depth.shape} and the frame {shape}. Align depth to the colour image.")
    return depth.reshape(shape)
