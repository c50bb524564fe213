"""Frames from a video file or a camera, through OpenCV."""

import itertools
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NoReturn

import cv2

from keras_msf.core import Array, InputError, Size, logger
from keras_msf.sources.newest import newest
from keras_msf.sources.stream import DEFAULT_FPS, LazyFrame, Stream

SUFFIXES = frozenset({
    ".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".mts", ".wmv", ".flv", ".ogv", ".3gp",
    ".h264", ".h265", ".hevc", ".mjpeg", ".mjpg",
})  # fmt: skip
# OpenCV fails alike at a damaged frame and at the end.
_MAX_FAILURES_IN_A_ROW = 100
# Containers give their length only roughly.
_MIN_FRACTION_READ = 0.9
_MAX_FPS = 1000


def _to_rgb(bgr: Array) -> tuple[Array, None]:
    return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), None


@contextmanager
def _opened(capture: cv2.VideoCapture, refusal: str) -> Iterator[float]:
    """Yield the frame rate."""
    try:
        if not capture.isOpened():
            raise InputError(refusal)
        Size(int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))).within_limit()
        fps = capture.get(cv2.CAP_PROP_FPS)
        yield fps if 0 < fps < _MAX_FPS else DEFAULT_FPS
    finally:
        capture.release()


def _damaged() -> NoReturn:
    raise InputError("the frame is damaged.")


def _file_frames(capture: cv2.VideoCapture, path: Path, length: int, step: int = 1) -> Iterator[LazyFrame]:
    done = 0
    for index in itertools.count():
        # Every frame must be decoded, but only those that are wanted need their colours converted.
        is_whole, frame = (capture.grab(), None) if index % step else capture.read()
        if is_whole:
            yield from (LazyFrame(f"{path.stem}_{lost:06d}", _damaged, lost) for lost in range(done, index))
            if frame is not None:
                yield LazyFrame(f"{path.stem}_{index:06d}", partial(_to_rgb, frame), index)
            done = index + 1
        elif index - done > _MAX_FAILURES_IN_A_ROW:
            break
    if not done:
        raise InputError(f"{path} has no frame that can be read.")
    if done < _MIN_FRACTION_READ * length:
        logger.warning(f"{path} ended after {done:,} of the {length:,} frames in its header. It may be truncated.")


def opencv_path(path: Path) -> str:
    """An absolute path is never taken for a URL. One that is not UTF-8 would crash OpenCV."""
    text = str(path.absolute())
    if text.encode(errors="replace").decode() != text:
        raise InputError(f"{text!a} has letters that are not UTF-8, which OpenCV cannot take. Rename it.")
    return text


@contextmanager
def open_file(path: Path) -> Iterator[Stream]:
    capture = cv2.VideoCapture(opencv_path(path), cv2.CAP_FFMPEG)
    with _opened(capture, f"{path} cannot be read as a video. It is damaged, or its codec is not supported.") as fps:
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        length = max(0, int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))
        frames = partial(_file_frames, capture, path, length)
        yield Stream(path.stem, str(path.resolve()), frames(), length or None, fps, skipping=frames)


def _camera_frames(capture: cv2.VideoCapture, index: int, name: str) -> Iterator[LazyFrame]:
    for count in itertools.count():
        if (frame := capture.read()[1]) is None:
            raise InputError(f"Camera {index} stopped after {count:,} frames.", "Check its cable.")
        yield LazyFrame(f"{name}_{count:06d}", partial(_to_rgb, frame), count)


@contextmanager
def open_camera(index: int) -> Iterator[Stream]:
    capture = cv2.VideoCapture(index)
    refusal = f"Camera {index} cannot be opened. Check that it is plugged in, not in use, and that you have permission."
    with _opened(capture, refusal) as fps:
        # A camera's frames cannot be read again, so one session's output must not replace another's.
        name = f"camera{index}_{time.strftime('%Y%m%d-%H%M%S')}"
        with closing(newest(_camera_frames(capture, index, name))) as frames:
            yield Stream(name, name, frames, fps=fps, endless=True)
