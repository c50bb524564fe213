"""KerasHub's DeepLabV3+ on ResNet-18, for the scripts that start it in an environment of its own.

For each runtime named on a line of input, it prints the milliseconds of a few frames as JSON. With the arguments
WIDTH HEIGHT BATCH POLICY, for training_speed.py, it prints the frames that it trains on in a second.
"""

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


def runtimes() -> dict[str, Callable[[Any], Any]]:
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
    return {"tensorflow": lambda rgb: label(rgb).numpy(), "openvino": compiled}


def training_rate(width: int, height: int, batch: int, policy: str) -> float:
    keras.config.set_dtype_policy(policy)
    model, random = deeplab(), np.random.default_rng(0)
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=[], weighted_metrics=[])
    frames = random.random((batch, height, width, 3), np.float32), random.integers(0, CLASSES, (batch, height, width))
    marks = []
    for _ in range(CALLS):
        model.train_on_batch(*frames)
        marks.append(time.perf_counter())
    return float(batch / np.median(np.diff(marks)))


def main() -> None:
    if sys.argv[1:]:
        width, height, batch = map(int, sys.argv[1:4])
        print(training_rate(width, height, batch, sys.argv[4]))
        return
    calls, rgb = runtimes(), np.random.default_rng(0).integers(0, 256, SHAPE, dtype=np.uint8)
    for line in sys.stdin:
        marks = []
        for _ in range(CALLS):
            calls[line.strip()](rgb)
            marks.append(time.perf_counter())
        print(json.dumps((1000 * np.diff(marks)).tolist()), flush=True)


if __name__ == "__main__":
    main()
