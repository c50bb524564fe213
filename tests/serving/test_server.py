"""What the embedded server adds to the contract: limits, and changing versions."""

import shutil
import threading
import time

import grpc
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

import keras_msf as msf
from benchmarks import serving_load
from keras_msf.export.targets.saved_model.writer import write_saved_model
from keras_msf.imaging.encoding import encode_png
from keras_msf.serving import model_watcher
from keras_msf.serving.server import Server
from tests.support import perturb, photo
from tests.tiny import Tiny


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Two SavedModels that label differently, and one of other classes."""
    folder = tmp_path_factory.mktemp("models")
    for seed, (name, classes) in enumerate({"first": 5, "second": 5, "other": 4}.items()):
        perturb(network := Tiny(classes), seed)
        write_saved_model(network, folder / name)
    return folder


@pytest.fixture
def running(models, tmp_path, monkeypatch):
    monkeypatch.setattr(model_watcher, "_POLL_SECONDS", 0.05)
    shutil.copytree(models / "first", tmp_path / "1")
    with Server(tmp_path, port=0) as server:
        yield server


def wait_for(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("Timed out waiting for the server.")


@pytest.mark.parametrize(
    ("signature", "name", "tensor", "message"),
    [
        ("", "rgb", tf.make_tensor_proto(1, "uint8", (1, 6000, 6000, 3)), "over the limit"),
        ("", "rgb", tf.make_tensor_proto(np.ones((1, 0, 4, 3), "uint8")), "not be empty"),
        ("", "rgb", tf.make_tensor_proto(np.ones((4, 4, 3), "uint8")), "must have shape"),
        ("info", "index", tf.make_tensor_proto(0, "int32", (10**7,)), "over the limit"),
        (
            "encoded",
            "rgb_bytes",
            tf.make_tensor_proto([encode_png(np.zeros((4000, 4000), bool))] * 2),
            "over the limit",
        ),
        ("encoded", "rgb_bytes", tf.make_tensor_proto(b"one for all", shape=(64,)), "one file for each"),
        ("encoded", "rgb_bytes", tf.make_tensor_proto([encode_png(photo(0))[:20] + bytes(99)]), "valid JPEG or PNG"),
    ],
)
def test_a_small_request_cannot_ask_for_much(running, signature, name, tensor, message):
    request = predict_pb2.PredictRequest(model_spec={"name": "msf", "signature_name": signature}, inputs={name: tensor})
    with grpc.insecure_channel(running.address) as channel, pytest.raises(grpc.RpcError, match=message) as refusal:
        prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request)
    assert refusal.value.code().name == "INVALID_ARGUMENT"


def test_stalled_uploads_do_not_hold_up_others(running):
    released = threading.Event()
    with grpc.insecure_channel(running.address) as channel:
        upload = channel.stream_unary("/tensorflow.serving.PredictionService/Predict")
        stalled = [upload.future(iter(released.wait, True)) for _ in range(4)]
        labels = msf.Segmenter(f"{running.url}?deadline=30")(photo(0)).labels
        assert (labels.shape, [call.done() for call in stalled]) == ((6, 8), [False] * 4)
        released.set()


def test_listens_on_loopback_and_never_shares_a_port(running, tmp_path):
    host, port = running.address.split(":")
    assert host == "127.0.0.1"
    with pytest.raises(msf.InputError, match="Cannot listen"):
        Server(tmp_path, int(port))


def test_a_half_copied_version_waits_until_it_is_whole(running, models, tmp_path, capsys):
    segmenter, rgb = msf.Segmenter(running.url), photo(0, 36, 48)
    first, second = (msf.Segmenter(models / name)(rgb).confidence for name in ("first", "second"))
    assert (first != second).any()
    (tmp_path / "9").mkdir()
    (tmp_path / "9/saved_model.pb").symlink_to("nowhere")
    shutil.copytree(models / "second", tmp_path / "2", ignore=shutil.ignore_patterns("variables.*"))
    wait_for(lambda: "Version 2 is skipped" in capsys.readouterr().err)
    np.testing.assert_array_equal(segmenter(rgb).confidence, first)
    shutil.copytree(models / "second/variables", tmp_path / "2/variables", dirs_exist_ok=True)
    wait_for(lambda: running.version == 2)
    np.testing.assert_array_equal(segmenter(rgb).confidence, second)
    shutil.rmtree(tmp_path / "2")
    wait_for(lambda: running.version == 1)


def test_a_client_never_misnames_a_new_versions_classes(running, models, tmp_path):
    segmenter = msf.Segmenter(running.url)
    shutil.copytree(models / "other", tmp_path / "2")
    wait_for(lambda: running.version == 2)
    with pytest.raises(ConnectionError, match="now has other classes"):
        segmenter(photo(0))
    assert len(msf.Segmenter(running.url).classes) == 4


@pytest.mark.slow
def test_no_answer_is_lost_or_wrong_under_load_and_a_swap(models):
    report = serving_load.run(models / "first", models / "second", requests=240, size=(48, 36))
    assert (report["faults"], report["answers"], report["malformed"]) == ([], 240, 24)
    assert report["versions"] == [1, 2]
