"""A Keras network, in float32 like its exports, and with test-time augmentation if asked."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import tensorflow as tf

from keras_msf.core import Array, logger
from keras_msf.core.threads import limited_cores
from keras_msf.export.graph import NetworkBackend, decide_labels, float32_network, frame_specs
from keras_msf.models import SegmentationNetwork


def open_network(model: Any, threads: int | None) -> NetworkBackend:
    if count := threads or limited_cores():
        with suppress(RuntimeError):
            tf.config.threading.set_intra_op_parallelism_threads(count)
        if threads and tf.config.threading.get_intra_op_parallelism_threads() != threads:
            logger.warning("TensorFlow has already started, so `threads=` has no effect.")
    return NetworkBackend(float32_network(model))


def _probabilities(network: SegmentationNetwork, scale: float) -> Any:
    """Networks resize their input, so each scale needs a clone with another working size."""
    working_size = network.valid_size(*(side * scale for side in network.size))
    scaled = network if working_size == network.size else network.clone(working_size)

    def at_size(frames: dict[str, tf.Tensor], size: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(tf.image.resize(scaled.fine_logits(frames), size))

    specs = [frame_specs(network.uses_depth, batch=1), tf.TensorSpec((2,), tf.int32)]
    return tf.function(at_size, specs, autograph=False)


class AveragedNetwork(NetworkBackend):
    """Averages the network's probabilities over working sizes and the mirrored frame."""

    def __init__(self, network: SegmentationNetwork, flip: bool, scales: Sequence[float]) -> None:
        super().__init__(network)
        self._scales = [_probabilities(network, scale) for scale in scales]
        self._column_steps = (1, -1) if flip else (1,)

    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        size = self.network.affordable_size(*inputs["rgb"].shape[1:3])
        total = sum(
            probabilities({name: plane[:, :, ::step] for name, plane in inputs.items()}, size).numpy()[:, :, ::step]
            for step in self._column_steps
            for probabilities in self._scales
        )
        # A softmax ignores a constant factor, so the sum serves as the mean.
        return {name: plane.numpy() for name, plane in decide_labels(self.network, tf.math.log(total), size).items()}
