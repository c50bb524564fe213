from types import SimpleNamespace

import keras
import pytest

import keras_msf as msf
from keras_msf.core.frame import Size
from keras_msf.training.precision import policy_for
from keras_msf.training.recipes.assembly import make_optimizer
from keras_msf.training.recipes.table import choose_recipe
from tests.tiny import Tiny

VGA = Size(640, 480)


def test_paper_recipes_are_the_papers():
    msfnet = choose_recipe("paper", "msfnet", VGA, has_gpu=False)
    assert (msfnet.backbone, msfnet.size, msfnet.learning_rate, msfnet.epochs) == ("resnet50", VGA, 5e-4, 300)
    assert isinstance(make_optimizer(msfnet, Tiny.parameter_groups), msf.Ranger)
    rt_segnet = choose_recipe("paper", "rt-segnet", Size(480, 360), has_gpu=True)
    assert (rt_segnet.batch_size, rt_segnet.steps, rt_segnet.class_weight_power) == (24, 40_000, 1)
    optimizer = make_optimizer(rt_segnet, Tiny.parameter_groups)
    assert isinstance(optimizer, keras.optimizers.SGD)
    sgd = optimizer.get_config()
    assert (sgd["learning_rate"], sgd["momentum"]) == (pytest.approx(0.1), 0.9)


@pytest.mark.parametrize(
    ("frame", "working"), [(VGA, (320, 240)), (Size(1280, 720), (368, 208)), (Size(96, 20), (96, 32))]
)
def test_the_working_size_follows_the_datas_shape(frame, working):
    assert choose_recipe("quick", "msfnet", frame, has_gpu=False).size == working


@pytest.mark.parametrize(
    ("frame", "given", "working"),
    [
        (VGA, None, (308, 224)),
        (Size(96, 72), None, (308, 224)),
        (Size(1280, 720), None, (350, 196)),
        (VGA, Size(320, 240), (322, 238)),
    ],
)
def test_a_transformers_size_is_whole_patches(frame, given, working):
    assert choose_recipe("quick", "msfnet-fast", frame, has_gpu=False, size=given).size == working


def test_the_schedule_starts_after_slow_preparations_and_ends_on_time():
    now = [50]
    schedule = msf.BudgetSchedule(1.0, seconds=100, clock=lambda: now[-1])
    schedule.continue_from(0, 50, preparation=50)
    spent = [now.append(seconds) or schedule.spent for seconds in (50, 70, 90)]
    assert spent == [0, 0.5, 1]


def test_a_given_budget_replaces_the_recipes_own():
    recipe = choose_recipe("paper", "rt-segnet", VGA, has_gpu=False, time_limit=60, epochs=None, batch_size=2)
    assert (recipe.steps, recipe.epochs, recipe.time_limit, recipe.batch_size) == (None, None, 60, 2)


@pytest.mark.parametrize(
    "bad", [{"epochs": 0}, {"learning_rate": float("nan")}, {"backbone": "resnet18"}, {"seed": -1}, {"views": 2}]
)
def test_bad_settings_are_refused(bad):
    with pytest.raises(msf.InputError, match=next(iter(bad)).replace("_", " ")):
        choose_recipe("quick", "segnet", VGA, has_gpu=False, **bad)


@pytest.mark.parametrize(
    ("capability", "flags", "policy"),
    [
        (9.0, set(), "mixed_bfloat16"),
        (7.5, {"avx512_bf16"}, "mixed_float16"),
        (6.1, set(), "float32"),
        (None, {"avx2", "amx_bf16"}, "mixed_bfloat16"),
        (None, {"avx2"}, "float32"),
    ],
)
def test_precision_suits_the_hardware(capability, flags, policy):
    assert policy_for(capability, flags) == policy


@pytest.mark.parametrize("step_seconds", [0.1, 2, *(3.3 + n / 100 for n in range(8))])
def test_the_schedule_fits_a_time_limit_at_any_speed(step_seconds):
    now = SimpleNamespace(seconds=0.0)
    model = SimpleNamespace(optimizer=SimpleNamespace(), stop_training=False)
    schedule = msf.BudgetSchedule(1.0, seconds=600, clock=lambda: now.seconds)
    schedule.set_model(model)
    rates = []
    while not model.stop_training:
        schedule.on_epoch_begin(0)
        for step in range(20):
            schedule.on_train_batch_begin(step)
            rates.append(model.optimizer.learning_rate)
            now.seconds += step_seconds
            schedule.on_train_batch_end(step)
            if model.stop_training:
                break
        now.seconds += 8  # Validation.
        schedule.on_epoch_end(0)
    assert 580 < now.seconds <= 600
    assert (rates[0], max(rates)) == (0.1, 1)
    assert rates[-1] < 0.03


def test_a_slow_first_step_does_not_use_up_the_warm_up():
    now, model = [0], SimpleNamespace(optimizer=SimpleNamespace(), stop_training=False)
    schedule = msf.BudgetSchedule(1.0, seconds=600, clock=lambda: now[-1])
    schedule.set_model(model)
    now.append(60)
    schedule.on_train_batch_end(0)
    schedule.on_train_batch_begin(1)
    assert model.optimizer.learning_rate == 0.1
