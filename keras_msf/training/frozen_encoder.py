"""Running a network's frozen encoder over many frames, as fast as this machine can."""

import threading
from collections.abc import Callable

import keras

from keras_msf.core import Array
from keras_msf.models import SegmentationNetwork
from keras_msf.models.network import FrozenEncoder
from keras_msf.models.preprocessing import normalise_rgb
from keras_msf.training.precision import gpu_capability


def make_encoder(model: SegmentationNetwork, exact: bool) -> Callable[[Array], Array]:
    """Return a function from a frame of the working size to its tokens, for any number of threads to call.

    Unless it must be `exact`, on a CPU it runs on int8 LiteRT, which is twice as fast as TensorFlow and gives the
    tokens that a robot sees.
    """
    encoder = model.folded().frozen_encoder
    assert encoder is not None
    if not exact and keras.config.backend() == "tensorflow" and gpu_capability() is None:
        return _on_litert(encoder)
    lock = threading.Lock()

    def run(rgb: Array) -> Array:
        with lock:
            return encoder.model.predict_on_batch(normalise_rgb(keras.ops.cast(rgb[None], "float32")))[0]

    return run


def _on_litert(encoder: FrozenEncoder) -> Callable[[Array], Array]:
    import tensorflow as tf
    from ai_edge_litert.interpreter import Interpreter

    encode = tf.function(
        encoder.encode, [tf.TensorSpec((1, *encoder.model.input.shape[1:]), tf.uint8)], autograph=False
    )
    converter = tf.lite.TFLiteConverter.from_concrete_functions([encode.get_concrete_function()], tf.Module())
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    flatbuffer = converter.convert()
    local = threading.local()

    def run(rgb: Array) -> Array:
        if not hasattr(local, "interpreter"):
            # One thread each: LiteRT's own pool spins, and would starve the decoding of frames.
            local.interpreter = Interpreter(model_content=flatbuffer, num_threads=1)
            local.interpreter.allocate_tensors()
        interpreter = local.interpreter
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], rgb[None])
        interpreter.invoke()
        return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])[0]

    return run
