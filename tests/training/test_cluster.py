"""Two logical devices, and two worker processes on loopback, against one device."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import keras_msf as msf
from keras_msf.training import cluster, trainer
from tests.support import history, python
from tests.tiny import RECIPE


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    rooms = msf.render_rooms(folder / "rooms", 30, (48, 36))
    (rooms / "val.txt").write_text("room0024\nroom0025\nroom0026")
    return msf.prepare(rooms, folder / "records", "mm")


@pytest.fixture(scope="module")
def on_one_device(records):
    trainer.train(records, records.folder.parent / "one", replace(RECIPE, options={"dropout": 0}))
    return records.folder.parent / "one"


def assert_alike(run, wanted):
    # Each device averages its own labelled pixels, of which padding leaves slightly unequal numbers.
    assert history(run, "loss") == pytest.approx(history(wanted, "loss"), rel=0.005)
    assert history(run, "val_miou") == pytest.approx(history(wanted, "val_miou"), abs=0.003)
    for found, expected in zip(*(msf.load_model(folder).get_weights() for folder in (run, wanted)), strict=True):
        np.testing.assert_allclose(found, expected, rtol=0.02, atol=0.005)


def two_workers(*arguments, second=()):
    with socket.socket() as one, socket.socket() as other:
        for probe in (one, other):
            probe.bind(("127.0.0.1", 0))
        addresses = [f"127.0.0.1:{probe.getsockname()[1]}" for probe in (one, other)]

    def work(index):
        config = json.dumps({"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}})
        return python(*arguments, *second * index, TF_CONFIG=config)

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(work, range(2)))


@pytest.mark.slow
def test_two_devices_in_float16_train_as_one_does(records, on_one_device, tmp_path):
    done = python("-m", "tests.tiny", records.folder, tmp_path, "--devices", 2, "--precision", "mixed_float16")
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "run.json").read_text())["devices"] == 2
    assert_alike(tmp_path, on_one_device)


@pytest.mark.slow
def test_two_workers_resume_after_one_is_killed(records, on_one_device, tmp_path):
    command = ("-m", "tests.tiny", records.folder, tmp_path)
    chief, killed = two_workers(*command, second=("--kill-at", 9))
    assert (killed.returncode, chief.returncode != 0, history(tmp_path, "steps")) == (-9, True, [6])
    workers = two_workers(*command)
    assert [(done.returncode, "Resuming at step 6" in done.stderr) for done in workers] == [(0, True)] * 2
    assert_alike(tmp_path, on_one_device)


PLAIN_FIT = """
import sys, keras, numpy as np, tensorflow as tf, keras_msf as msf
from tests.tiny import Tiny

strategy, data = tf.distribute.MultiWorkerMirroredStrategy(), msf.Records(sys.argv[1])
with strategy.scope():
    model = Tiny(data.classes)
    optimizer = keras.optimizers.LossScaleOptimizer(msf.Ranger(0.01))
    model.compile(optimizer, msf.SegmentationLoss(), metrics=[msf.MeanIoU(data.classes)])
logs = model.fit(data.dataset("train", seed=0), validation_data=data.dataset("val"), epochs=2, verbose=0).history
gradient = np.float32([np.inf if strategy.cluster_resolver.task_id else 1])
finite = tf.function(lambda: strategy.run(lambda: optimizer.check_finite([gradient])))()
print(logs["loss"], logs["val_miou"], sum(weights.sum() for weights in model.get_weights()), bool(finite))
"""


@pytest.mark.slow
def test_plain_fit_works_across_workers_who_agree_on_an_overflow(records):
    first, second = two_workers("-c", PLAIN_FIT, records.folder)
    assert first.returncode == 0, first.stderr
    assert (first.stdout, "nan" in first.stdout, first.stdout.split()[-1]) == (second.stdout, False, "False")


def test_workers_read_only_their_own_share(records):
    whole = records.batches("train", 4, seed=0)
    shares = [records.batches("train", 4, seed=0).shard(index, 2).at(7)[0]["rgb"] for index in range(2)]
    np.testing.assert_array_equal(np.concatenate(shares), whole.at(7)[0]["rgb"])
    # Validation's three frames leave the second worker one short.
    _, labels = records.batches("val", 4).shard(1, 2).at(0, fill=True)
    assert [(plane == 255).all() for plane in labels] == [False, True]


def test_a_garbled_tf_config_is_named(monkeypatch):
    monkeypatch.setenv("TF_CONFIG", "{'cluster': 1}")
    with pytest.raises(msf.InputError, match="TF_CONFIG must be JSON"):
        cluster.make_strategy(1)
