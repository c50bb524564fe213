"""A network small enough to train in a moment, and a script that trains it in another process.

python -m tests.tiny RECORDS RUN [--devices N] [--precision P] [--kill-at STEP]
"""

import argparse
import os
import signal
from dataclasses import replace
from pathlib import Path

import keras

import keras_msf as msf
from keras_msf import models
from keras_msf.core.frame import Size
from keras_msf.layers import ConvBlock
from keras_msf.training import distribution as cluster
from keras_msf.training import trainer
from keras_msf.training.recipes.table import Recipe

RECIPE = Recipe("tiny", Size(48, 36), 4, 0.02, epochs=4, weights="none", precision="float32", poor_light=0.2)


@keras.saving.register_keras_serializable(package="tests")
class Tiny(models.SegmentationNetwork):
    network_name = "tiny"

    def __init__(self, classes, size=(48, 36), weights=None, dropout=0.2, name=None):
        super().__init__(classes, size, name)
        self.dropout = dropout
        x = rgb = self.body_input(3, "rgb")
        for level in range(2):
            x = keras.layers.Dropout(dropout)(ConvBlock(8, name=f"block_{level}")(x))
        self.set_body([rgb], [ConvBlock(len(self.classes), 1, activation=None, use_norm=False, name="classifier")(x)])

    def get_config(self):
        return super().get_config() | {"dropout": self.dropout}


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
    models.NETWORKS["tiny"] = Tiny
    msf.Run.on_train_batch_begin = at_step(arguments.kill_at, lambda _: os.kill(os.getpid(), signal.SIGKILL))
    # Each device would draw its own dropout.
    recipe = replace(RECIPE, precision=arguments.precision, options={"dropout": 0})
    trainer.train(arguments.records, arguments.run, recipe, strategy=strategy)


if __name__ == "__main__":
    main()
