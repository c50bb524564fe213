"""What training does differently when the labels are strokes."""

import numpy as np
import pytest

import keras_msf as msf
from keras_msf.core import Size
from keras_msf.data.pipeline.augmentation import Window
from keras_msf.training import trainer
from keras_msf.training.recipes.planning import plan_run
from keras_msf.training.recipes.table import choose_recipe
from keras_msf.training.run.directory import RunFolder
from keras_msf.training.targets import Targets
from tests.support import noise
from tests.tiny import small


@pytest.fixture
def model(small_records):
    return small("msfnet-fast", small_records.classes)


def test_a_points_colour_and_label_are_one_pixels(model):
    labels = np.random.default_rng(0).integers(0, 6, model.fine_size[::-1], np.uint8)
    inputs = {"rgb": np.dstack([labels] * 3).repeat(2, 0).repeat(2, 1)}
    _, targets = Targets(model.point_grid, is_sparse=True).pair(inputs, labels, Window(), (0, 0, 0))
    np.testing.assert_array_equal(targets["colours"][..., 0], targets["labels"])


@pytest.mark.parametrize("cached", [False, True])
def test_only_strokes_are_trained_to_be_smooth(model, small_records, tmp_path, monkeypatch, cached):
    tokens = np.ones(model.encoder.output.shape[1:], "float32")
    monkeypatch.setattr("keras_msf.training.feature_cache.make_encoder", lambda *_: lambda _: tokens)
    source = msf.cache_features(model, small_records, tmp_path / "features", 1) if cached else small_records
    recipe = choose_recipe("quick", "msfnet-fast", Size(48, 36), False)
    _, masks = trainer.recipe_batches(recipe, model, source, 2)[0][0]
    monkeypatch.setattr(msf.Records, "labelled_fraction", lambda *_: 0.02)
    train, val = trainer.recipe_batches(recipe, model, source, 2)
    assert isinstance(val[0][1], np.ndarray)
    model.compile("sgd", msf.SegmentationLoss())
    rough, flat = noise(*masks.shape, 6), np.broadcast_to(np.float32([50, 0, 0, 0, 0, 0]), (*masks.shape, 6))
    added = [
        float(model.compute_loss(None, train[0][1], z) - model.compute_loss(None, masks, z)) for z in (rough, flat)
    ]
    assert added[0] > 0.1
    assert added[1] == pytest.approx(0, abs=1e-4)


def test_fine_tuning_spares_the_decoder_unless_a_rate_is_given(model, small_records, tmp_path, monkeypatch):
    def rates(**options):
        recipe = plan_run(small_records, tmp_path / "run", False, **options)
        return recipe.learning_rate, recipe.norm_rate

    model.save(init := str(tmp_path / "first.keras"))
    assert rates(init=init) == (4e-3, 1)
    monkeypatch.setattr(msf.Records, "labelled_fraction", lambda *_: 0.02)
    assert [rates(init=init), rates(init=init, learning_rate=1e-3), rates()] == [(1.5e-4, 10), (1e-3, 1), (1.5e-3, 1)]


def test_a_runs_model_knows_its_shifts_so_that_the_next_run_removes_them(model, small_records, tmp_path, monkeypatch):
    monkeypatch.setattr(RunFolder, "_draw_samples", lambda _: None)
    monkeypatch.setattr("keras_msf.training.run.description.write", lambda *_: None)
    folder = RunFolder(tmp_path, small_records, model, {})
    model.temperature, model.logit_shifts = 2.0, (1.0, 2.0, 3.0, 4.0, 5.0, 6.0)
    folder.save_best()
    saved = msf.load_model(tmp_path / "model.keras")
    assert (saved.temperature, tuple(saved.logit_shifts)) == (2, (1, 2, 3, 4, 5, 6))
