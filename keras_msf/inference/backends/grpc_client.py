"""A model behind TF Serving's gRPC API. It needs no TensorFlow."""

import io
import json
import time
from typing import Any

import grpc
import numpy as np
from PIL import Image

from keras_msf.frames.decoding import Embedded, encode_png, read_plane
from keras_msf.frames.depth import to_millimetres
from keras_msf.frames.frame import Array, Size
from keras_msf.frames.model_info import ModelInfo
from keras_msf.inference.backends.grpc_address import Address
from keras_msf.inference.backends.grpc_messages import AVAILABLE, fill_tensor, messages, read_tensor

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 2.0
_JPEG_QUALITY = 90
_NOT_YET = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.NOT_FOUND, grpc.StatusCode.DEADLINE_EXCEEDED)


def _encode_jpeg(rgb: Array) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(rgb).save(buffer, "JPEG", quality=_JPEG_QUALITY)
    return buffer.getvalue()


class GrpcBackend:
    frame_size: Size | None = None

    def __init__(self, url: str) -> None:
        self._url, self._address = url.partition("?")[0], Address.parse(url)
        channel = self._address.open_channel()

        def method(name: str, request: Any, response: Any) -> Any:
            return channel.unary_unary(f"/tensorflow.serving.{name}", request.SerializeToString, response.FromString)

        self._predict = method("PredictionService/Predict", messages.PredictRequest, messages.PredictResponse)
        self._status = method("ModelService/GetModelStatus", messages.StatusRequest, messages.StatusResponse)
        if self._address.wait:
            self._wait_until_ready()
        self.info, version = self._ask_info(self._spec(self._address.version))
        self._known_versions = {version}

    def _spec(self, version: int | None) -> dict[str, Any]:
        choice = {"version_label": self._address.label} if version is None else {"version": {"value": version}}
        return {"name": self._address.name, **choice}

    def _failure(self, error: Any) -> ConnectionError:
        return ConnectionError(f"{self._url} answered {error.code().name}: {error.details()}")

    def _wait_until_ready(self) -> None:
        request = messages.StatusRequest(model_spec=self._spec(self._address.version))
        end, reason = time.monotonic() + self._address.wait, "no answer"
        while (left := end - time.monotonic()) > 0:
            try:
                if any(
                    status.state == AVAILABLE for status in self._status(request, timeout=left).model_version_status
                ):
                    return
                reason = "no version is available"
            except grpc.RpcError as error:
                if error.code() not in _NOT_YET:
                    raise self._failure(error) from error
                reason = error.details()
            time.sleep(_FIRST_PAUSE_SECONDS)
        raise ConnectionError(f"{self._url} was not ready within {self._address.wait:g} s: {reason}")

    def _call(self, spec: dict[str, Any], signature: str, inputs: dict[str, Any]) -> tuple[dict[str, Any], int]:
        """Return the outputs, and the version that gave them. One deadline covers all attempts."""
        request = messages.PredictRequest(model_spec=spec | {"signature_name": signature})
        for name, value in inputs.items():
            fill_tensor(request.inputs[name], value)
        end, retries, pause = time.monotonic() + self._address.deadline, self._address.retries, _FIRST_PAUSE_SECONDS
        while True:
            try:
                response = self._predict(request, timeout=end - time.monotonic())
                outputs = {name: read_tensor(tensor) for name, tensor in response.outputs.items()}
                return outputs, response.model_spec.version.value
            except ValueError as error:
                raise ConnectionError(f"{self._url} does not serve a keras_msf model: {error}.") from error
            except grpc.RpcError as error:
                # Any other failure would only happen again, or has already used the server's time.
                if error.code() != grpc.StatusCode.UNAVAILABLE or not retries or time.monotonic() + pause > end:
                    raise self._failure(error) from error
            time.sleep(pause)
            retries, pause = retries - 1, min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _ask_info(self, spec: dict[str, Any]) -> tuple[ModelInfo, int]:
        outputs, version = self._call(spec, "info", {"index": np.zeros(1, np.int32)})
        return ModelInfo.from_json(json.loads(outputs["info"][0])), version

    def _check_classes_of(self, version: int) -> None:
        """A server takes up new versions by itself, and their ids may mean other classes."""
        if self._ask_info(self._spec(version))[0].classes.names != self.info.classes.names:
            raise ConnectionError(f"Version {version} at {self._url} has other classes. Make a new Segmenter for it.")
        self._known_versions.add(version)

    def _as_files(self, inputs: dict[str, Array]) -> dict[str, list[bytes]]:
        files = {"rgb_bytes": [(_encode_jpeg if self._address.send == "jpeg" else encode_png)(inputs["rgb"][0])]}
        if (depth := inputs.get("depth")) is not None:
            files["depth_bytes"] = [encode_png(to_millimetres(depth[0])) if depth.any() else b""]
        return files

    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        spec = self._spec(self._address.version)
        if self._address.send == "raw":
            outputs, version = self._call(spec, "serving_default", inputs)
        else:
            files, version = self._call(spec, "encoded", self._as_files(inputs))
            outputs = {
                "labels": read_plane(Embedded(f"The answer of {self._url}", files["labels_bytes"][0]))[None].copy()
            }
        if version not in self._known_versions:
            self._check_classes_of(version)
        return outputs
