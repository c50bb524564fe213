import re
from dataclasses import replace
from types import SimpleNamespace

import keras
import numpy as np
import pytest

import keras_msf as msf
from keras_msf.core.frame import Size
from keras_msf.training.recipes.assembly import make_optimizer
from keras_msf.training.recipes.table import choose_recipe
from tests.support import noise
from tests.tiny import RECIPE, Tiny, small


@pytest.mark.parametrize("optimizer", ["ranger", "adamw", "sgd"])
def test_two_accumulated_batches_are_one_of_twice_the_size(optimizer):
    x, y, start = noise(8, 3), noise(8, 1, seed=1), noise(3, 1, seed=2)
    kernels = []
    for accumulate in (1, 2):
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, use_bias=False)])
        model.set_weights([start])
        model.compile(
            make_optimizer(
                replace(RECIPE, optimizer=optimizer, weight_decay=0.01, accumulate=accumulate), Tiny.parameter_groups
            ),
            "mse",
        )
        model.fit(x, y, batch_size=8 // accumulate, epochs=14, shuffle=False, verbose=0)
        kernels.append(model.get_weights()[0])
    assert np.abs(kernels[0] - start).max() > 0.01
    np.testing.assert_allclose(*kernels, rtol=1e-5)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "ranger"])
def test_each_parameter_group_keeps_its_rate_through_saving_and_the_schedule(optimizer):
    recipe = choose_recipe("quick", "rt-segnet", Size(64, 48), False, optimizer=optimizer, weight_decay=0.0)
    weights = [keras.Variable([0.0], name=name) for name in ("decoder", "backbone_a", "norm_a", "backbone_norm_a")]
    stored = keras.optimizers.serialize(make_optimizer(recipe, {"backbone": "backbone_", "norm": "norm_"}))
    model = SimpleNamespace(optimizer=keras.optimizers.deserialize(stored))
    schedule = msf.BudgetSchedule(0.5, steps=100)
    schedule.set_model(model)
    for steps in (0, 100, 70):
        schedule.continue_from(steps, 0)
        schedule.on_train_batch_begin(0)
    model.optimizer.apply([keras.ops.ones(1)] * 4, weights)
    norm = 1 if optimizer == "sgd" else 20
    assert [-float(weight[0]) / 0.25 for weight in weights] == pytest.approx([1, 0.3, norm, 0.3 * norm], rel=1e-3)


def test_every_group_decays_alike():
    recipe = choose_recipe("quick", "msfnet", Size(64, 48), False, optimizer="adamw", weight_decay=10.0)
    weights = [keras.Variable([1.0], name=name) for name in ("decoder", "backbone_a")]
    make_optimizer(recipe, Tiny.parameter_groups).apply([keras.ops.zeros(1)] * 2, weights)
    assert [float(weight[0]) for weight in weights] == pytest.approx([0.99, 0.99])


def test_a_networks_groups_find_its_pretrained_layers_norms_and_classifier():
    model = small("rt-segnet")
    found = {
        group: {id(weight) for weight in model.trainable_weights if re.search(pattern, weight.path)}
        for group, pattern in model.parameter_groups.items()
    }
    # VGG16's last six convolutions, five with a norm; 33 norms and the classifier, with two weights each.
    assert (len(found["backbone"]), len(found["norm"]), len(found["backbone"] & found["norm"])) == (17, 68, 10)
