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

from keras_msf.core.frame import MAX_PIXELS, Array
from keras_msf.serving.model_watcher import ModelWatcher, Served

MAX_ROWS = 64
_RUNNING_AT_ONCE = 2
_LONGEST_DEADLINE_SECONDS = 3600
# TF Serving cuts error text at 1,024 bytes, since gRPC drops longer metadata.
_LONGEST_MESSAGE = 1024


def _pixels_in(file: bytes) -> int:
    """Read the header alone. An empty file stands for no depth."""
    try:
        return math.prod(Image.open(io.BytesIO(file), formats=("JPEG", "PNG")).size) if file else 0
    except Image.DecompressionBombError:
        return MAX_PIXELS + 1
    except (OSError, SyntaxError) as error:
        raise ValueError("Images must be sound JPEG or PNG files.") from error


def _read_tensor(name: str, tensor: Any, wanted: Any) -> Array:
    shape = [dimension.size for dimension in tensor.tensor_shape.dim]
    if tensor.dtype != wanted.dtype:
        raise ValueError(f"{name} must be {tf.as_dtype(wanted.dtype).name}.")
    if min(shape, default=0) < 1 or not tf.TensorShape(wanted.tensor_shape).is_compatible_with(shape):
        raise ValueError(f"{name} must have shape {tf.TensorShape(wanted.tensor_shape)}, and not be empty.")
    # One value can fill any shape, and a small file can decode to gigabytes, so the message limit bounds nothing.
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
    wanted = list(request.output_filter)
    if len(set(wanted) & set(signature.outputs)) != len(wanted):
        raise ValueError(f"output_filter may name each of {sorted(signature.outputs)} once; got {wanted}.")
    return {name: _read_tensor(name, tensor, signature.inputs[name]) for name, tensor in request.inputs.items()}


class Service(prediction_service_pb2_grpc.PredictionServiceServicer, model_service_pb2_grpc.ModelServiceServicer):
    def __init__(self, watcher: ModelWatcher, name: str) -> None:
        self._watcher, self._name = watcher, name
        self._turn = threading.Semaphore(_RUNNING_AT_ONCE)

    def _find(self, spec: Any, context: Any, labels_matter: bool = True) -> Served:
        served = self._watcher.current
        if not spec.name:
            context.abort(StatusCode.INVALID_ARGUMENT, "The request names no model.")
        if spec.name != self._name:
            context.abort(StatusCode.NOT_FOUND, f"This server's only model is named {self._name!r}.")
        if spec.HasField("version") and spec.version.value != served.version:
            context.abort(StatusCode.NOT_FOUND, f"Version {spec.version.value} is not loaded.")
        if labels_matter and spec.HasField("version_label"):
            context.abort(StatusCode.INVALID_ARGUMENT, "This server has no version labels.")
        return served

    def _spec(self, version: int) -> dict[str, Any]:
        return {"name": self._name, "version": {"value": version}}

    def Predict(self, request: Any, context: Any) -> Any:  # noqa: N802
        version, model = self._find(request.model_spec, context)
        name = request.model_spec.signature_name or "serving_default"
        if name not in model.signatures:
            context.abort(StatusCode.FAILED_PRECONDITION, f"The signatures are {sorted(model.signatures)}.")
        try:
            with self._turn:
                if not context.is_active():
                    context.abort(StatusCode.CANCELLED, "The client has gone.")
                inputs = _read_inputs(request, model.signatures[name])
                timeout = min(context.time_remaining(), _LONGEST_DEADLINE_SECONDS)
                outputs = model.call(name, inputs, request.output_filter, timeout)
        except (ValueError, OverflowError) as error:
            context.abort(StatusCode.INVALID_ARGUMENT, str(error)[:_LONGEST_MESSAGE])
        except tf.errors.OpError as error:
            code = next(code for code in StatusCode if code.value[0] == error.error_code)
            context.abort(code, error.message.partition("Original stack trace")[0][-_LONGEST_MESSAGE:])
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
        version, _ = self._find(request.model_spec, context, labels_matter=False)
        status = {"version": version, "state": "AVAILABLE", "status": {}}
        return get_model_status_pb2.GetModelStatusResponse(model_version_status=[status])
