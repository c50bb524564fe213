"""Turning a stream's frames upright, for a camera that is mounted on its side or upside down."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from keras_msf.core import Array
from keras_msf.sources.stream import LazyFrame, Stream


def _turned_intrinsics(lens: Mapping[str, float]) -> dict[str, float]:
    centre = {"cx": lens["height"] - 1 - lens["cy"], "cy": lens["cx"]}
    return {"width": lens["height"], "height": lens["width"], "fx": lens["fy"], "fy": lens["fx"], **centre}


def rotated(stream: Stream, degrees: int) -> Stream:
    """Rotate colour, depth and intrinsics clockwise, by a multiple of 90 degrees."""
    if not (turns := degrees // 90 % 4):
        return stream

    def turn(image: Array) -> Array:
        return np.rot90(image, -turns).copy()

    def turn_frame(frame: LazyFrame) -> LazyFrame:
        def read() -> tuple[Array, Array | None]:
            rgb, metres = frame.read()
            return turn(rgb), None if metres is None else turn(metres)

        return LazyFrame(frame.name, read, frame.number)

    lens = stream.intrinsics
    for _ in range(turns):
        lens = lens and _turned_intrinsics(lens)
    frames = map(turn_frame, stream.frames)
    return replace(stream, frames=frames, intrinsics=lens, skipping=lambda step: map(turn_frame, stream.every(step)))
