"""For a GPU machine: check both mixed precisions against float32, and measure throughput and latency.

python benchmarks/gpu.py RECORDS [--models NAME ...] [--size WxH] [--weights FILE]

It runs on the back end that KERAS_BACKEND names, and on JAX needs no TensorFlow.
The exit status is 1 if a precision fails its check.
"""

import argparse
import itertools
import sys

import keras
import numpy as np
import results
from timers import fit_rate, keras_labelling

from keras_msf.core.catalog import trainable_networks
from keras_msf.core.frame import Size
from keras_msf.data.records.store import Records
from keras_msf.evaluation.bench import milliseconds
from keras_msf.training import trainer
from keras_msf.training.precision import gpu_capability
from keras_msf.training.recipes.assembly import compiled_model, new_network
from keras_msf.training.recipes.recipe import POLICIES, Recipe
from keras_msf.training.recipes.table import choose_recipe

MIN_AGREEMENT, MAX_LOSS_ERROR = 0.9, 0.05


def check_network(recipe: Recipe, records: Records, steps: int) -> bool:
    """Train in float32 first, so that the mixed precisions are compared on trained weights."""
    frames, labels = trainer.recipe_batches(recipe, new_network(recipe, records), records, recipe.batch_size)[0][0]
    one_frame = {name: plane[:1] for name, plane in frames.items()}
    trained, passed = None, True
    for policy in POLICIES:
        keras.config.set_dtype_policy(policy)
        keras.utils.set_random_seed(0)
        model = compiled_model(recipe, records)
        if trained:
            model.set_weights(trained)
            logits = model.predict_on_batch(one_frame)
        rate = fit_rate(model, ((frames, labels) for _ in itertools.count()), steps) * recipe.batch_size
        if not trained:
            trained = model.get_weights()
            expected = logits = model.predict_on_batch(one_frame)
        latency = np.median(milliseconds([keras_labelling(model, one_frame)], steps))
        agreement = float(np.mean(logits.argmax(-1) == expected.argmax(-1)))
        error = abs(float(model.loss(labels[:1], logits) / model.loss(labels[:1], expected)) - 1)
        void_batch_logs = model.train_on_batch(frames, np.full_like(labels, 255))
        finite = all(np.isfinite(values).all() for values in (void_batch_logs, *model.get_weights()))
        ok = finite and agreement >= MIN_AGREEMENT and error <= MAX_LOSS_ERROR
        results.print_row(
            f"{recipe.model} at {recipe.size}, {policy}",
            agreement=round(100 * agreement, 2),
            loss_error=round(100 * error, 2),
            training_rate=round(rate),
            latency_ms=round(latency),
            passed=ok,
        )
        passed &= ok
    keras.config.set_dtype_policy("float32")
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("records", type=Records)
    parser.add_argument("--models", nargs="*", default=list(trainable_networks()))
    parser.add_argument("--size", type=Size.parse, help="by default each recipe's own")
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--weights", help="as for msf train; none suits a machine that cannot reach Hugging Face")
    parser.add_argument("--steps", type=int, default=40, help="for each timing")
    arguments = parser.parse_args()
    records, capability = arguments.records, gpu_capability()
    device = "no GPU" if capability is None else f"a GPU of compute capability {capability}"
    print(f"Keras {keras.__version__} on {keras.config.backend()}, with {device}")
    changes = {"size": arguments.size, "batch_size": arguments.batch_size, "weights": arguments.weights}
    names = [name for name in arguments.models if records.has_depth or name != "msfnet"]
    recipes = [choose_recipe("quick", name, records.frame_size, has_gpu=True, **changes) for name in names]
    passed = [check_network(recipe, records, arguments.steps) for recipe in recipes]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
