"""`msf bench`."""

import json
from typing import Annotated

from typer import Option

from keras_msf.cli.arguments import AnyModel, AsJson, Delegate, Threads, parse_size
from keras_msf.cli.loading import load_segmenter


def bench(
    model: AnyModel,
    frame_size: Annotated[
        str | None, Option(metavar="WxH", help="By default a .tflite or .onnx file's own, or else 640x480.")
    ] = None,
    runs: Annotated[int, Option(min=1, help="Frames to time.")] = 100,
    threads: Threads = None,
    delegate: Delegate = None,
    as_json: AsJson = False,
) -> None:
    """Measure the latency from frame to labels, and this process's peak memory."""
    from keras_msf.evaluation import bench as timing

    size = parse_size(frame_size)
    report = timing.bench(load_segmenter(model, threads, delegate), size, runs)
    line = (
        "{frame_size[width]}x{frame_size[height]}: p50 {p50_ms:.1f} ms, p95 {p95_ms:.1f} ms, {fps:.1f} frames a second"
    )
    if report["peak_memory_mb"]:
        line += ", peak memory {peak_memory_mb:.0f} MB"
    print(json.dumps(report, indent=2) if as_json else line.format_map(report))
