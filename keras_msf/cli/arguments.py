"""Arguments that several commands share, and their parsing."""

import re
from pathlib import Path
from typing import Annotated

import typer

from keras_msf.core import InputError, Size
from keras_msf.core.depth import UNITS_IN_WORDS

AnyModel = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="A preset, run directory, .keras file, export, SavedModel, .tflite or .onnx file, or grpc://HOST:PORT/NAME.",
    ),
]
RecordsFolder = Annotated[Path, typer.Argument(metavar="RECORDS", help="A folder made by msf prepare.")]
DepthUnit = Annotated[str | None, typer.Option(help=f"The unit of depth: {UNITS_IN_WORDS}.")]
Threads = Annotated[int | None, typer.Option(min=1, help="CPU threads. By default, one for each core.")]
Delegate = Annotated[
    str | None,
    typer.Option(
        help="For .tflite: gpu, npu or a delegate's library. For .onnx: cpu, cuda or tensorrt; by default the best."
    ),
]
MinConfidence = Annotated[
    float, typer.Option(min=0, max=1, help="Pixels whose class has a lower probability become void, 255.")
]
Rotate = Annotated[int, typer.Option(help="Clockwise degrees that make the camera's image upright: 90, 180 or 270.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON alone on standard output.")]

_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


def parse_size(text: str | None) -> Size | None:
    return None if text is None else Size.parse(text)


def parse_scales(text: str) -> list[float]:
    try:
        return [float(scale) for scale in text.replace(",", " ").split()]
    except ValueError as error:
        raise InputError(f"{text!r} is not a list of scales. Write it like 0.75,1,1.25.") from error


def parse_seconds(text: str | None) -> float | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|m|min|h|)", text.strip().lower())
    if not match:
        raise InputError(f"{text!r} is not a length of time. Write it like 90s, 40m or 1.5h.")
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]]
