"""Check that the TensorFlow of the pinned TF Serving release loads and runs every network's SavedModel.

python3 -m venv pinned && pinned/bin/pip install tensorflow-cpu==2.20.0
python benchmarks/pinned_release.py pinned/bin/python
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from keras_msf.core.catalog import trainable_networks
from keras_msf.core.frame import Size
from keras_msf.export.targets.saved_model.backend import SavedModelBackend
from keras_msf.export.targets.saved_model.warm_up import WARM_UP_FILE, write_warm_up
from keras_msf.export.targets.saved_model.writer import write_saved_model
from keras_msf.models import network_class

# Runs under the other TensorFlow, in a graph-mode session, and saves every signature's outputs.
REPLAY = """
import sys, numpy as np, tensorflow as tf
model, folder = sys.argv[1:]
with tf.compat.v1.Session(graph=tf.Graph()) as session:
    signatures = tf.compat.v1.saved_model.load(session, ["serve"], model).signature_def
    for name in ("serving_default", "encoded", "info"):
        inputs, expected = np.load(f"{folder}/{name}.npz"), signatures[name]
        feeds = {expected.inputs[key].name: inputs[key] for key in inputs}
        outputs = session.run({key: tensor.name for key, tensor in expected.outputs.items()}, feeds)
        plain = {key: value.astype("S") if value.dtype == object else value for key, value in outputs.items()}
        np.savez(f"{folder}/{name}.npz", **plain)
print(tf.__version__)
"""


def check(python: str, model: Path) -> str:
    backend = SavedModelBackend(model)
    expected: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as folder:
        for record in tf.data.TFRecordDataset(str(model / WARM_UP_FILE)).as_numpy_iterator():
            request = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request
            name, inputs = request.model_spec.signature_name, {k: tf.make_ndarray(v) for k, v in request.inputs.items()}
            expected |= backend.call(name, inputs)
            np.savez(Path(folder, name), **{k: v.astype("S") if v.dtype == object else v for k, v in inputs.items()})
        done = subprocess.run([python, "-c", REPLAY, model, folder], stdout=subprocess.PIPE, text=True, check=True)
        found = {key: value for path in Path(folder).iterdir() for key, value in np.load(path).items()}
    if found.keys() != expected.keys() or found["info"][0] != expected["info"][0]:
        sys.exit(f"{model} gives different outputs under TensorFlow {done.stdout}")
    agreement = np.mean(found["labels"] == expected["labels"])
    gap = np.abs(found["confidence"].astype(int) - expected["confidence"]).max()
    outcome = f"{agreement:.3%} of labels are equal, and confidence is within {gap}"
    return f"{backend.info.network} under {done.stdout.strip()}: {outcome}"


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    kind: Any
    for name in trainable_networks():
        kind = network_class(name)
        network, random = kind(5, (112, 84), weights=None), np.random.default_rng(0)
        # Classifiers may start at zero, and every label would then agree.
        for weight in (weight for weight in network.trainable_weights if not weight.numpy().any()):
            weight.assign(random.normal(0, 0.05, weight.shape))
        with tempfile.TemporaryDirectory() as folder:
            write_saved_model(network.folded(), path := Path(folder, name))
            write_warm_up(path, SavedModelBackend(path), Size(160, 120))
            print(check(sys.argv[1], path), flush=True)


if __name__ == "__main__":
    main()
