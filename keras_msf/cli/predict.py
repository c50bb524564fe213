"""`msf predict`."""

import signal
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from keras_msf import sources
from keras_msf.cli import status
from keras_msf.cli.arguments import AnyModel, Delegate, DepthUnit, Threads
from keras_msf.cli.loading import load_segmenter
from keras_msf.cli.quiet import silence_opencv
from keras_msf.core.text import printable
from keras_msf.runtime import backends, prediction
from keras_msf.sources.stream import LazyFrame, Request


def _ending_status_line(frames: Iterable[LazyFrame]) -> Iterator[LazyFrame]:
    """A camera loop is up once its first frame, which is slow, has been labelled."""
    for frame in frames:
        yield frame
        status.stop()


def predict(
    model: AnyModel,
    source: Annotated[
        str,
        Argument(
            metavar="INPUT",
            help="An image, a folder, a pattern such as 'run/*-color.png', a video, a camera's number, or a ROS bag.",
        ),
    ],
    out: Annotated[Path, Option(help="The folder for labels/ and overlays/.")],
    depth: Annotated[
        str | None, Option(metavar="PATH", help="A depth image, or a folder or pattern with the same names.")
    ] = None,
    depth_unit: DepthUnit = None,
    confidence: Annotated[bool, Option("--confidence", help="Also write confidence/, where 255 is certain.")] = False,
    video: Annotated[bool, Option("--video", help="Write the overlays as one MP4 file.")] = False,
    max_frames: Annotated[int | None, Option(min=1, help="Stop after this many. Ctrl-C also stops a camera.")] = None,
    rgb_topic: Annotated[str | None, Option(help="A bag's colour topic, where it has several.")] = None,
    depth_topic: Annotated[str | None, Option(help="A bag's depth topic, where it has several, or none.")] = None,
    max_gap_ms: Annotated[float, Option(min=0, help="How far apart in time colour and depth may be.")] = 50.0,
    assume_registered: Annotated[
        bool, Option("--assume-registered", help="Use a bag's depth even if its camera_info or frame differs.")
    ] = False,
    threads: Threads = None,
    delegate: Delegate = None,
) -> None:
    """Label images, video, a camera or a ROS bag, and draw the labels over them."""
    sources.kind_of(source)
    silence_opencv()
    load = cache(lambda: load_segmenter(model, threads, delegate))
    info = backends.describe(model) or load().info
    request = Request(
        info.depth,
        depth=depth,
        depth_unit=depth_unit,
        rgb_topic=rgb_topic,
        depth_topic=depth_topic,
        max_gap_ms=max_gap_ms,
        assume_registered=assume_registered,
    )
    # SIGTERM must finish the video, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with sources.open_stream(source, request) as stream:
        if stream.endless:
            stream = replace(stream, frames=_ending_status_line(stream.frames))
        written = prediction.predict(load, stream, out, confidence, video, max_frames)
    print(printable(f"Wrote {' and '.join(map(str, written))}"))
