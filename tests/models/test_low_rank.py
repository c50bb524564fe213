import keras
import numpy as np
import pytest

import keras_msf as msf
from keras_msf.core import Size
from keras_msf.layers.low_rank import TunableDense
from keras_msf.training.recipes.table import choose_recipe
from tests.support import cli, history, noise, perturb, random_frames
from tests.tiny import at_step

FRAMES = random_frames(1, 42, 56)


@pytest.fixture
def tuned(tiny_encoder):
    model = msf.MSFNetFast(3, (56, 42), backbone="tiny-vit", lora_rank=4, freeze_encoder=False, depth_tokens=True)
    perturb(model.body)
    for seed, weight in enumerate(model.encoder.trainable_weights):
        weight.assign(0.2 * noise(*weight.shape, seed=seed))
    return model


def assert_alike(found, wanted, tolerance):
    np.testing.assert_allclose(found(FRAMES), logits := wanted(FRAMES), atol=tolerance * np.abs(logits).max())


def test_on_a_typical_kernel_the_update_is_kerass_own():
    layers, x = [kind(5) for kind in (TunableDense, keras.layers.Dense)], noise(3, 8)
    for layer in layers:
        layer.build((None, 8))
        layer.enable_lora(2, lora_alpha=3)
        layer.set_weights([0.04 * np.sign(noise(8, 5)), noise(5), noise(8, 2), noise(2, 5)])
    np.testing.assert_allclose(layers[0](x), layers[1](x), atol=1e-5)


def test_saving_keeps_the_factors_so_that_training_can_resume(tuned, tmp_path):
    tuned.save(tmp_path / "tuned.keras")
    loaded = msf.load_model(tmp_path / "tuned.keras")
    assert [weight.name for weight in loaded.encoder.trainable_weights if "lora" in weight.name] == [
        "lora_kernel_a",
        "lora_kernel_b",
    ] * 24
    for found, wanted in zip(loaded.get_weights(), tuned.get_weights(), strict=True):
        np.testing.assert_array_equal(found, wanted)


def test_folding_merges_the_updates(tuned):
    plain, folded = msf.MSFNetFast(3, (56, 42), backbone="tiny-vit", depth_tokens=True), tuned.folded()
    assert folded.count_params() == plain.count_params() < tuned.count_params()
    assert np.abs(folded.encode(FRAMES) - plain.encode(FRAMES)).max() > 0.05
    assert_alike(folded, tuned, 1e-4)


def test_a_preset_holds_the_updates_and_fine_tunes_with_them_frozen(tuned, tmp_path):
    msf.save_preset(tuned, path := tmp_path / "tuned.safetensors")
    learnt = tuned.body.count_params() + sum(weight.numpy().size for weight in tuned.encoder.trainable_weights)
    assert path.stat().st_size == pytest.approx(2 * learnt, rel=0.03)
    adapted = msf.adapt(msf.load_model(path), 3)
    assert adapted.frozen_encoder is not None
    assert_alike(adapted, tuned, 3e-3)
    with pytest.raises(msf.InputError, match="tuned at rank 4"):
        msf.adapt(adapted, 3, lora_rank=0)


def test_depth_reaches_the_tokens_and_its_absence_adds_nothing(tuned):
    colour_alone = msf.adapt(tuned, 3, use_depth=False).encode(FRAMES)
    np.testing.assert_allclose(tuned.encode({"rgb": FRAMES["rgb"]}), colour_alone, atol=1e-5)
    assert np.abs(tuned.encode(FRAMES) - colour_alone).max() > 0.01


def test_tuning_starts_from_what_a_frozen_model_computes(tiny_encoder):
    frozen = msf.MSFNetFast(3, (56, 42), backbone="tiny-vit")
    perturb(frozen.body)
    assert_alike(msf.adapt(frozen, 3, lora_rank=4, freeze_encoder=False, depth_tokens=True), frozen, 1e-5)


@pytest.mark.parametrize(
    ("has_gpu", "frames", "given", "tunes"),
    [
        (True, 300, {}, True),
        (True, 299, {}, False),
        (True, 700, {"views": 2}, False),
        (True, 700, {"tune_encoder": False}, False),
        (True, 700, {"weights": "none"}, False),
        (False, 700, {}, False),
        (False, 700, {"views": 0}, False),
        (False, 20, {"tune_encoder": True}, True),
    ],
)
def test_the_recipe_tunes_where_data_and_hardware_repay_it(has_gpu, frames, given, tunes):
    recipe = choose_recipe("quick", "msfnet-fast", Size(64, 48), has_gpu, frames, **given)
    assert (recipe.tune_encoder, "lora_rank" in recipe.options, tunes and recipe.views) == (tunes, tunes, 0)


@pytest.mark.slow
def test_the_command_tunes_resumes_and_exports(tiny_encoder, small_records, tmp_path, monkeypatch):
    command = ("train", small_records.folder, "--out", run := tmp_path / "run")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(msf.Run, "on_train_batch_begin", at_step(7, lambda _: 1 / 0))
        cli(*command, "--tune-encoder", "--size", "56x42", "--epochs", 12, "--precision", "float32")
    before = msf.load_model(run / "checkpoint.keras", compile=False)
    assert "Resuming at step 6" in cli(*command).stderr
    first, *_, last = history(run, "loss")
    assert last < 0.9 * first
    assert all(weight.numpy().any() for weight in before.encoder.trainable_weights)
    published = msf.MSFNetFast(2, (56, 42)).encoder_weights()
    assert all(map(np.array_equal, msf.load_model(run).encoder_weights(), published))
    assert msf.export_model(run, tmp_path / "export")["files"]["model.tflite"]["agreement"] >= 0.999
