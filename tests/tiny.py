"""Networks and a backbone small enough to train in a moment, and a script that trains one in another process.

Importing this adds them to the catalog.

python -m tests.tiny RECORDS RUN [--devices N] [--precision P] [--kill-at STEP]
"""

import argparse
import hashlib
import os
import signal
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import safetensors.numpy

import keras_msf as msf
from keras_msf import models
from keras_msf.core import catalog
from keras_msf.core.frame import Size
from keras_msf.layers import ConvBlock
from keras_msf.training import cluster, trainer
from keras_msf.training.recipes.recipe import Recipe

RECIPE = Recipe("tiny", Size(48, 36), 4, 0.02, epochs=4, precision="float32", poor_light=0.2)


@keras.saving.register_keras_serializable(package="tests")
class Tiny(models.SegmentationNetwork):
    network_name = "tiny"

    def __init__(self, classes, size=(48, 36), dropout=0.2, name=None):
        super().__init__(classes, size, name, catalog.NETWORKS[self.network_name].depth)
        self.dropout = dropout
        inputs = [self.body_input(3, "rgb"), *([self.body_input(1, "depth")] if self.uses_depth else [])]
        x = keras.layers.Concatenate()(inputs) if self.uses_depth else inputs[0]
        for level in range(2):
            x = keras.layers.Dropout(dropout)(ConvBlock(8, name=f"block_{level}")(x))
        self.set_body(inputs, [ConvBlock(len(self.classes), 1, activation=None, use_norm=False, name="classifier")(x)])


@keras.saving.register_keras_serializable(package="tests")
class TinyRGBD(Tiny):
    network_name = "tiny-rgbd"


SHIPPED = list(catalog.trainable_networks())
catalog.NETWORKS["tiny"] = catalog.NetworkSpec("tiny", "tests.tiny:Tiny", "for tests")
catalog.NETWORKS["tiny-rgbd"] = catalog.NetworkSpec("tiny-rgbd", "tests.tiny:TinyRGBD", depth="optional")


def random_vit(width=64, depth=4):
    """Tensors with the names and layout of Hugging Face's Dinov2Model."""
    patches = "embeddings.patch_embeddings.projection"
    shapes = {f"{patches}.weight": (width, 3, 14, 14), f"{patches}.bias": (width,)}
    shapes |= {"embeddings.cls_token": (1, 1, width), "embeddings.position_embeddings": (1, 1370, width)}
    matrices = {f"attention.attention.{name}": (width, width) for name in ("query", "key", "value")}
    matrices |= {"attention.output.dense": (width, width), "mlp.fc1": (4 * width, width), "mlp.fc2": (width, 4 * width)}
    for block in (f"encoder.layer.{index}" for index in range(depth)):
        for name, shape in (matrices | {"norm1": (width,), "norm2": (width,)}).items():
            shapes |= {f"{block}.{name}.weight": shape, f"{block}.{name}.bias": shape[:1]}
        shapes |= {f"{block}.layer_scale{number}.lambda1": (width,) for number in (1, 2)}
    return {
        name: 0.2 * np.random.default_rng(seed).normal(size=shape).astype("float32")
        for seed, (name, shape) in enumerate(shapes.items())
    }


VIT_FILE = safetensors.numpy.save(random_vit())
catalog.BACKBONES["tiny-vit"] = TINY_VIT = replace(
    catalog.BACKBONES["dinov2-small"],
    name="tiny-vit",
    config={"patch": 14, "width": 64, "depth": 4, "heads": 1, "taps": [1, 2, 3, 4]},
    repository="tests/tiny-vit",
    sha256=hashlib.sha256(VIT_FILE).hexdigest(),
)


def small(name, classes=3, size=(56, 42), **options):
    """Any shipped network with random weights, on its smallest backbone."""
    found = {"tiny-vit", "resnet18"}.intersection(catalog.NETWORKS[name].backbones())
    smallest = {"backbone": found.pop()} if found else {}
    random = {"weights": None} if catalog.NETWORKS[name].backbone else {}
    return models.network_class(name)(classes, size, **random | smallest | options)


def at_step(step, action):
    """Return a `Run.on_train_batch_begin` that acts just before this step."""
    return lambda run, *_, **__: action(run) if run.state.steps + 1 == step else None


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("records", type=msf.Records)
    parser.add_argument("run", type=Path)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--kill-at", type=int)
    arguments = parser.parse_args()
    strategy = cluster.make_strategy(arguments.devices)
    msf.Run.on_train_batch_begin = at_step(arguments.kill_at, lambda _: os.kill(os.getpid(), signal.SIGKILL))
    # Each device would draw its own dropout.
    recipe = replace(RECIPE, precision=arguments.precision, options={"dropout": 0})
    trainer.train(arguments.records, arguments.run, recipe, strategy=strategy)


if __name__ == "__main__":
    # The catalog imports this module by name, and Keras must see one copy of each class.
    from tests import tiny

    tiny.main()
