"""Writing frames, training and scoring as a user would, for the benchmarks that compare datasets."""

import subprocess
import sys
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import keras_msf as msf
from keras_msf.core import Frame
from keras_msf.data.records.store import Records


def write_frames(
    folder: Path, classes: Iterable[str], splits: Mapping[str, Iterable[Frame]], rgb_suffix: str = ".png"
) -> None:
    """Write the plain layout, with any depth in millimetres."""
    for split, frames in splits.items():
        names = []
        for frame in frames:
            planes = {"rgb": frame.rgb, "labels": frame.labels}
            if frame.depth is not None:
                planes["depth"] = np.rint(1000 * frame.depth).astype(np.uint16)
            names.append(Path(frame.name).name)
            for kind, plane in planes.items():
                (folder / kind).mkdir(parents=True, exist_ok=True)
                Image.fromarray(plane).save(
                    folder / kind / f"{names[-1]}{rgb_suffix if kind == 'rgb' else '.png'}",
                    compress_level=1,
                    quality=90,
                )
        (folder / f"{split}.txt").write_text("\n".join(names))
    (folder / "classes.txt").write_text("\n".join(classes))


def train(records: Records, run: Path, *options: object) -> float:
    """Run `msf train` in a new process, and return its seconds."""
    started = time.monotonic()
    command = [sys.executable, "-m", "keras_msf", "train", records.folder, "--out", run, *options]
    subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)
    return time.monotonic() - started


def deployed_scores(run: Path, records: Records) -> dict[str, Any]:
    """Export the run, and score its int8 file on the test split."""
    msf.export_model(run, run / "export", max_int8_loss=100)
    return msf.evaluate(run / "export/model_int8.tflite", records)
