"""A model behind TF Serving's gRPC API. It needs no TensorFlow."""

import json
import time
from collections.abc import Sequence
from typing import Any

import grpc
import numpy as np

from keras_msf.core import Array, ModelInfo, Size
from keras_msf.core.depth import to_millimetres
from keras_msf.export.contract import DEFAULT_SIGNATURE, ENCODED_SIGNATURE, INFO_SIGNATURE
from keras_msf.imaging import fingerprints
from keras_msf.imaging.decoding import Embedded, read_plane
from keras_msf.imaging.encoding import encode_jpeg, encode_png
from keras_msf.runtime.backends.grpc_address import Address
from keras_msf.runtime.backends.grpc_tensors import fill_tensor, read_tensor
from keras_msf.runtime.backends.predict_pb2 import PredictRequest, PredictResponse  # type: ignore[attr-defined]

_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.1, 2.0
_JPEG_QUALITY = 90
_INFO_INPUTS = {"index": np.zeros(1, np.int32)}
# Less than any server takes to restart.
_RECHECK_SECONDS = 0.5
_NOT_READY = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.NOT_FOUND, grpc.StatusCode.DEADLINE_EXCEEDED)


class GrpcBackend:
    frame_size: Size | None = None

    def __init__(self, url: str) -> None:
        self._url, self._address = url.partition("?")[0], Address.parse(url)
        self._predict = self._address.open_channel().unary_unary(
            "/tensorflow.serving.PredictionService/Predict",
            PredictRequest.SerializeToString,
            PredictResponse.FromString,
        )
        self.info, version = self._wait_for_info()
        self._checked = (version, time.monotonic())

    def _wait_for_info(self) -> tuple[ModelInfo, int]:
        """Poll, because gRPC's `wait_for_ready` waits for a connection and not for the model, which loads later."""
        end = time.monotonic() + self._address.wait
        while True:
            try:
                return self._request_info(self._address.version)
            except ConnectionError as error:
                cause = error.__cause__
                if not (self._address.wait and isinstance(cause, grpc.RpcError) and cause.code() in _NOT_READY):
                    raise
                if time.monotonic() > end:
                    raise ConnectionError(
                        f"The model was not ready within {self._address.wait:g} s. {error}"
                    ) from cause
            time.sleep(_FIRST_PAUSE_SECONDS)

    def _call(
        self, version: int | None, signature: str, inputs: dict[str, Any], output_filter: Sequence[str] = ()
    ) -> tuple[dict[str, Any], int]:
        """Return the outputs, and the version that gave them. One deadline covers all attempts.

        The loop is ours because gRPC's retry policy stops at 5 attempts, whatever `retries` is.
        """
        choice = {"version_label": self._address.label} if version is None else {"version": {"value": version}}
        spec = {"name": self._address.name, "signature_name": signature, **choice}
        request = PredictRequest(model_spec=spec, output_filter=output_filter)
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
                    raise ConnectionError(f"{self._url} answered {error.code().name}: {error.details()}") from error
            time.sleep(pause)
            retries, pause = retries - 1, min(2 * pause, _MAX_PAUSE_SECONDS)

    def _request_info(self, version: int | None) -> tuple[ModelInfo, int]:
        outputs, version = self._call(version, INFO_SIGNATURE, _INFO_INPUTS, ["info"])
        return ModelInfo.from_json(json.loads(outputs["info"][0])), version

    def _check_classes(self, version: int) -> None:
        """A server loads new versions by itself, and may come back from a restart with another model."""
        checked_version, checked_at = self._checked
        if version == checked_version and time.monotonic() < checked_at + _RECHECK_SECONDS:
            return
        # A version that was already checked may have just been unloaded.
        info, _ = self._request_info(version if version > checked_version else self._address.version)
        if info.classes.names != self.info.classes.names:
            raise ConnectionError(f"The model at {self._url} now has other classes. Make a new Segmenter for it.")
        self._checked = (version, time.monotonic())

    def _as_files(self, inputs: dict[str, Array]) -> dict[str, list[bytes]]:
        rgb = inputs["rgb"][0]
        files = {"rgb_bytes": [encode_jpeg(rgb, _JPEG_QUALITY) if self._address.send == "jpeg" else encode_png(rgb)]}
        if (depth := inputs.get("depth")) is not None:
            files["depth_bytes"] = [encode_png(to_millimetres(depth[0])) if depth.any() else b""]
        return files

    def trained_on(self) -> Array:
        outputs, _ = self._call(self._address.version, INFO_SIGNATURE, _INFO_INPUTS)
        return fingerprints.from_text(outputs.get("trained_on", [b""])[0])

    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        if self._address.send == "raw":
            outputs, version = self._call(self._address.version, DEFAULT_SIGNATURE, inputs)
        else:
            files, version = self._call(self._address.version, ENCODED_SIGNATURE, self._as_files(inputs))
            mask = Embedded(f"The answer of {self._url}", files["labels_bytes"][0])
            outputs = {"labels": read_plane(mask)[None].copy()}
        self._check_classes(version)
        return outputs
