"""Print the training frames a second of KerasHub's DeepLabV3+ on ResNet-18, for training_speed.py.

PEER_PYTHON benchmarks/training_peer.py WIDTH HEIGHT BATCH POLICY
"""

import sys
import time

import keras
import keras_hub
import numpy as np

CLASSES, CALLS = 40, 8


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


if __name__ == "__main__":
    print(training_rate(int(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]))
