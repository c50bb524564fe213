"""The peer for speed comparisons, KerasHub's DeepLabV3+ on ResNet-18. Other scripts run this in its own environment.

Without arguments, for side_by_side.py: for each line of input, time a few frames on each runtime, and print the
milliseconds as JSON. With WIDTH HEIGHT BATCH POLICY, for training_speed.py: print training frames a second.
"""

import contextlib
import json
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import keras
import keras_hub
import numpy as np
import openvino
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

THREADS, CLASSES, SHAPE, CALLS = 2, 40, (1, 480, 640, 3), 8


def deeplab() -> keras.Model:
    """The layout of KerasHub's own DeepLabV3+ preset. Its weights are random, which does not change its speed."""
    resnet = keras_hub.models.ResNetBackbone(
        input_conv_filters=[64],
        input_conv_kernel_sizes=[7],
        stackwise_num_filters=[64, 128, 256, 512],
        stackwise_num_blocks=[2, 2, 2, 2],
        stackwise_num_strides=[1, 2, 2, 2],
        block_type="basic_block",
    )
    backbone = keras_hub.models.DeepLabV3Backbone(
        resnet,
        low_level_feature_key="P2",
        spatial_pyramid_pooling_key="P5",
        upsampling_size=8,
        dilation_rates=[6, 12, 18],
    )
    return keras_hub.models.DeepLabV3ImageSegmenter(backbone, CLASSES)


def int8_runner(saved_model: str, rgb: Any) -> Callable[[Any], Any]:
    """Quantise weights and activations, so that our int8 files are also compared with an int8 peer."""
    converter = tf.lite.TFLiteConverter.from_saved_model(saved_model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: [[rgb]]
    run = Interpreter(model_content=converter.convert(), num_threads=THREADS).get_signature_runner("serving_default")
    return lambda frame: run(rgb=frame)


def runtimes(rgb: Any) -> dict[str, Callable[[Any], Any]]:
    tf.config.threading.set_intra_op_parallelism_threads(THREADS)
    model = deeplab()

    @tf.function(input_signature=[tf.TensorSpec(SHAPE, tf.uint8)], autograph=False)
    def label(rgb: tf.Tensor) -> tf.Tensor:
        return tf.argmax(model(tf.cast(rgb, tf.float32) / 255, training=False), axis=-1, output_type=tf.int32)

    with tempfile.TemporaryDirectory() as folder:
        archive = keras.export.ExportArchive()
        archive.track(model)
        archive.add_endpoint("serving_default", label)
        archive.write_out(folder, verbose=False)
        settings = {"INFERENCE_NUM_THREADS": THREADS, "PERFORMANCE_HINT": "LATENCY"}
        compiled = openvino.compile_model(openvino.convert_model(folder), "CPU", settings)
        int8 = int8_runner(folder, rgb)
    return {"TensorFlow, float": lambda frame: label(frame).numpy(), "OpenVINO, float": compiled, "LiteRT, int8": int8}


def milliseconds(call: Callable[[Any], Any], rgb: Any) -> list[float]:
    """Time every call but the first, which warms up."""
    timestamps = []
    for _ in range(CALLS):
        call(rgb)
        timestamps.append(time.perf_counter())
    # Thread pools spin for a moment after their work.
    time.sleep(0.2)
    return (1000 * np.diff(timestamps)).tolist()


def training_rate(width: int, height: int, batch: int, policy: str) -> float:
    keras.config.set_dtype_policy(policy)
    model, random = deeplab(), np.random.default_rng(0)
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=[], weighted_metrics=[])
    frames = random.random((batch, height, width, 3), np.float32), random.integers(0, CLASSES, (batch, height, width))
    timestamps = []
    for _ in range(CALLS):
        model.train_on_batch(*frames)
        timestamps.append(time.perf_counter())
    return float(batch / np.median(np.diff(timestamps)))


def main() -> None:
    if sys.argv[1:]:
        width, height, batch = map(int, sys.argv[1:4])
        print(training_rate(width, height, batch, sys.argv[4]))
        return
    rgb = np.random.default_rng(0).integers(0, 256, SHAPE, dtype=np.uint8)
    # The converters print as they work, and standard output is for the results.
    with contextlib.redirect_stdout(sys.stderr):
        calls = runtimes(rgb)
    for _ in sys.stdin:
        print(json.dumps({runtime: milliseconds(call, rgb) for runtime, call in calls.items()}), flush=True)


if __name__ == "__main__":
    main()
