"""Measure each CPU recipe's frames a second: training from records, training from memory, and the pipeline alone.

python benchmarks/training_speed.py RECORDS [--peer PYTHON] [--models NAME ...]
"""

import argparse
import itertools
import statistics
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import results
import tensorflow as tf

import keras_msf as msf
from keras_msf.cli import allocator
from keras_msf.core.catalog import trainable_networks
from keras_msf.core.frame import Size
from keras_msf.data.pipeline.batches import Batches
from keras_msf.data.prepare.shards import FRAMES_PER_SHARD
from keras_msf.data.records.store import Records
from keras_msf.training.recipes.assembly import compiled_model
from keras_msf.training.recipes.table import choose_recipe
from keras_msf.training.trainer import recipe_batches

ROUNDS, SECONDS, PIPELINE_STEPS = 3, 4, 30
PEER_SIZE, PEER_BATCH = Size(320, 256), 8


class Stopwatch(keras.callbacks.Callback):
    """Times each step but the first, whose batch was prefetched, and stops `fit` after a few seconds."""

    def on_train_begin(self, logs: Any = None) -> None:
        self.timestamps: list[float] = []

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if batch > 0:
            self.timestamps.append(time.perf_counter())
        self.model.stop_training = len(self.timestamps) > 2 and self.timestamps[-1] - self.timestamps[0] > SECONDS


def fit_rates(model: keras.Model, batches: Batches) -> list[float]:
    """Return the rates from records and from one batch in memory. They take turns, since the machine's speed drifts."""
    sources = batches.as_tf_dataset(start=0), tf.data.Dataset.from_tensors(batches[0]).repeat()
    rates: tuple[list[float], ...] = ([], [])
    for _, (source, found) in itertools.product(range(ROUNDS), zip(sources, rates, strict=True)):
        model.fit(source, steps_per_epoch=10_000, callbacks=[watch := Stopwatch()], shuffle=False, verbose=0)
        found.append(batches.batch_size * (len(watch.timestamps) - 1) / (watch.timestamps[-1] - watch.timestamps[0]))
    return [statistics.median(found) for found in rates]


def pipeline_rate(batches: Batches) -> float:
    timestamps = [time.perf_counter() for _ in batches.as_tf_dataset(start=0).take(PIPELINE_STEPS + 1)]
    return batches.batch_size * PIPELINE_STEPS / (timestamps[-1] - timestamps[0])


def first_shard(records: Records) -> Records:
    """Return the records with a short train split and the same as val, whose features are quick to cache."""
    few = Records(records.folder)
    name, size = next(iter(few.manifest.splits["train"].shards.items()))
    short = replace(
        few.manifest.splits["train"], frames=min(few.splits["train"], FRAMES_PER_SHARD), shards={name: size}
    )
    few.manifest = replace(few.manifest, splits={"train": short, "val": short})
    few.splits = dict.fromkeys(("train", "val"), short.frames)
    return few


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Records)
    parser.add_argument("--peer", help="the Python of an environment with training-peer-requirements.txt")
    parser.add_argument("--models", nargs="*", default=list(trainable_networks()))
    arguments = parser.parse_args()
    records, policy = arguments.records, msf.use_mixed_precision()
    # As `msf train` does.
    allocator.keep_freed_memory()
    print(f"TensorFlow, {policy}")
    for name in arguments.models:
        recipe = choose_recipe("quick", name, records.frame_size, has_gpu=False)
        model = compiled_model(recipe, records)
        with tempfile.TemporaryDirectory() as folder:
            cached = msf.cache_features(model, first_shard(records), folder, views=1) if recipe.views else None
            batches, _ = recipe_batches(recipe, model, cached or records, recipe.batch_size)
            streamed, in_memory = fit_rates(model, batches)
            results.print_row(
                f"{name}, cached features" if cached else name,
                size=str(recipe.size),
                batch=recipe.batch_size,
                from_records=round(streamed, 1),
                from_memory=round(in_memory, 1),
                ratio=round(100 * streamed / in_memory),
                pipeline=round(pipeline_rate(batches)),
            )
    if arguments.peer:
        command = [
            arguments.peer,
            Path(__file__).with_name("training_peer.py"),
            *map(str, (*PEER_SIZE, PEER_BATCH)),
            policy,
        ]
        rate = float(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split()[-1])
        results.print_row(
            "DeepLabV3+ ResNet-18, RGB", size=str(PEER_SIZE), batch=PEER_BATCH, from_memory=round(rate, 1)
        )


if __name__ == "__main__":
    main()
