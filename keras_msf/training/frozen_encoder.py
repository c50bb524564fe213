"""Running a network's frozen encoder over many frames, as fast as this machine can."""

import threading
from collections.abc import Callable

import keras

from keras_msf.core.frame import Array
from keras_msf.models.networks.msfnet_vit import ViTNetwork
from keras_msf.models.preprocessing import normalise_rgb
from keras_msf.training.precision import gpu_capability


def make_encoder(model: ViTNetwork, exact: bool) -> Callable[[Array], Array]:
    """Return a function from a frame of the working size to its tokens, for any number of threads to call.

    Unless it must be `exact`, on a CPU it runs on int8 LiteRT, which is twice as fast as TensorFlow and gives the
    tokens that a robot sees.
    """
    twin = model.clone()
    if not exact and keras.config.backend() == "tensorflow" and gpu_capability() is None:
        return _on_litert(twin)
    lock = threading.Lock()

    def run(rgb: Array) -> Array:
        with lock:
            return twin.encoder.predict_on_batch(normalise_rgb(keras.ops.cast(rgb[None], "float32")))[0]

    return run


def _on_litert(model: ViTNetwork) -> Callable[[Array], Array]:
    import tensorflow as tf
    from ai_edge_litert.interpreter import Interpreter

    encode = tf.function(model.encode, [tf.TensorSpec((1, *model.size[::-1], 3), tf.uint8)], autograph=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([encode.get_concrete_function()], tf.Module())
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    flatbuffer = converter.convert()
    own = threading.local()

    def run(rgb: Array) -> Array:
        if not hasattr(own, "interpreter"):
            # One thread each: LiteRT's own pool spins, and would starve the decoding of frames.
            own.interpreter = Interpreter(model_content=flatbuffer, num_threads=1)
            own.interpreter.allocate_tensors()
        interpreter = own.interpreter
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], rgb[None])
        interpreter.invoke()
        return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])[0]

    return run
