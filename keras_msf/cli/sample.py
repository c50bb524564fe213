"""`msf sample`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from keras_msf import sources
from keras_msf.cli import inputs, prelabelling
from keras_msf.cli.arguments import DepthUnit, MinConfidence, Rotate, Threads
from keras_msf.cli.loading import load_segmenter
from keras_msf.core import DepthUse, InputError
from keras_msf.labelling import sampling
from keras_msf.labelling.folder import LabellingFolder
from keras_msf.runtime import backends
from keras_msf.sources.stream import Request


def sample(
    source: inputs.Source,
    out: Annotated[Path, Option(help="The folder for rgb/ and depth/. Give it again to add frames unlike its own.")],
    frames: Annotated[int, Option(min=1, max=sampling.MAX_FRAMES, help="How many frames to add.")] = 20,
    prelabel: Annotated[
        str | None, Option(metavar="MODEL", help="Also write this model's labels, for you to correct.")
    ] = None,
    tool: prelabelling.Tool = None,
    min_confidence: MinConfidence = 0.0,
    rotate: Rotate = 0,
    depth: inputs.Depth = None,
    depth_unit: DepthUnit = None,
    rgb_topic: inputs.RgbTopic = None,
    depth_topic: inputs.DepthTopic = None,
    max_gap_ms: inputs.MaxGapMs = 50.0,
    assume_registered: inputs.AssumeRegistered = False,
    threads: Threads = None,
) -> None:
    """Choose sharp, varied frames to label from images, video, a camera or a ROS bag."""
    sources.kind_of(source)
    if not prelabel and (tool or min_confidence):
        raise InputError("`tool=` and `min_confidence=` apply to pre-labels. Give `prelabel=MODEL` too.")
    tool, folder = prelabelling.checked_tool(tool), LabellingFolder(out)
    info = backends.describe(prelabel) if prelabel else None
    request = Request(
        DepthUse.REQUIRED if info and info.needs_depth else DepthUse.OPTIONAL,
        depth=depth,
        depth_unit=depth_unit,
        rgb_topic=rgb_topic,
        depth_topic=depth_topic,
        max_gap_ms=max_gap_ms,
        assume_registered=assume_registered,
        paired_only=True,
    )
    with inputs.open_stream(source, request, rotate) as stream:
        segmenter = load_segmenter(prelabel, threads, min_confidence=min_confidence) if prelabel else None
        prelabeller = prelabelling.prelabeller(segmenter, tool) if segmenter else None
        written = sampling.sample(stream, folder, frames, prelabeller)
    prelabelling.print_summary(folder, written)
