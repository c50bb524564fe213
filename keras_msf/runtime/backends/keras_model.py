"""A Keras network, in float32 like its exports."""

import os
import warnings
from contextlib import suppress

import tensorflow as tf

from keras_msf.core.errors import InputError
from keras_msf.core.frame import Array, Size
from keras_msf.core.threads import limited_cores
from keras_msf.models import SegmentationNetwork
from keras_msf.models.network import float32_policy
from keras_msf.models.trained_frames import load_model
from keras_msf.runtime.backends.signature import frame_specs, label_frames, require_tensorflow_backend


class KerasBackend:
    frame_size: Size | None = None

    def __init__(self, model: SegmentationNetwork | str | os.PathLike[str], threads: int | None) -> None:
        require_tensorflow_backend()
        if wanted := threads or limited_cores():
            with suppress(RuntimeError):
                tf.config.threading.set_intra_op_parallelism_threads(wanted)
            if threads and tf.config.threading.get_intra_op_parallelism_threads() != threads:
                warnings.warn("TensorFlow has already started, and keeps its number of threads.", stacklevel=4)
        if isinstance(model, SegmentationNetwork):
            network = model if model.compute_dtype == "float32" else model.clone()
        elif isinstance(model, str | os.PathLike):
            with float32_policy():
                network = load_model(model, compile=False)
        else:
            raise InputError(f"A model is a keras_msf network, a path or a grpc:// address; got {type(model)}.")
        self.network, self.info = network, network.info
        self._label = tf.function(
            lambda frames: label_frames(network, frames),
            input_signature=[frame_specs(self.info.uses_depth, batch=1)],
            autograph=False,
        )

    def trained_on(self) -> Array:
        return self.network.trained_on

    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        return {name: output.numpy() for name, output in self._label(inputs).items()}
