"""Training on several devices or machines, through TensorFlow's strategies."""

import itertools
import json
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import keras

from keras_msf.core import InputError
from keras_msf.core.threads import map_ahead
from keras_msf.data.pipeline.batches import Batches


def _workers_in_tf_config() -> int:
    try:
        jobs = json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster", {})
        return sum(len(jobs.get(job, [])) for job in ("chief", "worker"))
    except (ValueError, AttributeError, TypeError) as error:
        example = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
        raise InputError(f"TF_CONFIG must be JSON such as {example}.") from error


def make_strategy(devices: int) -> Any:
    """Return the strategy for TF_CONFIG's workers or for this many devices, or None. TensorFlow must be unused."""
    workers = _workers_in_tf_config()
    if devices == 1 and workers < 2:
        return None
    if keras.config.backend() != "tensorflow":
        raise InputError("Several devices or machines need the TensorFlow back end.")
    import tensorflow as tf

    if workers > 1:
        if devices > 1:
            raise InputError("With TF_CONFIG, each worker uses every GPU that it sees. Leave out `devices=`.")
        try:
            return tf.distribute.MultiWorkerMirroredStrategy()
        except (ValueError, KeyError, tf.errors.OpError) as error:
            raise InputError(f"The workers in TF_CONFIG could not be joined: {str(error)[:300]}") from error
    gpus = len(tf.config.get_visible_devices("GPU"))
    if 0 < gpus < devices:
        raise InputError(f"`devices={devices}` needs as many GPUs, and there are {gpus}.")
    if not gpus:
        parts = [tf.config.LogicalDeviceConfiguration()] * devices
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], parts)
    return tf.distribute.MirroredStrategy([f"{'GPU' if gpus else 'CPU'}:{index}" for index in range(devices)])


class Cluster:
    def __init__(self, strategy: Any = None) -> None:
        self.strategy = strategy
        self.replicas: int = strategy.num_replicas_in_sync if strategy else 1
        self.has_other_workers = bool(strategy) and self.replicas > len(strategy.extended.worker_devices)
        self.is_chief: bool = not strategy or strategy.extended.should_checkpoint
        """Whether this process is the one that writes."""

    def scope(self) -> AbstractContextManager[Any]:
        return self.strategy.scope() if self.strategy else nullcontext()

    def mean(self, values: Sequence[float]) -> list[float]:
        """Average over the workers. Every one of them must call this at the same point."""
        if not self.has_other_workers:
            return list(values)
        import tensorflow as tf

        own = self.strategy.experimental_distribute_values_from_function(lambda _: tf.constant(values, tf.float64))
        return self.strategy.reduce("MEAN", own, axis=None).numpy().tolist()

    def feed(self, batches: Batches, start: int | None = None) -> Any:
        """Return what `fit` takes: one epoch or, from step `start`, them all. Each worker reads its own shard."""
        if keras.config.backend() != "tensorflow":
            return batches if start is None else map_ahead(batches.at, itertools.count(start), threads=1, ahead=2)
        if self.replicas == 1:
            return batches.as_tf_dataset(start)
        if batches.batch_size % self.replicas:
            raise InputError(
                f"A batch of {batches.batch_size} does not divide among {self.replicas} devices. Change it."
            )

        def shard(context: Any) -> Any:
            own = batches.shard(context.input_pipeline_id, context.num_input_pipelines)
            return own.as_tf_dataset(start, fill=True).rebatch(batches.batch_size // self.replicas, drop_remainder=True)

        return self.strategy.distribute_datasets_from_function(shard)
