"""A SavedModel in a graph-mode session, as TF Serving loads it. `tf.saved_model.load` accepts some broken ones."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError

from keras_msf.core import Array, ModelInfo, Size, as_input_error
from keras_msf.core.threads import limited_cores
from keras_msf.export.contract import DEFAULT_SIGNATURE, INFO_SIGNATURE
from keras_msf.export.targets.saved_model.graph_check import check_graph
from keras_msf.export.targets.saved_model.versions import check_saved_model_path
from keras_msf.imaging import fingerprints


class SavedModelBackend:
    frame_size: Size | None = None

    def __init__(self, path: Path, threads: int | None = None) -> None:
        check_saved_model_path(path)
        threads = threads or limited_cores()
        config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=threads or 0, allow_soft_placement=True)
        self._session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        failures = (DecodeError, KeyError, RuntimeError, TypeError, ValueError, tf.errors.OpError)
        with as_input_error(failures, f"{path} is damaged, or was not written by msf export"):
            check_graph(path)
            with self._session.graph.as_default():
                meta_graph = tf.compat.v1.saved_model.load(self._session, ["serve"], str(path))
            self.signatures = {name: s for name, s in meta_graph.signature_def.items() if not name.startswith("__")}
            self._description = self.call(INFO_SIGNATURE, {"index": [0]})
            self.info = ModelInfo.from_json(json.loads(self._description["info"][0]))

    def call(
        self, signature: str, inputs: Mapping[str, Any], outputs: Iterable[str] = (), timeout: float | None = None
    ) -> dict[str, Array]:
        """Run a signature for the named outputs, by default all."""
        tensors = self.signatures[signature]
        feeds = {tensors.inputs[name].name: value for name, value in inputs.items()}
        fetches = {name: tensors.outputs[name].name for name in outputs or tensors.outputs}
        options = tf.compat.v1.RunOptions(timeout_in_ms=max(1, int(1000 * timeout))) if timeout else None
        return dict(self._session.run(fetches, feeds, options))

    def trained_on(self) -> Array:
        return fingerprints.from_text(self._description.get("trained_on", [b""])[0])

    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        return self.call(DEFAULT_SIGNATURE, inputs)
