"""Example requests: to check that the signatures agree, and to warm up a version before TF Serving takes it live."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image
from tensorflow_serving.apis import prediction_log_pb2

from keras_msf.core import Frame, Size
from keras_msf.core.depth import to_millimetres
from keras_msf.data.rooms import render_room
from keras_msf.export.contract import DEFAULT_SIGNATURE, ENCODED_SIGNATURE
from keras_msf.export.targets.saved_model.backend import SavedModelBackend
from keras_msf.export.verification import MIN_AGREEMENT, require_agreement
from keras_msf.imaging.encoding import encode_png

WARM_UP_FILE = "assets.extra/tf_serving_warmup_requests"
BATCH_SIZES = (1, 2, 4, 8)
"""Those of serving/config/batching.config."""


def _requests(backend: SavedModelBackend, frame: Frame) -> dict[str, dict[str, Any]]:
    """Return each signature's inputs for a frame."""
    millimetres = to_millimetres(np.zeros(frame.labels.shape) if frame.depth is None else frame.depth)
    values = {
        "rgb": frame.rgb[None],
        "depth": millimetres[None].astype(np.float32) * np.float32(0.001),
        "rgb_bytes": [encode_png(frame.rgb)],
        "depth_bytes": [b"" if frame.depth is None else encode_png(millimetres)],
        "index": np.zeros(1, np.int32),
    }
    return {name: {key: values[key] for key in signature.inputs} for name, signature in backend.signatures.items()}


def require_same_signatures(backend: SavedModelBackend, frame: Frame) -> None:
    """Require the same labels from a frame's files as from its arrays.

    Keras is a poor reference for a single frame: rounding may flip a pooling index of SegNet's, which moves a patch.
    """
    requests = _requests(backend, frame)
    (png,) = backend.call(ENCODED_SIGNATURE, requests[ENCODED_SIGNATURE])["labels_bytes"]
    same = np.asarray(Image.open(io.BytesIO(png))) == backend.run(requests[DEFAULT_SIGNATURE])["labels"][0]
    require_agreement("The encoded signature", float(same.mean()), MIN_AGREEMENT, reference="the default one")


def write_warm_up(saved_model: Path, backend: SavedModelBackend, size: Size) -> None:
    """Write a request for each signature and batch size. Each signature is run, since a failure blocks the version."""
    # Rendered, so that the model does not contain any of the user's frames.
    room = render_room(0, Size(160, 120)).resized(size)
    (saved_model / WARM_UP_FILE).parent.mkdir(exist_ok=True)
    requests = _requests(backend, room)
    tensors = []
    for name, inputs in sorted(requests.items()):
        backend.call(name, inputs)
        tensors.append((name, {key: tf.make_tensor_proto(value) for key, value in inputs.items()}))
    for batch_size in BATCH_SIZES[1:]:
        # A single value fills the tensor, and keeps the file small.
        planes = requests[DEFAULT_SIGNATURE].items()
        filled = {key: tf.make_tensor_proto(1, plane.dtype, (batch_size, *plane.shape[1:])) for key, plane in planes}
        tensors.append((DEFAULT_SIGNATURE, filled))
    with tf.io.TFRecordWriter(str(saved_model / WARM_UP_FILE)) as writer:
        for name, inputs in tensors:
            request = {"model_spec": {"name": "msf", "signature_name": name}, "inputs": inputs}
            writer.write(prediction_log_pb2.PredictionLog(predict_log={"request": request}).SerializeToString())
