"""Training and scoring as a user would, for the benchmarks that compare datasets."""

import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import keras_msf as msf
from keras_msf.data.records.store import Records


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
