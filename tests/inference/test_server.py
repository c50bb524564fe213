"""The server as a client written for TF Serving sees it."""

import grpc
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import (
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
)

import keras_msf as msf
from keras_msf.inference.server import Server


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.address) as opened:
        yield opened


@pytest.fixture
def stub(channel):
    return prediction_service_pb2_grpc.PredictionServiceStub(channel)


def request_for(room, spec=None, inputs=None, **fields):
    tensors = {"rgb": room.rgb[None], "depth": room.depth[None]} | (inputs or {})
    protos = {name: tf.make_tensor_proto(value) for name, value in tensors.items() if value is not None}
    return predict_pb2.PredictRequest(model_spec={"name": "msf"} | (spec or {}), inputs=protos, **fields)


def test_predict_names_the_version_and_honours_the_filter(stub, room, keras_segmenter):
    response = stub.Predict(request_for(room, output_filter=["labels"]))
    assert (response.model_spec.version.value, response.model_spec.signature_name) == (1, "serving_default")
    assert list(response.outputs) == ["labels"]
    wanted = keras_segmenter(room.rgb, room.depth).labels
    assert np.mean(tf.make_ndarray(response.outputs["labels"]) == wanted) >= 0.999


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ({"spec": {"name": "other"}}, "NOT_FOUND"),
        ({"spec": {"version": {"value": 2}}}, "NOT_FOUND"),
        ({"spec": {"name": ""}}, "INVALID_ARGUMENT"),
        ({"spec": {"version_label": "stable"}}, "INVALID_ARGUMENT"),
        ({"spec": {"signature_name": "other"}}, "FAILED_PRECONDITION"),
        ({"inputs": {"depth": None}}, "INVALID_ARGUMENT"),
        ({"inputs": {"extra": 1}}, "INVALID_ARGUMENT"),
        ({"inputs": {"depth": np.ones((1, 120, 160), "float64")}}, "INVALID_ARGUMENT"),
        ({"inputs": {"depth": np.ones((1, 60, 80), "float32")}}, "INVALID_ARGUMENT"),
        ({"inputs": {"rgb": np.ones((120, 160, 3), "uint8")}}, "INVALID_ARGUMENT"),
        ({"output_filter": ["logits"]}, "INVALID_ARGUMENT"),
        ({"output_filter": ["labels", "labels"]}, "INVALID_ARGUMENT"),
    ],
)
def test_faults_get_tf_servings_status_codes(stub, room, fault, code):
    with pytest.raises(grpc.RpcError) as refusal:
        stub.Predict(request_for(room, **fault))
    assert refusal.value.code().name == code


def test_a_small_request_cannot_ask_for_a_huge_tensor(stub, room):
    request = request_for(room)
    request.inputs["depth"].CopyFrom(tf.make_tensor_proto(1.0, shape=(1, 6000, 6000)))
    with pytest.raises(grpc.RpcError, match="over the limit"):
        stub.Predict(request)


def test_metadata_and_status(stub, channel):
    request = get_model_metadata_pb2.GetModelMetadataRequest(model_spec={"name": "msf"})
    with pytest.raises(grpc.RpcError, match="INVALID_ARGUMENT"):
        stub.GetModelMetadata(request)
    request.metadata_field.append("signature_def")
    signatures = get_model_metadata_pb2.SignatureDefMap()
    stub.GetModelMetadata(request).metadata["signature_def"].Unpack(signatures)
    assert set(signatures.signature_def) == {"serving_default", "encoded", "info"}

    ask = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "msf"})
    (status,) = model_service_pb2_grpc.ModelServiceStub(channel).GetModelStatus(ask).model_version_status
    assert (status.version, status.state) == (1, 30)


def test_listens_on_loopback_and_never_shares_a_port(server, demo):
    host, port = server.address.split(":")
    assert host == "127.0.0.1"
    with pytest.raises(msf.InputError, match="Cannot listen"):
        Server(demo / "export", int(port))


def test_the_client_reports_a_wrong_name(server):
    with pytest.raises(ConnectionError, match="NOT_FOUND"):
        msf.Segmenter(f"grpc://{server.address}/other")
