"""`msf export`."""

import signal
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from keras_msf.cli.arguments import parse_size
from keras_msf.cli.quiet import start_tensorflow


def export(
    model: Annotated[Path, Argument(metavar="MODEL", help="A preset, run directory or .keras file.")],
    out: Annotated[Path, Option(help="The export directory. Each export adds a SavedModel version.")],
    records: Annotated[Path | None, Option(help="Frames to calibrate and check on. By default, the run's.")] = None,
    frame_size: Annotated[
        str | None, Option(metavar="WxH", help="The camera's size, for TFLite and ONNX. By default, the records'.")
    ] = None,
    size: Annotated[
        str | None, Option(metavar="WxH", help="Another working size. A smaller one is faster and less accurate.")
    ] = None,
    max_int8_loss: Annotated[float, Option(min=0, help="The most mIoU points that int8 may lose.")] = 2.0,
    onnx: Annotated[bool, Option("--onnx", help="Also write float and int8 ONNX, for x86 or a Jetson.")] = False,
    npu: Annotated[bool, Option("--npu", help="Also write fully 8-bit TFLite, of a convolutional network.")] = False,
    compat: Annotated[bool, Option("--compat", help="Also write int8 TFLite for tflite-runtime 2.14.")] = False,
) -> None:
    """Write a SavedModel and float and int8 TFLite files, each checked against the Keras model."""
    from keras_msf.core import catalog
    from keras_msf.data.records.store import Records
    from keras_msf.export import directory, frames

    camera, working_size = parse_size(frame_size), parse_size(size)
    directory.check_folder(out)
    info = catalog.describe(model)
    directory.chosen_targets(out, info, onnx=onnx, npu=npu, compat=compat)
    if records:
        frames.check_records(Records(records), info)

    start_tensorflow()
    from keras_msf.export.exporter import export_model

    # SIGTERM then removes the unfinished files, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    report = export_model(model, out, records, camera, max_int8_loss, working_size, onnx, npu, compat)
    for path, check in report["files"].items():
        score = f", mIoU {check['miou']:.1%} on {report['checked_on']['frames']} val frames" if "miou" in check else ""
        print(f"{out / path}: agrees with Keras on {check['agreement']:.3%} of pixels{score}")
