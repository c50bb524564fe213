"""The requests that TF Serving runs before a version goes live, so that no client gets a slow first call."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from keras_msf.core.depth import to_millimetres
from keras_msf.core.frame import Size
from keras_msf.data.rooms import render_room
from keras_msf.export.targets.saved_model.backend import SavedModelBackend
from keras_msf.imaging.encoding import encode_png

WARM_UP_FILE = "assets.extra/tf_serving_warmup_requests"


def write_warm_up(saved_model: Path, backend: SavedModelBackend, size: Size) -> None:
    """Write a request for each signature, and run it, since one that fails would keep the version from loading."""
    # Rendered, so that the model does not contain any of the user's frames.
    room = render_room(0, Size(160, 120)).resized(size)
    metres = np.asarray(room.depth)
    values: dict[str, Any] = {
        "rgb": room.rgb[None],
        "depth": metres[None],
        "rgb_bytes": [encode_png(room.rgb)],
        "depth_bytes": [encode_png(to_millimetres(metres))],
        "index": np.zeros(1, np.int32),
    }
    (saved_model / WARM_UP_FILE).parent.mkdir()
    with tf.io.TFRecordWriter(str(saved_model / WARM_UP_FILE)) as writer:
        for name, signature in sorted(backend.signatures.items()):
            inputs = {key: values[key] for key in signature.inputs}
            backend.call(name, inputs)
            tensors = {key: tf.make_tensor_proto(value) for key, value in inputs.items()}
            request = {"model_spec": {"name": "msf", "signature_name": name}, "inputs": tensors}
            writer.write(prediction_log_pb2.PredictionLog(predict_log={"request": request}).SerializeToString())
