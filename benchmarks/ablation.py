"""Train msfnet-fast with one part taken out at a time, and print the last validation scores.

python benchmarks/ablation.py RECORDS OUT [--variants NAME...]
"""

import argparse
import csv
from pathlib import Path
from typing import Any

from keras_msf import runs
from keras_msf.cli.allocator import keep_freed_memory
from keras_msf.data.records import Records
from keras_msf.training.recipes import choose_recipe
from keras_msf.training.trainer import train

EPOCHS = 4
VARIANTS: dict[str, dict[str, Any]] = {
    "whole": {},
    "no-depth": {"use_depth": False},
    "added": {"fusion": "add"},
    "no-mpm": {"context": "none"},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Records)
    parser.add_argument("out", type=Path)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    arguments = parser.parse_args()
    records, out = arguments.records, arguments.out
    keep_freed_memory()
    for name in arguments.variants:
        recipe = choose_recipe("quick", "msfnet-fast", records.frame_size, False, epochs=EPOCHS, options=VARIANTS[name])
        train(records, out / name, recipe, out / "features")
        with (out / name / runs.HISTORY).open() as file:
            *_, last = csv.DictReader(file)
        print(name, {key: round(float(last[f"val_{key}"]), 4) for key in ("miou", "pixel_accuracy", "loss")})


if __name__ == "__main__":
    main()
