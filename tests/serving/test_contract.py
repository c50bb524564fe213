"""TF Serving's gRPC contract, as its own client classes see it, on each server that is at hand."""

import io
import os
import shutil
import socket
import subprocess

import grpc
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tensorflow_serving.apis import (
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
)

import keras_msf as msf
from keras_msf.core.depth import to_millimetres
from keras_msf.core.frame import Size
from keras_msf.data.rooms import render_room
from keras_msf.imaging.encoding import encode_png

ROOM = render_room(0, Size(160, 120))
MILLIMETRES = to_millimetres(ROOM.depth)


@pytest.fixture(scope="module", params=["embedded", "binary", "address"])
def place(request):
    """HOST:PORT/NAME."""
    if request.param == "embedded":
        yield request.getfixturevalue("server").url.removeprefix("grpc://")
    elif request.param == "address":
        yield os.environ.get("MSF_TEST_SERVER") or pytest.skip("needs MSF_TEST_SERVER=HOST:PORT/NAME")
    else:
        binary = shutil.which("tensorflow_model_server") or pytest.skip("needs tensorflow_model_server on PATH")
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        base = request.getfixturevalue("tiny") / "export/saved_model"
        with subprocess.Popen([binary, f"--port={port}", "--model_name=msf", f"--model_base_path={base}"]) as process:
            yield f"127.0.0.1:{port}/msf"
            process.terminate()


class Client:
    def __init__(self, place, channel):
        self.name = place.partition("/")[2]
        self.ours = msf.Segmenter(f"grpc://{place}?wait=120", depth_unit="mm")
        self.predictions = prediction_service_pb2_grpc.PredictionServiceStub(channel)
        self.models = model_service_pb2_grpc.ModelServiceStub(channel)

    def predict(self, spec=None, inputs=None, **fields):
        """Send the room, with these changes. None leaves an input out."""
        depth = MILLIMETRES[None] * np.float32(0.001) if self.ours.info.uses_depth else None
        tensors = {"rgb": ROOM.rgb[None], "depth": depth} | (inputs or {})
        protos = {name: tf.make_tensor_proto(value) for name, value in tensors.items() if value is not None}
        spec = {"name": self.name} | (spec or {})
        return self.predictions.Predict(predict_pb2.PredictRequest(model_spec=spec, inputs=protos, **fields), 60)

    def status(self, **spec):
        request = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": self.name} | spec)
        return self.models.GetModelStatus(request, 60).model_version_status


@pytest.fixture(scope="module")
def client(place):
    with grpc.insecure_channel(place.partition("/")[0]) as channel:
        yield Client(place, channel)


def test_predict_names_the_version_and_honours_the_filter(client):
    response = client.predict(output_filter=["labels"])
    newest = max(status.version for status in client.status() if status.state == 30)
    assert (response.model_spec.version.value, response.model_spec.signature_name) == (newest, "serving_default")
    assert list(response.outputs) == ["labels"]


def test_our_client_and_both_signatures_give_the_same_labels(client):
    ours, outputs = client.ours(ROOM.rgb, MILLIMETRES), client.predict().outputs
    np.testing.assert_array_equal(tf.make_ndarray(outputs["labels"])[0], ours.labels)
    np.testing.assert_array_equal(tf.make_ndarray(outputs["confidence"])[0], ours.confidence)
    files = {"rgb": None, "depth": None, "rgb_bytes": [encode_png(ROOM.rgb)]}
    files |= {"depth_bytes": [encode_png(MILLIMETRES)]} if client.ours.info.uses_depth else {}
    (mask,) = client.predict({"signature_name": "encoded"}, files).outputs["labels_bytes"].string_val
    np.testing.assert_array_equal(Image.open(io.BytesIO(mask)), ours.labels)


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"spec": {"name": "other"}}, "NOT_FOUND"),
        ({"spec": {"version": {"value": 10**9}}}, "NOT_FOUND"),
        ({"spec": {"name": ""}}, "INVALID_ARGUMENT"),
        ({"spec": {"version_label": "no such label"}}, "INVALID_ARGUMENT"),
        ({"spec": {"signature_name": "other"}}, "FAILED_PRECONDITION"),
        ({"inputs": {"rgb": None}}, "INVALID_ARGUMENT"),
        ({"inputs": {"extra": 1}}, "INVALID_ARGUMENT"),
        ({"inputs": {"rgb": np.ones((1, 120, 160, 3), "float32")}}, "INVALID_ARGUMENT"),
        ({"inputs": {"depth": np.ones((1, 60, 80), "float32")}}, "INVALID_ARGUMENT"),
        ({"output_filter": ["logits"]}, "INVALID_ARGUMENT"),
        ({"output_filter": ["labels", "labels"]}, "INVALID_ARGUMENT"),
    ],
)
def test_bad_requests_get_their_status_codes(client, change, code):
    with pytest.raises(grpc.RpcError) as refusal:
        client.predict(**change)
    assert refusal.value.code().name == code


def test_metadata_needs_its_field(client):
    request = get_model_metadata_pb2.GetModelMetadataRequest(model_spec={"name": client.name})
    with pytest.raises(grpc.RpcError, match="INVALID_ARGUMENT"):
        client.predictions.GetModelMetadata(request)
    request.metadata_field.append("signature_def")
    signatures = get_model_metadata_pb2.SignatureDefMap()
    client.predictions.GetModelMetadata(request).metadata["signature_def"].Unpack(signatures)
    assert {name for name in signatures.signature_def if name[0] != "_"} == {"serving_default", "encoded", "info"}


def test_status_ignores_a_label_and_knows_no_other_model(client):
    assert 30 in [status.state for status in client.status(version_label="no such label")]
    with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
        client.status(name="other")
