"""The embedded server: TF Serving's Predict, GetModelMetadata and GetModelStatus for one SavedModel."""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import grpc
import tensorflow as tf
from grpc import StatusCode
from tensorflow_serving.apis import (
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
)

from keras_msf.frames.errors import InputError
from keras_msf.frames.frame import MAX_PIXELS, Array
from keras_msf.inference.backends.grpc_client import MESSAGE_LIMITS
from keras_msf.inference.backends.saved_model import SavedModelBackend
from keras_msf.inference.versions import find_saved_model

_WORKERS, _MOST_WAITING, _GRACE_SECONDS = 2, 64, 5
_LONGEST_DEADLINE_SECONDS = 3600
# TF Serving cuts error text here, since gRPC drops longer metadata.
_LONGEST_MESSAGE = 1024


class _Service(prediction_service_pb2_grpc.PredictionServiceServicer, model_service_pb2_grpc.ModelServiceServicer):
    def __init__(self, model: SavedModelBackend, name: str, version: int) -> None:
        self._model = model
        self._spec: dict[str, Any] = {"name": name, "version": {"value": version}}

    def _check_spec(self, spec: Any, context: Any, labels_matter: bool = True) -> None:
        if not spec.name:
            context.abort(StatusCode.INVALID_ARGUMENT, "The request names no model.")
        if spec.name != self._spec["name"]:
            context.abort(StatusCode.NOT_FOUND, f"This server's only model is named {self._spec['name']!r}.")
        if spec.HasField("version") and spec.version.value != self._spec["version"]["value"]:
            context.abort(StatusCode.NOT_FOUND, f"Version {spec.version.value} is not loaded.")
        if labels_matter and spec.HasField("version_label"):
            context.abort(StatusCode.INVALID_ARGUMENT, "This server has no version labels.")

    def _read_inputs(self, request: Any, signature: Any) -> dict[str, Array]:
        if set(request.inputs) != set(signature.inputs):
            raise ValueError(f"The inputs must be {sorted(signature.inputs)}; got {sorted(request.inputs)}.")
        wanted = list(request.output_filter)
        if len(set(wanted) & set(signature.outputs)) != len(wanted):
            raise ValueError(f"output_filter may name each of {sorted(signature.outputs)} once; got {wanted}.")
        for name, tensor in request.inputs.items():
            if tensor.dtype != signature.inputs[name].dtype:
                raise ValueError(f"{name} must be {tf.as_dtype(signature.inputs[name].dtype).name}.")
            # One value can fill any shape, so the message limit does not bound memory.
            if math.prod(abs(dimension.size) for dimension in tensor.tensor_shape.dim[:3]) > MAX_PIXELS:
                raise ValueError(f"{name} is over the limit of {MAX_PIXELS:,} pixels a request.")
            if not tf.TensorShape(signature.inputs[name].tensor_shape).is_compatible_with(tensor.tensor_shape):
                raise ValueError(f"{name} must have shape {tf.TensorShape(signature.inputs[name].tensor_shape)}.")
        return {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}

    def Predict(self, request: Any, context: Any) -> Any:  # noqa: N802
        self._check_spec(request.model_spec, context)
        name = request.model_spec.signature_name or "serving_default"
        if name not in self._model.signatures:
            context.abort(StatusCode.FAILED_PRECONDITION, f"The signatures are {sorted(self._model.signatures)}.")
        try:
            inputs = self._read_inputs(request, self._model.signatures[name])
            timeout = min(context.time_remaining(), _LONGEST_DEADLINE_SECONDS)
            outputs = self._model.call(name, inputs, request.output_filter, timeout)
        except (ValueError, OverflowError) as error:
            context.abort(StatusCode.INVALID_ARGUMENT, str(error)[:_LONGEST_MESSAGE])
        except tf.errors.OpError as error:
            code = next(code for code in StatusCode if code.value[0] == error.error_code)
            context.abort(code, error.message.partition("Original stack trace")[0][-_LONGEST_MESSAGE:])
        tensors = {alias: tf.make_tensor_proto(value) for alias, value in outputs.items()}
        return predict_pb2.PredictResponse(outputs=tensors, model_spec=self._spec | {"signature_name": name})

    def GetModelMetadata(self, request: Any, context: Any) -> Any:  # noqa: N802
        if set(request.metadata_field) != {"signature_def"}:
            context.abort(StatusCode.INVALID_ARGUMENT, "metadata_field must be signature_def.")
        self._check_spec(request.model_spec, context)
        response = get_model_metadata_pb2.GetModelMetadataResponse(model_spec=self._spec)
        signatures = get_model_metadata_pb2.SignatureDefMap(signature_def=self._model.signatures)
        response.metadata["signature_def"].Pack(signatures)
        return response

    def GetModelStatus(self, request: Any, context: Any) -> Any:  # noqa: N802
        self._check_spec(request.model_spec, context, labels_matter=False)
        status = {"version": self._spec["version"]["value"], "state": "AVAILABLE", "status": {}}
        return get_model_status_pb2.GetModelStatusResponse(model_version_status=[status])


class Server:
    """Serves the newest SavedModel of an export directory inside a `with` block. Port 0 picks a free one."""

    def __init__(self, folder: Path, port: int = 8500, name: str = "msf", host: str = "127.0.0.1") -> None:
        path = find_saved_model(folder)
        if path is None:
            raise InputError(f"{folder} holds no SavedModel. Make one with: msf export MODEL --out DIR")
        self.version = int(path.name) if path.name.isdecimal() else 1
        service = _Service(SavedModelBackend(path), name, self.version)
        # By default gRPC would share a busy port, and two servers would split the requests.
        options = [*MESSAGE_LIMITS, ("grpc.so_reuseport", 0)]
        self._server = grpc.server(ThreadPoolExecutor(_WORKERS), options=options, maximum_concurrent_rpcs=_MOST_WAITING)
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(service, self._server)
        model_service_pb2_grpc.add_ModelServiceServicer_to_server(service, self._server)
        host = f"[{host.strip('[]')}]" if ":" in host else host
        try:
            self.address = f"{host}:{self._server.add_insecure_port(f'{host}:{port}')}"
        except RuntimeError as error:
            raise InputError(f"Cannot listen on {host}:{port}. If it is in use, choose another --port.") from error
        self.url = f"grpc://{self.address}/{name}"

    def __enter__(self) -> Self:
        self._server.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.stop(_GRACE_SECONDS).wait()

    def wait(self) -> None:
        self._server.wait_for_termination()
