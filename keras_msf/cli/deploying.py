"""`msf export`, `serve` and `demo`."""

import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from keras_msf.cli import allocator
from keras_msf.cli.arguments import parse_size
from keras_msf.cli.quiet import start_tensorflow


def export(
    model: Annotated[Path, Argument(metavar="MODEL", help="A preset, run directory or .keras file.")],
    out: Annotated[Path, Option(help="The export directory. Each export adds a SavedModel version.")],
    records: Annotated[Path | None, Option(help="Frames to calibrate and check on. By default, the run's.")] = None,
    frame_size: Annotated[
        str | None, Option(metavar="WxH", help="The camera's size, for TFLite. By default, the records'.")
    ] = None,
    size: Annotated[
        str | None, Option(metavar="WxH", help="Another working size. A smaller one is faster and less accurate.")
    ] = None,
    max_int8_loss: Annotated[float, Option(min=0, help="The most mIoU points that int8 may lose.")] = 2.0,
) -> None:
    """Write a SavedModel and float and int8 TFLite files, each checked against the Keras model."""
    camera, working_size = parse_size(frame_size), parse_size(size)

    start_tensorflow()
    from keras_msf.export.exporter import export_model

    # A supervisor's stop then removes the unfinished files, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    report = export_model(model, out, records, camera, max_int8_loss, working_size)
    for path, check in report["files"].items():
        score = f", mIoU {check['miou']:.1%} on {report['checked_on']['frames']} val frames" if "miou" in check else ""
        print(f"{out / path}: agrees with Keras on {check['agreement']:.3%} of pixels{score}")


def serve(
    folder: Annotated[Path, Argument(metavar="DIR", help="An export directory or a SavedModel.")],
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8500,
    name: Annotated[str, Option(help="The model's name in requests.")] = "msf",
    host: Annotated[str, Option(help="The address to listen on. There is no authentication.")] = "127.0.0.1",
) -> None:
    """Serve the newest SavedModel version over TF Serving's gRPC API, and take up newer ones."""
    start_tensorflow()
    from keras_msf.inference.server import Server

    allocator.keep_freed_memory()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Nothing is printed on the way out: a supervisor may have closed the pipe once it had the address.
    with suppress(KeyboardInterrupt), Server(folder, port, name, host) as server:
        print(f"Serving version {server.version} at {server.url}", flush=True)
        server.wait()


def demo(
    out: Annotated[Path, Option(help="The folder for everything that the demo makes.")] = Path("msf-demo"),
    epochs: Annotated[int, Option(min=1, help="Passes over the training rooms.")] = 12,
) -> None:
    """Render rooms, then train, export, serve and predict. Downloads nothing."""
    start_tensorflow()
    from keras_msf.demo import run_demo

    outcome = run_demo(out, epochs)
    for name, miou in outcome.miou.items():
        print(f"{name}: {miou:.1%} mIoU on rooms it has not seen")
    print(f"Look at {outcome.picture} (colour, depth, truth, prediction)")
