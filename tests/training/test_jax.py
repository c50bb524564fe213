"""Training on JAX in an environment that has no TensorFlow, and exporting the result with TensorFlow."""

import json
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import keras_msf as msf
from tests.support import ROOT, assert_same_logits, history, python

pytestmark = pytest.mark.slow

EVERY_NETWORK = """
import importlib.util, sys, keras, numpy as np, keras_msf as msf
from tests import tiny

assert importlib.util.find_spec("tensorflow") is None and keras.config.backend() == "jax"
keras.utils.set_random_seed(0)
data = msf.Records(sys.argv[1])
model = tiny.small(sys.argv[2], data.classes)
frames, labels = data.batches("train", 4, model.size, seed=0)[0]
loss = msf.SegmentationLoss(data.class_weights, overlap_weight=1)
model.compile(keras.optimizers.SGD(0.002), loss, metrics=[msf.MeanIoU(data.classes)])
losses = [model.train_on_batch(frames, labels)[0] for _ in range(4) if not model.reset_metrics()]
assert min(losses[1:]) < losses[0], losses
model.save(sys.argv[3] + "/model.keras")
np.savez(sys.argv[3] + "/frames.npz", logits=model.predict_on_batch(frames), **frames)
"""


@pytest.fixture(scope="module")
def without_tensorflow(tmp_path_factory):
    """Run Python on a copy of the installed packages from which TensorFlow's are missing."""
    packages = tmp_path_factory.mktemp("packages")
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if not path.name.startswith(("tensorflow", "ai_edge_litert")):
            (packages / path.name).symlink_to(path)

    def run(*arguments):
        done = python("-S", *arguments, PYTHONPATH=f"{ROOT}:{packages}", KERAS_BACKEND="jax")
        assert done.returncode == 0, done.stderr
        return done

    return run


@pytest.mark.parametrize("network", ["msfnet", "rt-segnet", "segnet", "msfnet-fast"])
def test_each_network_learns_on_jax_and_computes_the_same_on_tensorflow(
    network, without_tensorflow, small_records, tmp_path
):
    without_tensorflow("-c", EVERY_NETWORK, small_records.folder, network, tmp_path)
    frames = dict(np.load(tmp_path / "frames.npz"))
    wanted = frames.pop("logits")
    model = msf.load_model(tmp_path / "model.keras", compile=False)
    assert_same_logits(model(frames).numpy(), wanted, model)


RESUMING = """
import os, signal, sys, keras_msf as msf
from pathlib import Path
from keras_msf.training import trainer
from tests.tiny import RECIPE, Tiny, at_step

data, out = msf.Records(sys.argv[1]), Path(sys.argv[2])
trainer.train(data, out / "whole", RECIPE)
msf.Run.on_train_batch_begin = at_step(3, lambda _: os.kill(os.getpid(), signal.SIGINT))
try:
    trainer.train(data, out / "broken", RECIPE)
except KeyboardInterrupt:
    trainer.train(data, out / "broken", RECIPE)
"""


def test_ranger_on_jax_resumes_within_an_epoch(without_tensorflow, small_records, tmp_path):
    assert "Resuming at step 3" in without_tensorflow("-c", RESUMING, small_records.folder, tmp_path).stderr
    whole = history(tmp_path / "whole", "val_loss")
    assert history(tmp_path / "broken", "val_loss") == pytest.approx(whole, rel=1e-5)
    assert whole[-1] < whole[0]


COMMAND = """
import sys
from tests import tiny
from keras_msf.cli.main import main

main()
"""


def test_msf_train_on_jax_gives_a_run_that_exports(without_tensorflow, small_records, tiny_encoder, tmp_path):
    settings = (
        "--backbone",
        "tiny-vit",
        "--size",
        "56x42",
        "--views",
        1,
        "--steps",
        70,
        "--precision",
        "mixed_bfloat16",
    )
    without_tensorflow("-c", COMMAND, "train", small_records.folder, "--out", tmp_path / "run", *settings)
    assert json.loads((tmp_path / "run/run.json").read_text())["backend"] == "jax"
    assert history(tmp_path / "run", "pixel_accuracy")[-1] > 0.7
    report = msf.export_model(tmp_path / "run", tmp_path / "export", max_int8_loss=10)
    assert report["files"]["model.tflite"]["agreement"] >= 0.999


COUNTING = """
import sys, types, keras_msf as msf
from dataclasses import replace
from pathlib import Path
from keras_msf.training import trainer
from tests.tiny import RECIPE, Tiny

data, copies = msf.Records(sys.argv[1]), []
trainer.passes_between_validations = lambda *_: 1000
sync = Tiny.state_sync
Tiny.state_sync = lambda model: (copies.append(not getattr(model, "_jax_state_synced", True)), sync(model))
trainer.train(data, Path(sys.argv[2]), replace(RECIPE, epochs=None, steps=600))
print(sum(copies))
try:
    sys.modules["tensorflow"] = types.SimpleNamespace(Tensor=None, TensorSpec=None)
    msf.Segmenter(sys.argv[2])
except msf.InputError as error:
    print(error)
"""


def test_steps_leave_the_variables_on_the_device_and_inference_is_refused(without_tensorflow, small_records, tmp_path):
    copies, refusal = without_tensorflow("-c", COUNTING, small_records.folder, tmp_path / "run").stdout.splitlines()
    assert 200 <= int(copies) < 210
    assert "Only training runs on jax" in refusal
