"""The client against a scripted server that is built from tensorflow-serving-api's own classes."""

import io
import json
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import grpc
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow_serving.apis import (
    predict_pb2,
    prediction_service_pb2_grpc,
)

import keras_msf as msf
from keras_msf.core.frame import Size
from keras_msf.core.model_info import DepthUse, ModelInfo
from keras_msf.imaging.encoding import encode_png
from keras_msf.runtime.backends import grpc_client
from keras_msf.runtime.backends.grpc_address import Address
from keras_msf.runtime.backends.grpc_tensors import read_tensor
from keras_msf.runtime.backends.predict_pb2 import Tensor
from tests.support import photo, tiled, unavailable

INFO = json.dumps(ModelInfo("scripted", msf.Classes.of(255), Size(32, 32), DepthUse.OPTIONAL).to_json())


def as_repeated_field(pixels):
    shape = {"dim": [{"size": size} for size in pixels.shape]}
    return TensorProto(dtype="DT_UINT8", tensor_shape=shape, int_val=pixels.ravel().tolist())


class Scripted(prediction_service_pb2_grpc.PredictionServiceServicer):
    """Labels are the red channel, and confidence the green. `before` runs ahead of each frame."""

    def __init__(self):
        self.info = INFO
        self.requests, self.states, self.before, self.encode = [], [], lambda context: None, as_repeated_field

    def Predict(self, request, context):  # noqa: N802
        if request.model_spec.signature_name == "info":
            if self.states:
                context.abort(self.states.pop(0), "not yet")
            return predict_pb2.PredictResponse(outputs={"info": tf.make_tensor_proto([self.info])})
        self.requests.append(request)
        self.before(context)
        if "rgb_bytes" in request.inputs:
            red = np.asarray(Image.open(io.BytesIO(request.inputs["rgb_bytes"].string_val[0])))[..., 0]
            return predict_pb2.PredictResponse(outputs={"labels_bytes": tf.make_tensor_proto([encode_png(red)])})
        rgb = tf.make_ndarray(request.inputs["rgb"])
        return predict_pb2.PredictResponse(
            outputs={"labels": self.encode(rgb[..., 0]), "confidence": self.encode(rgb[..., 1])}
        )


@pytest.fixture
def scripted():
    service, server = Scripted(), grpc.server(ThreadPoolExecutor(4), options=[("grpc.max_receive_message_length", -1)])
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(service, server)
    service.url = f"grpc://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}/robot"
    server.start()
    yield service
    server.stop(0)


@given(arrays("uint8", array_shapes(min_dims=3, max_dims=3)))
def test_both_response_encodings(pixels):
    for tensor in (as_repeated_field(pixels), tf.make_tensor_proto(pixels)):
        np.testing.assert_array_equal(read_tensor(Tensor.FromString(tensor.SerializeToString())), pixels)


def test_a_single_value_fills_its_shape():
    tensor = tf.make_tensor_proto(200, "uint8", (1, 2, 2)).SerializeToString()
    assert read_tensor(Tensor.FromString(tensor)).tolist() == [[[200, 200], [200, 200]]]


@pytest.mark.parametrize(
    ("setting", "spec"), [("version=0", {"version": {"value": 0}}), ("label=st%20able", {"version_label": "st able"})]
)
def test_requests_are_what_the_official_classes_would_send(scripted, setting, spec):
    rgb, depth = photo(0), tiled([1.5, 0], "float32")
    result = msf.Segmenter(f"{scripted.url}?{setting}")(rgb, depth)
    tensors = {"rgb": tf.make_tensor_proto(rgb[None]), "depth": tf.make_tensor_proto(depth[None])}
    spec = {"name": "robot", "signature_name": "serving_default", **spec}
    assert scripted.requests == [predict_pb2.PredictRequest(model_spec=spec, inputs=tensors)]
    np.testing.assert_array_equal(np.dstack([result.labels, result.confidence]), rgb[..., :2])


def test_a_4k_frame_goes_through(scripted):
    scripted.encode, rgb = tf.make_tensor_proto, photo(0, 2160, 3840)
    np.testing.assert_array_equal(msf.Segmenter(scripted.url)(rgb).labels, rgb[..., 0])


@pytest.mark.parametrize(("send", "start"), [("jpeg", b"\xff\xd8"), ("png", b"\x89P")])
def test_frames_can_be_sent_as_files(scripted, send, start):
    result = msf.Segmenter(f"{scripted.url}?send={send}")(tiled([(77, 77, 77)]), tiled([1.5, np.nan, 80], "float32"))
    files = {name: tensor.string_val[0] for name, tensor in scripted.requests[0].inputs.items()}
    assert np.asarray(Image.open(io.BytesIO(files["depth_bytes"])))[0, :3].tolist() == [1500, 0, 0]
    assert (files["rgb_bytes"][:2], result.labels[0, 0], result.confidence) == (start, 77, None)


@pytest.mark.parametrize(
    ("codes", "attempts", "failure"),
    [(["UNAVAILABLE"] * 2, 3, None), (["UNAVAILABLE"] * 9, 3, "UNAVAILABLE"), (["RESOURCE_EXHAUSTED"], 1, "EXHAUSTED")],
)
def test_only_unavailable_is_retried_and_only_so_often(scripted, codes, attempts, failure):
    left = list(codes)
    scripted.before = lambda context: left and context.abort(grpc.StatusCode[left.pop()], "scripted")
    with pytest.raises(ConnectionError, match=failure) if failure else nullcontext():
        msf.Segmenter(scripted.url)(photo(0))
    assert len(scripted.requests) == attempts


def test_a_large_frame_is_retried_more_often_than_grpcs_own_policy_allows(scripted, monkeypatch):
    monkeypatch.setattr(grpc_client, "_MAX_PAUSE_SECONDS", 0)
    scripted.before = lambda context: context.abort(grpc.StatusCode.UNAVAILABLE, "scripted")
    with pytest.raises(ConnectionError, match="UNAVAILABLE"):
        msf.Segmenter(f"{scripted.url}?retries=7")(photo(0, 480, 640))
    assert len(scripted.requests) == 8


def test_a_deadline_ends_a_call_and_is_not_retried(scripted):
    released = threading.Event()
    scripted.before = lambda _: released.wait(60)
    with pytest.raises(ConnectionError, match="DEADLINE_EXCEEDED"):
        msf.Segmenter(f"{scripted.url}?deadline=2")(photo(0))
    released.set()
    assert len(scripted.requests) == 1


def test_waiting_for_readiness(scripted):
    scripted.states = [grpc.StatusCode.UNAVAILABLE] * 4 + [grpc.StatusCode.NOT_FOUND]
    assert (len(msf.Segmenter(f"{scripted.url}?wait=60").classes), scripted.states) == (255, [])
    scripted.states = [grpc.StatusCode.NOT_FOUND] * 99
    with pytest.raises(ConnectionError, match=r"not ready within 0\.3 s"):
        msf.Segmenter(f"{scripted.url}?wait=0.3")


def test_a_stream_overlaps_its_frames_and_keeps_their_order(scripted):
    # No frame is answered until three have arrived.
    three = threading.Barrier(3, timeout=60)
    scripted.before = lambda _: three.wait()
    buffer = tiled([(0, 0, 0)])

    def camera():
        for value in range(100, 106):
            buffer[:] = value
            yield buffer, None

    assert [result.labels[0, 0] for result in msf.Segmenter(scripted.url).stream(camera(), 3)] == list(range(100, 106))


def test_a_stream_gives_its_earlier_results_before_its_sources_error(scripted):
    def camera():
        yield from (photo(0), photo(1))
        raise OSError("unplugged")

    results = []
    with pytest.raises(OSError, match="unplugged"):
        results.extend(msf.Segmenter(scripted.url).stream(camera(), 5))
    assert len(results) == 2


def test_a_stream_stops_at_a_frame_that_fails(scripted):
    scripted.before = lambda context: len(scripted.requests) == 2 and context.abort(grpc.StatusCode.INTERNAL, "bad")
    results = []
    with pytest.raises(ConnectionError, match="INTERNAL"):
        results.extend(msf.Segmenter(scripted.url).stream([photo(0)] * 4, 1))
    assert (len(results), len(scripted.requests)) == (1, 2)


def test_an_address_is_split_and_its_paths_keep_their_characters():
    address = Address.parse("grpcs://[::1]:8500/robot/?ca=/c++/a%20b#1.pem&wait=1e+1")
    assert address == Address("[::1]:8500", "robot", True, ca="/c++/a b#1.pem", wait=10)
    assert Address.parse("grpc://localhost:1") == Address("localhost:1", "msf", False)


@pytest.mark.parametrize("place", ["localhost/msf", ":8500/msf", "localhost:99999", "localhost:1/a/b", "[::1:8500"])
def test_a_malformed_address_is_refused(place):
    with pytest.raises(msf.InputError, match="not a server's address"):
        Address.parse(f"grpc://{place}")


def test_another_model_under_the_same_version_is_noticed(scripted, monkeypatch):
    monkeypatch.setattr(grpc_client, "_RECHECK_SECONDS", 0)
    segmenter = msf.Segmenter(scripted.url)
    scripted.info = INFO.replace('"254"', '"other"')
    with pytest.raises(ConnectionError, match="other classes"):
        segmenter(photo(0))


def test_tls_with_a_clients_certificate(tmp_path):
    openssl = shutil.which("openssl") or unavailable("openssl")
    key, cert = tmp_path / "key.pem", tmp_path / "cert.pem"
    subject = ["-subj", "/CN=robot", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        [openssl, "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", cert, *subject], check=True
    )
    server = grpc.server(ThreadPoolExecutor(1))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Scripted(), server)
    credentials = grpc.ssl_server_credentials([(key.read_bytes(), cert.read_bytes())], cert.read_bytes(), True)
    url = f"grpcs://127.0.0.1:{server.add_secure_port('127.0.0.1:0', credentials)}/robot?retries=0"
    server.start()
    try:
        assert msf.Segmenter(f"{url}&ca={cert}&cert={cert}&key={key}")(photo(0)).labels[0, 0] == photo(0)[0, 0, 0]
        for settings in (f"&cert={cert}&key={key}", f"&ca={cert}"):
            with pytest.raises(ConnectionError, match="UNAVAILABLE"):
                msf.Segmenter(url + settings)
    finally:
        server.stop(0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("timeout=3", "Unknown setting"),
        ("deadline=soon", "needs a number"),
        ("retries=-1", "needs a number"),
        ("send=webp", "Unknown way to send"),
        ("version=1&label=stable", "not both"),
        ("ca=ca.pem", "need TLS"),
    ],
)
def test_a_wrong_setting_is_named(scripted, settings, message):
    with pytest.raises(msf.InputError, match=message):
        msf.Segmenter(f"{scripted.url}?{settings}")
