"""`msf evaluate` and `predict`."""

import json
import signal
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from keras_msf import progress, streams
from keras_msf.cli.arguments import AnyModel, AsJson, Delegate, DepthUnit, RecordsFolder, Threads, parse_scales
from keras_msf.cli.quiet import silence_opencv, start_for
from keras_msf.cli.tables import print_table
from keras_msf.frames.text import printable
from keras_msf.streams.stream import Request

_MEANS = {
    "miou": "mIoU",
    "pixel_accuracy": "pixel accuracy",
    "mean_accuracy": "mean accuracy",
    "mean_iiou": "iIoU",
    "category_miou": "category IoU",
    "category_mean_iiou": "category iIoU",
}


def evaluate(
    model: AnyModel,
    records: RecordsFolder,
    split: Annotated[str | None, Option(help="By default test, or val where there is none.")] = None,
    flip: Annotated[bool, Option("--flip", help="Average with the mirrored frame.")] = False,
    scales: Annotated[str, Option(help="Average over these multiples of the working size, as in 0.75,1,1.25.")] = "1",
    report: Annotated[Path | None, Option(help="Write this HTML page: confusion matrix and worst frames.")] = None,
    include_trained: Annotated[
        bool, Option("--include-trained", help="Also score frames that the model trained on, to see how it fits them.")
    ] = False,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Score a model at the labels' own resolution."""
    factors = parse_scales(scales)

    start_for(model)
    from keras_msf.data.records import Records
    from keras_msf.inference import evaluation
    from keras_msf.inference.segmenter import Segmenter

    data = Records(records)
    scores = evaluation.evaluate(Segmenter(model, threads=threads), data, split, flip, factors, report, include_trained)
    if report:
        progress.say(f"Wrote {report}")
    if as_json:
        print(json.dumps(scores, indent=2))
        return
    print_table(scores, "class")
    print_table(scores, "category")
    means = (f"{name} {scores[key]:.2%}" for key, name in _MEANS.items() if scores.get(key) is not None)
    note = "of which it trained on" if include_trained else "more are left out: it trained on them"
    trained = f" ({scores['trained_frames']} {note})" if scores["trained_frames"] else ""
    print(f"{scores['split']}, {scores['frames']} frames{trained}: {', '.join(means)}")


def predict(
    model: AnyModel,
    source: Annotated[
        str,
        Argument(
            metavar="INPUT",
            help="An image, a folder, a pattern such as 'run/*-color.png', a video, a camera's number, or a ROS bag.",
        ),
    ],
    out: Annotated[Path, Option(help="Gets labels/ and overlays/.")],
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
        bool, Option("--assume-registered", help="Use a bag's depth though its camera_info or frame differs.")
    ] = False,
    threads: Threads = None,
    delegate: Delegate = None,
) -> None:
    """Label images, video, a camera or a ROS bag, and draw the labels over them."""
    from keras_msf.inference import prediction
    from keras_msf.inference.segmenter import Segmenter

    # Before the model, which is slow to load.
    streams.kind_of(source)
    silence_opencv()
    start_for(model)
    segmenter = Segmenter(model, threads=threads, delegate=delegate)
    request = Request(
        segmenter.info.depth,
        depth=depth,
        depth_unit=depth_unit,
        rgb_topic=rgb_topic,
        depth_topic=depth_topic,
        max_gap_ms=max_gap_ms,
        assume_registered=assume_registered,
    )
    # A supervisor's stop must finish the video, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with streams.open_stream(source, request) as stream:
        written = prediction.predict(segmenter, stream, out, confidence, video, max_frames)
    print(printable(f"Wrote {' and '.join(map(str, written))}"))
