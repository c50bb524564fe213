"""TF Serving's Predict, GetModelMetadata and GetModelStatus, with its status codes."""

import io
import math
import threading
from typing import Any

import numpy as np
import tensorflow as tf
from grpc import StatusCode
from PIL import Image
from tensorflow_serving.apis import (
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
)

from keras_msf.core import Array
from keras_msf.core.frame import MAX_PIXELS
from keras_msf.export.contract import DEFAULT_SIGNATURE
from keras_msf.serving.model_watcher import ModelWatcher, Served

MAX_ROWS = 64
_MAX_RUNNING = 2
_MAX_DEADLINE_SECONDS = 3600
# TF Serving cuts error text at 1,024 bytes, since gRPC drops longer metadata.
_MAX_MESSAGE_LENGTH = 1024


def _pixels_in(file: bytes) -> int:
    """Read the header alone. An empty file stands for no depth."""
    try:
        return math.prod(Image.open(io.BytesIO(file), formats=("JPEG", "PNG")).size) if file else 0
    except Image.DecompressionBombError:
        return MAX_PIXELS + 1
    except (OSError, SyntaxError) as error:
        raise ValueError("Images must be valid JPEG or PNG files.") from error


def _read_tensor(name: str, tensor: Any, spec: Any) -> Array:
    shape = [dimension.size for dimension in tensor.tensor_shape.dim]
    if tensor.dtype != spec.dtype:
        raise ValueError(f"{name} must be {tf.as_dtype(spec.dtype).name}.")
    if min(shape, default=0) < 1 or not tf.TensorShape(spec.tensor_shape).is_compatible_with(shape):
        raise ValueError(f"{name} must have shape {tf.TensorShape(spec.tensor_shape)}, and not be empty.")
    # One value can fill any shape, and a small file can decode to gigabytes, so the message limit is not enough.
    if shape[0] > MAX_ROWS or math.prod(shape[:3]) > MAX_PIXELS:
        raise ValueError(f"{name} is over the limit of {MAX_ROWS} frames and {MAX_PIXELS:,} pixels a request.")
    if tensor.dtype == tf.string and len(tensor.string_val) != shape[0]:
        raise ValueError(f"{name} must hold one file for each frame.")
    if sum(map(_pixels_in, tensor.string_val[:MAX_ROWS])) > MAX_PIXELS:
        raise ValueError(f"{name} is over the limit of {MAX_PIXELS:,} pixels a request.")
    # `make_ndarray` would copy a frame three times.
    if tensor.dtype != tf.string and (content := tensor.tensor_content):
        return np.frombuffer(content, tf.as_dtype(tensor.dtype).as_numpy_dtype).reshape(shape)
    return tf.make_ndarray(tensor)


def _read_inputs(request: Any, signature: Any) -> dict[str, Array]:
    if set(request.inputs) != set(signature.inputs):
        raise ValueError(f"The inputs must be {sorted(signature.inputs)}; got {sorted(request.inputs)}.")
    names = list(request.output_filter)
    if len(set(names) & set(signature.outputs)) != len(names):
        raise ValueError(f"output_filter may name each of {sorted(signature.outputs)} once; got {names}.")
    return {name: _read_tensor(name, tensor, signature.inputs[name]) for name, tensor in request.inputs.items()}


class Service(prediction_service_pb2_grpc.PredictionServiceServicer, model_service_pb2_grpc.ModelServiceServicer):
    def __init__(self, watcher: ModelWatcher, name: str) -> None:
        self._watcher, self._name = watcher, name
        self._running = threading.Semaphore(_MAX_RUNNING)

    def add_to(self, server: Any) -> None:
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(self, server)
        model_service_pb2_grpc.add_ModelServiceServicer_to_server(self, server)

    def _find(self, spec: Any, context: Any, ignore_label: bool = False) -> Served:
        served = self._watcher.current
        if not spec.name:
            context.abort(StatusCode.INVALID_ARGUMENT, "The request names no model.")
        if spec.name != self._name:
            context.abort(StatusCode.NOT_FOUND, f"This server's only model is named {self._name!r}.")
        if spec.HasField("version") and spec.version.value != served.version:
            context.abort(StatusCode.NOT_FOUND, f"Version {spec.version.value} is not loaded.")
        if spec.HasField("version_label") and not ignore_label:
            context.abort(StatusCode.INVALID_ARGUMENT, "This server has no version labels.")
        return served

    def _spec(self, version: int) -> dict[str, Any]:
        return {"name": self._name, "version": {"value": version}}

    def Predict(self, request: Any, context: Any) -> Any:  # noqa: N802
        version, model = self._find(request.model_spec, context)
        name = request.model_spec.signature_name or DEFAULT_SIGNATURE
        if name not in model.signatures:
            context.abort(StatusCode.FAILED_PRECONDITION, f"The signatures are {sorted(model.signatures)}.")
        try:
            with self._running:
                if not context.is_active():
                    context.abort(StatusCode.CANCELLED, "The client has disconnected.")
                inputs = _read_inputs(request, model.signatures[name])
                timeout = min(context.time_remaining(), _MAX_DEADLINE_SECONDS)
                outputs = model.call(name, inputs, request.output_filter, timeout)
        except (ValueError, OverflowError) as error:
            context.abort(StatusCode.INVALID_ARGUMENT, str(error)[:_MAX_MESSAGE_LENGTH])
        except tf.errors.OpError as error:
            code = next(code for code in StatusCode if code.value[0] == error.error_code)
            context.abort(code, error.message.partition("Original stack trace")[0][-_MAX_MESSAGE_LENGTH:])
        tensors = {alias: tf.make_tensor_proto(value) for alias, value in outputs.items()}
        return predict_pb2.PredictResponse(outputs=tensors, model_spec=self._spec(version) | {"signature_name": name})

    def GetModelMetadata(self, request: Any, context: Any) -> Any:  # noqa: N802
        if set(request.metadata_field) != {"signature_def"}:
            context.abort(StatusCode.INVALID_ARGUMENT, "metadata_field must be signature_def.")
        version, model = self._find(request.model_spec, context)
        response = get_model_metadata_pb2.GetModelMetadataResponse(model_spec=self._spec(version))
        response.metadata["signature_def"].Pack(get_model_metadata_pb2.SignatureDefMap(signature_def=model.signatures))
        return response

    def GetModelStatus(self, request: Any, context: Any) -> Any:  # noqa: N802
        version, _ = self._find(request.model_spec, context, ignore_label=True)
        status = {"version": version, "state": "AVAILABLE", "status": {}}
        return get_model_status_pb2.GetModelStatusResponse(model_version_status=[status])
