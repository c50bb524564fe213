"""Time `msf train --init msfnet-fast.nyuv2` on a few of CamVid's frames, whose classes are new to it.

python benchmarks/fine_tuning.py CAMVID OUT FRAMES...
"""

import argparse
import csv
import shutil
from pathlib import Path

import results
from commands import train

from keras_msf.core import runs
from keras_msf.data.prepare.preparing import prepare

VALIDATION_FRAMES = 20


def copy_frames(camvid: Path, out: Path, split: str, count: int) -> None:
    """Copy `count` frames, evenly spread."""
    images = sorted((camvid / split).iterdir())
    for folder in (split, f"{split}annot"):
        (out / folder).mkdir(parents=True)
        for index in range(count):
            shutil.copy(next((camvid / folder).glob(f"{images[index * len(images) // count].stem}.*")), out / folder)


def measure(camvid: Path, out: Path, train_frames: int) -> None:
    frames, records, run = (out / name for name in ("frames", "records", "run"))
    for split, count in {"train": train_frames, "val": VALIDATION_FRAMES, "test": 1}.items():
        copy_frames(camvid, frames, split, count)
    seconds = train(prepare(frames, records), run, "--init", "msfnet-fast.nyuv2")
    with (run / runs.HISTORY).open() as file:
        best = max(float(row["val_miou"]) for row in csv.DictReader(file))
    results.print_row(str(train_frames), seconds=round(seconds), miou=round(100 * best, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("camvid", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("frames", type=int, nargs="+", help="training frames; each number is one run")
    arguments = parser.parse_args()
    for count in arguments.frames:
        measure(arguments.camvid, arguments.out / str(count), count)


if __name__ == "__main__":
    main()
