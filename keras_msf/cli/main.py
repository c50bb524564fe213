"""The entry point. Commands import TensorFlow only once they need it."""

import sys

import cv2
import typer

from keras_msf.cli import messages, status
from keras_msf.cli.bench import bench
from keras_msf.cli.demo import demo
from keras_msf.cli.evaluate import evaluate
from keras_msf.cli.export import export
from keras_msf.cli.inspect import inspect
from keras_msf.cli.merge import merge
from keras_msf.cli.models import models
from keras_msf.cli.predict import predict
from keras_msf.cli.prepare import prepare
from keras_msf.cli.sample import sample
from keras_msf.cli.serve import serve
from keras_msf.cli.train import train
from keras_msf.core import InputError
from keras_msf.core.text import printable_lines
from keras_msf.core.threads import limited_cores

app = typer.Typer(
    help="Semantic segmentation for robots: from labelled frames to Keras, TF Serving and TFLite.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo, sample, prepare, inspect, train, evaluate, merge, export, predict, serve, bench, models):
    app.command()(command)


@app.callback()
def _show_messages(context: typer.Context) -> None:
    context.with_resource(messages.shown())


def main() -> None:
    # Class names may not fit the terminal's encoding.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if quota := limited_cores():
        cv2.setNumThreads(quota)
    try:
        with status.shown():
            app(prog_name="msf")
    except (InputError, OSError) as error:
        print(messages.with_flags(printable_lines(f"msf: {error}")), file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print("msf: There is not enough memory for this. Use smaller frames.", file=sys.stderr)
        sys.exit(2)
    except ModuleNotFoundError as error:
        remedy = (
            "A robot's installation runs exported files and servers only. For the rest, install with: pip install ."
        )
        if sys.version_info < (3, 11):  # noqa: UP036
            remedy += " (on Python 3.11 or newer)"
        elif error.name == "jax":
            remedy = "Install it with: pip install jax"
        print(f"msf: This needs {error.name}, which is not installed. {remedy}", file=sys.stderr)
        sys.exit(2)
