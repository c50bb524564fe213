"""models/fitting/distribution.py replaces two parts of Keras. These fail as soon as Keras stops using either."""

import inspect
from unittest import mock

import keras
import numpy as np

from keras_msf.models.fitting.distribution import DistributedModel


def test_fit_still_builds_through_the_private_method_that_we_override():
    ours, theirs = (inspect.signature(kind._maybe_symbolic_build) for kind in (DistributedModel, keras.Model))
    assert list(ours.parameters) == list(theirs.parameters)
    assert "distribute_strategy.reduce(" in inspect.getsource(keras.Model._maybe_symbolic_build), "Is it still needed?"
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    with mock.patch.object(keras.Model, "_maybe_symbolic_build") as build:
        model.fit(np.ones((1, 1)), np.ones((1, 1)), verbose=0)
    *_, batches = next(iter(build.call_args.kwargs["iterator"]))
    assert [part.shape for part in next(batches)] == [(1, 1)] * 2


def test_loss_scaling_still_asks_check_finite_whether_to_skip_a_step():
    optimizer, weight = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(1.0)), keras.Variable([0.0])
    optimizer.check_finite = lambda gradients: keras.ops.convert_to_tensor(False)
    optimizer.apply([keras.ops.ones(1)], [weight])
    assert float(weight[0]) == 0
