"""`msf demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from keras_msf.cli.quiet import start_tensorflow
from keras_msf.core import runs, storage


def demo(
    out: Annotated[Path, Option(help="The folder for everything that the demo makes.")] = Path("msf-demo"),
    epochs: Annotated[int, Option(min=1, help="Passes over the training rooms.")] = 12,
) -> None:
    """Render rooms, then train, export, serve and predict. Downloads nothing."""
    storage.check_output_folder(out, runs.DEMO_MARKER)
    start_tensorflow()
    from keras_msf.demo import PICTURE, run_demo

    for name, miou in run_demo(out, epochs).items():
        print(f"{name}: {miou:.1%} mIoU on rooms it has not seen")
    print(f"Look at {out / PICTURE} (colour, depth, truth, prediction)")
