"""A model behind TF Serving's gRPC API."""

import json
import re

import grpc
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from keras_msf.frames.errors import InputError
from keras_msf.frames.frame import MAX_PIXELS, Array, Size
from keras_msf.frames.model_info import ModelInfo

# The largest frame as RGB and float depth. gRPC's own limit of 4 MiB is below one HD frame.
MESSAGE_LIMITS = [(f"grpc.max_{way}_message_length", 8 * MAX_PIXELS) for way in ("send", "receive")]
_DEADLINE_SECONDS = 120
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\]):\d+", re.IGNORECASE)


class GrpcBackend:
    frame_size: Size | None = None

    def __init__(self, url: str) -> None:
        match = re.fullmatch(r"grpc://([^/\s]+:\d+)(?:/([^/\s]+))?/?", url)
        if not match:
            raise InputError(f"{url!r} is not a server's address. Write grpc://HOST:PORT/NAME.")
        self._url, self._name = url, match[2] or "msf"
        # A proxy from the environment would look for this machine's server on its own loopback.
        options = [*MESSAGE_LIMITS, ("grpc.enable_http_proxy", int(not _LOOPBACK.fullmatch(match[1])))]
        self._stub = prediction_service_pb2_grpc.PredictionServiceStub(grpc.insecure_channel(match[1], options))
        self.info = ModelInfo.from_json(json.loads(self._call("info", {"index": np.zeros(1, np.int32)})["info"][0]))

    def _call(self, signature: str, inputs: dict[str, Array]) -> dict[str, Array]:
        request = predict_pb2.PredictRequest(model_spec={"name": self._name, "signature_name": signature})
        for name, value in inputs.items():
            request.inputs[name].CopyFrom(tf.make_tensor_proto(value))
        try:
            response = self._stub.Predict(request, timeout=_DEADLINE_SECONDS)
        except grpc.RpcError as error:
            raise ConnectionError(f"{self._url} answered {error.code().name}: {error.details()}") from error
        return {name: tf.make_ndarray(tensor) for name, tensor in response.outputs.items()}

    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        return self._call("serving_default", inputs)
