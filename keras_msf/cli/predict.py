"""`msf predict`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from keras_msf import sources
from keras_msf.cli import inputs, prelabelling
from keras_msf.cli.arguments import AnyModel, Delegate, DepthUnit, MinConfidence, Rotate, Threads
from keras_msf.cli.loading import load_for_frames, load_segmenter
from keras_msf.core import InputError
from keras_msf.core.text import printable
from keras_msf.labelling import sampling
from keras_msf.labelling.folder import MANIFEST, LabellingFolder
from keras_msf.runtime import backends, prediction
from keras_msf.runtime.segmenter import Segmenter
from keras_msf.sources.stream import Request


def predict(
    model: AnyModel,
    source: inputs.Source,
    out: Annotated[Path, Option(help="The folder for labels/ and overlays/.")],
    depth: inputs.Depth = None,
    depth_unit: DepthUnit = None,
    confidence: Annotated[bool, Option("--confidence", help="Also write confidence/, where 255 is certain.")] = False,
    video: Annotated[bool, Option("--video", help="Write the overlays as one MP4 file.")] = False,
    prelabel: Annotated[
        bool, Option("--prelabel", help="Write the frames and labels to correct instead, as msf sample does.")
    ] = False,
    tool: prelabelling.Tool = None,
    min_confidence: MinConfidence = 0.0,
    rotate: Rotate = 0,
    max_frames: Annotated[int | None, Option(min=1, help="Stop after this many. Ctrl-C also stops a camera.")] = None,
    rgb_topic: inputs.RgbTopic = None,
    depth_topic: inputs.DepthTopic = None,
    max_gap_ms: inputs.MaxGapMs = 50.0,
    assume_registered: inputs.AssumeRegistered = False,
    threads: Threads = None,
    delegate: Delegate = None,
) -> None:
    """Label images, video, a camera or a ROS bag, and draw the labels over them."""
    live = sources.kind_of(source) == "camera"
    if prelabel and (confidence or video):
        raise InputError("`prelabel=True` writes files for a labelling tool. Leave out `confidence=` and `video=`.")
    if tool and not prelabel:
        raise InputError("`tool=` applies to pre-labels. Give `prelabel=True` too.")
    if (out / MANIFEST).exists() and not prelabel:
        fault = f"{out} holds frames to label, among which predictions would pass for a person's labels."
        raise InputError(fault, "Give `prelabel=True`, or another `out=`.")
    tool, folder = prelabelling.checked_tool(tool), LabellingFolder(out) if prelabel else None
    # Frames to label are written upright. Other results are turned back, to fit the input.
    options = {"min_confidence": min_confidence, "rotate": 0 if prelabel else rotate, "live": live}
    loaded = None
    if (info := backends.describe(model)) is None:
        loaded = load_segmenter(model, threads, delegate, **options)
        info = loaded.info
    request = Request(
        info.depth,
        depth=depth,
        depth_unit=depth_unit,
        rgb_topic=rgb_topic,
        depth_topic=depth_topic,
        max_gap_ms=max_gap_ms,
        assume_registered=assume_registered,
        paired_only=prelabel,
    )
    with inputs.open_stream(source, request, rotate if prelabel else 0) as stream:

        def load() -> Segmenter:
            count = None if live else stream.length_within(max_frames)
            return loaded or load_for_frames(count, model, threads, delegate, not prelabel, **options)

        if folder:
            prelabeller = prelabelling.prelabeller(load(), tool)
            prelabelling.print_summary(folder, sampling.prelabel_all(stream, folder, prelabeller, max_frames))
        else:
            written = prediction.predict(load, stream, out, confidence, video, max_frames)
            print(printable(f"Wrote {' and '.join(map(str, written))}"))
