"""The INPUT of `predict` and `sample`, and its options."""

import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated

from typer import Argument, Option

from keras_msf import sources
from keras_msf.cli import status
from keras_msf.cli.quiet import silence_opencv
from keras_msf.runtime.segmenter import check_options
from keras_msf.sources.rotation import rotated
from keras_msf.sources.stream import LazyFrame, Request, Stream

Source = Annotated[
    str,
    Argument(
        metavar="INPUT",
        help="An image, a folder, a pattern such as 'run/*-color.png', a video, a camera's number, or a ROS bag.",
    ),
]
Depth = Annotated[str | None, Option(metavar="PATH", help="A depth image, or a folder or pattern with the same names.")]
RgbTopic = Annotated[str | None, Option(help="A bag's colour topic, where it has several.")]
DepthTopic = Annotated[str | None, Option(help="A bag's depth topic, where it has several, or none.")]
MaxGapMs = Annotated[float, Option(min=0, help="How far apart in time colour and depth may be.")]
AssumeRegistered = Annotated[
    bool, Option("--assume-registered", help="Use a bag's depth even if its camera_info or frame differs.")
]


def _ending_status_line(frames: Iterable[LazyFrame]) -> Iterator[LazyFrame]:
    """A camera loop is up once its first frame, which is slow, has been handled."""
    for frame in frames:
        yield frame
        status.stop()


@contextmanager
def open_stream(source: str, request: Request, rotate: int = 0) -> Iterator[Stream]:
    check_options(0, rotate)
    silence_opencv()
    # SIGTERM must finish the files, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with sources.open_stream(source, request) as opened:
        stream = replace(opened, frames=_ending_status_line(opened.frames)) if opened.endless else opened
        yield rotated(stream, rotate)
