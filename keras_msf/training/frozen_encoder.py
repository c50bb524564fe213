"""Running a network's frozen encoder over many frames, as fast as this machine can."""

import threading
from collections.abc import Callable
from typing import TypeAlias

import keras
import numpy as np

from keras_msf.core import Array, resize_nearest
from keras_msf.models import SegmentationNetwork
from keras_msf.models.fitting.compiled import CompiledFunction
from keras_msf.models.network import FrozenEncoder
from keras_msf.training.precision import gpu_capability

Encode: TypeAlias = Callable[[dict[str, Array]], Array]


def make_encoder(folded: SegmentationNetwork, exact: bool) -> Encode:
    """Return a function from a frame's inputs to its tokens, for any number of threads to call.

    The colour must have the working size. Unless it must be `exact`, on a CPU it runs on int8 LiteRT, which is twice
    as fast as TensorFlow and gives the tokens that a robot sees.
    """
    encoder = folded.frozen_encoder
    assert encoder is not None
    depth_size = encoder.point_grid.pixels

    def batch(inputs: dict[str, Array]) -> dict[str, Array]:
        depth = inputs.get("depth", np.zeros(depth_size[::-1], np.float32))
        return {"rgb": inputs["rgb"][None].astype(np.float32), "depth": resize_nearest(depth, depth_size)[None]}

    if not exact and keras.config.backend() == "tensorflow" and gpu_capability() is None:
        run = _on_litert(encoder, batch({"rgb": np.zeros((*folded.size[::-1], 3))}))
    else:
        run = CompiledFunction(encoder.model, encoder.encode).on_batch
    return lambda inputs: run(batch(inputs))[0]


def _on_litert(encoder: FrozenEncoder, example: dict[str, Array]) -> Encode:
    import tensorflow as tf
    from ai_edge_litert.interpreter import Interpreter

    specs = {name: tf.TensorSpec(plane.shape, plane.dtype, name) for name, plane in example.items()}
    encode = tf.function(encoder.encode, [specs], autograph=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([encode.get_concrete_function()], tf.Module())
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    flatbuffer = converter.convert()
    local = threading.local()

    def run(frames: dict[str, Array]) -> Array:
        if not hasattr(local, "interpreter"):
            # One thread each: LiteRT's own pool spins, and would starve the decoding of frames.
            local.interpreter = Interpreter(model_content=flatbuffer, num_threads=1)
            local.interpreter.allocate_tensors()
        interpreter = local.interpreter
        for tensor in interpreter.get_input_details():
            interpreter.set_tensor(tensor["index"], frames["rgb" if len(tensor["shape"]) == 4 else "depth"])
        interpreter.invoke()
        return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])

    return run
