"""For a GPU machine: check both mixed precisions against float32, and measure throughput and latency.

python benchmarks/gpu.py RECORDS [--models NAME ...] [--size WxH] [--paper NAME --out RUN]

It runs on the back end that KERAS_BACKEND names, and on JAX needs no TensorFlow. With --paper, it then trains that
network's paper recipe, resumably, and scores it on test. The exit status is 1 if a precision fails its check.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

import keras_msf as msf
from keras_msf.data.records import Records
from keras_msf.frames.frame import Size
from keras_msf.frames.scores import Confusion
from keras_msf.models import NETWORKS
from keras_msf.training import trainer
from keras_msf.training.assembly import compiled_model
from keras_msf.training.precision import POLICIES, gpu_capability
from keras_msf.training.recipes import Recipe, choose_recipe

LEAST_AGREEMENT, MOST_LOSS_ERROR = 0.9, 0.05


def median_seconds(call: Callable[[], Any], runs: int) -> float:
    """The calls return NumPy values, so the device has finished. The first compiles."""
    marks = []
    for _ in range(runs + 1):
        call()
        marks.append(time.perf_counter())
    return statistics.median(np.diff(marks).tolist())


def check_network(recipe: Recipe, records: Records, steps: int) -> bool:
    """Train in float32 first, so that the others are compared on logits that mean something."""
    frames, labels = trainer.recipe_batches(recipe, records, recipe.batch_size)[0][0]
    one_frame = {name: plane[:1] for name, plane in frames.items()}
    learnt, passed = None, True
    for policy in POLICIES:
        keras.config.set_dtype_policy(policy)
        keras.utils.set_random_seed(0)
        model = compiled_model(recipe, records)
        if learnt:
            model.set_weights(learnt)
            logits = model.predict_on_batch(one_frame)
        step = median_seconds(partial(model.train_on_batch, frames, labels), steps)
        if not learnt:
            learnt = model.get_weights()
            wanted = logits = model.predict_on_batch(one_frame)
        latency = median_seconds(partial(model.predict_on_batch, one_frame), steps)
        agreement = float(np.mean(logits.argmax(-1) == wanted.argmax(-1)))
        error = abs(float(model.loss(labels[:1], logits) / model.loss(labels[:1], wanted)) - 1)
        on_void = model.train_on_batch(frames, np.full_like(labels, 255))
        finite = all(np.isfinite(values).all() for values in (on_void, *model.get_weights()))
        good = finite and agreement >= LEAST_AGREEMENT and error <= MOST_LOSS_ERROR
        print(
            f"{recipe.model} at {recipe.size}, {policy}: {'passed' if good else 'FAILED'}; "
            f"{agreement:.2%} of labels as in float32, loss within {error:.2%}; "
            f"trains on {recipe.batch_size / step:.1f} frames a second; "
            f"{1000 * latency:.1f} ms to one frame's logits",
            flush=True,
        )
        passed &= good
    keras.config.set_dtype_policy("float32")
    return passed


def score_on_test(run: Path, records: Records) -> float:
    model, confusion = msf.load_model(run, compile=False), Confusion(len(records.classes))
    for frame in records.frames("test" if "test" in records.splits else "val"):
        logits = model.predict_on_batch({name: plane[None] for name, plane in frame.inputs.items()})
        confusion.add(frame.labels, logits[0].argmax(-1))
    return confusion.miou


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("records", type=Records)
    parser.add_argument("--models", nargs="*", default=list(NETWORKS))
    parser.add_argument("--size", type=Size.parse, help="by default each recipe's own")
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--steps", type=int, default=20, help="for each timing")
    parser.add_argument("--paper", metavar="NAME")
    parser.add_argument("--paper-steps", type=int, help="by default the paper's length")
    parser.add_argument("--out", type=Path, default=Path("runs/paper"))
    arguments = parser.parse_args()
    records, capability = arguments.records, gpu_capability()
    device = "no GPU" if capability is None else f"a GPU of compute capability {capability}"
    print(f"Keras {keras.__version__} on {keras.config.backend()}, with {device}")

    def recipe_of(kind: str, name: str, **changes: Any) -> Recipe:
        changes |= {"size": arguments.size, "batch_size": arguments.batch_size}
        return choose_recipe(kind, name, records.frame_size, has_gpu=True, **changes)

    names = [name for name in arguments.models if records.has_depth or name != "msfnet"]
    passed = [check_network(recipe_of("quick", name), records, arguments.steps) for name in names]
    if arguments.paper:
        trainer.train(records, arguments.out, recipe_of("paper", arguments.paper, steps=arguments.paper_steps))
        miou = score_on_test(arguments.out, records)
        print(f"{arguments.paper}'s paper recipe on {keras.config.backend()}: mIoU {miou:.2%}")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
