"""Helpers that several test modules share."""

import csv
import importlib
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import huggingface_hub
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from keras_msf.cli.main import app
from keras_msf.core.catalog import BACKBONES
from keras_msf.core.classes import Classes
from keras_msf.core.frame import Size
from keras_msf.core.model_info import DepthUse, ModelInfo
from keras_msf.runtime import segmenter

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"


def unavailable(what):
    """Skip for want of a download or a reference implementation, except in CI, where that must not go unnoticed."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def imported(module):
    try:
        return importlib.import_module(module)
    except ImportError as error:
        unavailable(f"{module} ({error})")


def shared(relative):
    if not (SHARED / relative).exists():
        unavailable(f"../shared/{relative}")
    return SHARED / relative


def case(name, folder):
    """Write one of the shared cases. Return its source and its right answers."""
    runpy.run_path(str(shared("cases/make_cases.py")))["main"](folder, name)
    expected = json.loads((folder / name / "expected.json").read_text())
    return folder / name / expected["source"], expected


def hub_weights(repository):
    revision = next((spec.revision for spec in BACKBONES.values() if spec.repository == repository), None)
    try:
        return huggingface_hub.hf_hub_download(repository, "model.safetensors", revision=revision)
    except Exception as error:
        unavailable(f"{repository} from Hugging Face ({type(error).__name__})")


def python(*arguments, cwd=ROOT, **environment):
    command = [sys.executable, *map(str, arguments)]
    env = os.environ | {"PYTHONPATH": str(ROOT), "MSF_STATUS": "0"} | environment
    # Importing TensorFlow sets this, and a user's shell would not have it.
    env.pop("TF_CPP_MIN_LOG_LEVEL", None)
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=env, check=False)


def msf(*arguments, **options):
    return python("-m", "keras_msf", *arguments, **options)


def cli(*arguments):
    """Run a command that should succeed in this process, which saves importing TensorFlow again."""
    with mock.patch("keras_msf.cli.allocator.keep_freed_memory"), mock.patch("signal.signal"):
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def history(run, column):
    with (run / "history.csv").open() as file:
        return [float(row[column]) for row in csv.DictReader(file)]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def photo(seed, height=6, width=8):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype="uint8")


def tiled(values, dtype="uint8", height=6, width=8):
    """A plane, or colour picture, whose first pixels are these values."""
    values = np.array(values, dtype)
    return np.resize(values, (height, width, *values.shape[1:]))


def frames_of(records, *splits):
    return {frame.name: frame for split in splits or records.splits for frame in records.frames(split)}


def stand_in_segmenter(label, classes=("a", "b", "c"), depth="optional", **options):
    """A real Segmenter on a back end that answers `label(rgb, depth)`."""

    def run(inputs):
        rgb = inputs["rgb"][0]
        labels = label(rgb, inputs["depth"][0] if "depth" in inputs else None)
        return {"labels": np.uint8(labels)[None], "confidence": rgb[None, ..., 1]}

    info = ModelInfo("stand-in", Classes.of(classes), Size(32, 32), DepthUse(depth))
    with mock.patch.object(
        segmenter, "open_backend", return_value=SimpleNamespace(info=info, frame_size=None, run=run, trained_on=list)
    ):
        return segmenter.Segmenter(None, **options)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def random_frames(batch, height, width, seed=0):
    random = np.random.default_rng(seed)
    return {
        "rgb": random.integers(0, 256, (batch, height, width, 3), dtype="uint8"),
        "depth": random.uniform(0.5, 6, (batch, height, width)).astype("float32"),
    }


def assert_same_logits(found, wanted, network):
    """Rounding flips a pooling index of SegNet's in about one frame of 30, and moves that frame's logits by 1 to 5%."""
    errors = np.abs(found - wanted).max(axis=(1, 2, 3)) / np.abs(wanted).max()
    may_differ = len(errors) // 2 if network.network_name == "segnet" else 0
    assert np.sum(~(errors < 1e-4)) <= may_differ, errors


def perturb(layer, seed=0):
    """Move every weight off its starting value, so that zeros and ones hide nothing."""
    random = np.random.default_rng(seed)
    for variable in layer.weights:
        value = variable.numpy()
        variable.assign(
            value * random.uniform(0.8, 1.2, value.shape) + (value == 0) * random.normal(0, 0.02, value.shape)
        )
