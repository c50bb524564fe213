"""Time each command from its start to its end, on the least work that it can be given.

python benchmarks/start_up.py EXPORT NYUV2_RECORDS

EXPORT is from `msf export msfnet-fast.nyuv2 --onnx`. Each split gets one frame. A server is timed until it answers.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import results
from commands import write_frames
from interfaces import served
from PIL import Image

from keras_msf.data.records.store import Records

PRESET = "msfnet-fast.nyuv2"


def seconds(arguments: list[object], folder: str) -> float:
    started, command = time.perf_counter(), [sys.executable, "-m", "keras_msf", *map(str, arguments)]
    subprocess.run(command, check=True, cwd=folder, env=os.environ | {"MSF_CACHE": folder}, capture_output=True)
    return round(time.perf_counter() - started, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("export", "records"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    arguments = parser.parse_args()
    export, source = arguments.export, Records(arguments.records)
    frames = {split: [next(source.frames(split))] for split in ("train", "val", "test")}
    photo = ["photo.jpg", "--out", "labels"]
    commands: dict[str, list[object]] = {
        "msf --help": ["--help"],
        "msf models": ["models"],
        "msf predict, int8 TFLite": ["predict", export / "model_int8.tflite", *photo],
        "msf predict, int8 ONNX": ["predict", export / "model_int8.onnx", *photo],
        "msf predict, SavedModel": ["predict", export, *photo],
        "msf predict, a preset's first use": ["predict", PRESET, *photo],
        "msf predict, its later uses": ["predict", PRESET, *photo],
        "msf sample": ["sample", "photo.jpg", "--out", "frames", "--frames", 1],
        "msf prepare": ["prepare", "dataset", "--out", "records", "--depth-unit", "mm"],
        "msf inspect": ["inspect", "records"],
        "msf train, one step": ["train", "records", "--out", "run", "--steps", 1, "--views", 1],
        "msf evaluate, int8 TFLite": ["evaluate", export / "model_int8.tflite", "records"],
        "msf bench": ["bench", export / "model_int8.tflite", "--runs", 1],
        "msf merge": ["merge", PRESET, "groups.yaml", "--out", "merged.keras"],
        "msf export": ["export", PRESET, "--out", "export"],
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "groups.yaml").write_text("floor: [floor]\nother: '*'\n")
        Image.fromarray(frames["test"][0].rgb).save(Path(folder, "photo.jpg"))
        write_frames(Path(folder, "dataset"), source.classes, frames)
        for name, command in commands.items():
            results.print_row(name, seconds=seconds(command, folder))
    started = time.perf_counter()
    with served(export):
        results.print_row("msf serve", seconds=round(time.perf_counter() - started, 1))


if __name__ == "__main__":
    main()
