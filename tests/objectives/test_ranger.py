import json

import keras
import numpy as np
import pytest

import keras_msf as msf
from tests.support import noise, shared


# Keras keeps the learning rate in float32 even for float64 weights.
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 5e-7), ("float32", 3e-5)])
def test_follows_tensorflow_addons(dtype, tolerance):
    addons = json.loads(shared("reference/ranger.json").read_text())
    names = ("learning_rate", "beta_1", "beta_2", "epsilon", "weight_decay", "sync_period", "slow_step_size")
    optimizer = msf.Ranger(**{name: addons[name] for name in names})
    weights = keras.Variable(np.array(addons["start"]), dtype=dtype)
    for wanted in addons["weights_after_each_step"]:
        optimizer.apply([weights * np.array(addons["curvature"], dtype)], [weights])
        np.testing.assert_allclose(weights.numpy(), wanted, atol=tolerance, rtol=0)


def test_first_steps_are_plain_momentum_then_pull_back_halfway():
    weights = keras.Variable([0.0])
    optimizer = msf.Ranger(0.1, sync_period=3)
    path = []
    for _ in range(4):
        optimizer.apply([keras.ops.ones(1)], [weights])
        path.append(float(weights[0]))
    assert path == pytest.approx([-0.1, -0.2, -0.15, -0.25])


def test_rate_scales_slow_the_named_variables():
    variables = [keras.Variable([0.0], name=name) for name in ("backbone_conv", "head")]
    msf.Ranger(1.0, rate_scales={"backbone": 0.25}).apply([keras.ops.ones(1)] * 2, variables)
    assert [float(variable[0]) for variable in variables] == pytest.approx([-0.25, -1])


@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
def test_a_saved_fit_continues_exactly(policy, tmp_path):
    keras.config.set_dtype_policy(policy)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    model.compile(msf.Ranger(0.05, weight_decay=0.1, rate_scales={"bias": 0.5}), "mse")
    data = {"x": noise(9, 3) / 10, "y": noise(9, 2, seed=1) / 10, "batch_size": 1, "shuffle": False, "verbose": 0}
    start = model.get_weights()[0]
    model.fit(**data)
    model.save(tmp_path / "model.keras")
    resumed = keras.saving.load_model(tmp_path / "model.keras")
    model.fit(**data)
    resumed.fit(**data)
    assert not np.allclose(model.get_weights()[0], start)
    np.testing.assert_array_equal(resumed.get_weights()[0], model.get_weights()[0])
