import numpy as np
import pytest

import keras_msf as msf
from keras_msf.core import VOID, Size
from keras_msf.imaging import fingerprints
from keras_msf.training import teacher, trainer
from keras_msf.training.recipes.planning import plan_run
from keras_msf.training.recipes.table import choose_recipe
from tests.support import cli
from tests.tiny import Tiny, small


def true_scores(_, records, size):
    """A perfect teacher, so that its scores can be checked against the labels."""
    for frame in records.frames("train"):
        yield np.uint8(80 * (frame.resized(size).labels[..., None] != np.arange(len(records.classes))))


def test_the_cached_scores_are_the_teachers_logits_and_are_computed_once(small_records, tmp_path, monkeypatch):
    model, frame = Tiny(small_records.classes), list(small_records.frames("train"))[3]
    y, x = (np.indices((36, 48)) + 0.5) / np.reshape([36, 48], (2, 1, 1))
    logits = model(frame.rgb[None]).numpy()[0]
    found = teacher.cache_teacher(model, small_records, tmp_path).at(3, x, y)
    np.testing.assert_allclose(found, logits - logits.max(-1, keepdims=True), atol=0.04)
    monkeypatch.setattr(teacher, "_scores", lambda *_: pytest.fail("scored again"))
    assert not teacher.cache_teacher(model, small_records, tmp_path).at(3, x + 1, y).any()
    for other in (Tiny(small_records.classes), msf.merge_classes(model, {"a": ["floor"], "b": "*"})):
        with pytest.raises(pytest.fail.Exception):
            teacher.cache_teacher(other, small_records, tmp_path)


@pytest.mark.parametrize("cached", [False, True])
def test_the_scores_follow_the_augmentation(small_records, tmp_path, monkeypatch, cached):
    monkeypatch.setattr(teacher, "_scores", true_scores)
    model = small("msfnet-fast", small_records.classes)
    tokens = np.ones(model.encoder.output.shape[1:], "float32")
    monkeypatch.setattr("keras_msf.training.feature_cache.make_encoder", lambda *_: lambda _: tokens)
    source = msf.cache_features(model, small_records, tmp_path / "features", 4) if cached else small_records
    recipe = choose_recipe("quick", "msfnet-fast", Size(48, 36), False)
    train, val = trainer.recipe_batches(
        recipe, model, source, 10, teacher.cache_teacher(model, small_records, tmp_path)
    )
    for step in range(4):
        _, targets = train.at(step)
        is_labelled = targets["labels"] != VOID
        assert np.mean((targets["teacher_logits"].argmax(-1) == targets["labels"])[is_labelled]) > 0.96
    assert isinstance(val[0][1], np.ndarray)


def test_a_teacher_with_other_classes_is_refused(small_records, tmp_path):
    with pytest.raises(msf.InputError, match="40 classes differ"):
        plan_run(small_records, tmp_path / "run", False, teacher="msfnet-fast.nyuv2")


def test_the_command_learns_from_a_teacher_and_inherits_its_training_frames(small_records, tmp_path):
    model = Tiny(small_records.classes)
    model.body.get_layer("classifier").conv.bias.assign([0, 0, 0, 0, 0, 12])
    model.trained_on = small_records.fingerprints("test")
    model.save(tmp_path / "teacher.keras")
    options = ("--model", "tiny", "--steps", 30, "--learning-rate", 0.1, "--precision", "float32", "--train-on-val")
    cli(
        "train",
        small_records.folder,
        "--out",
        run := tmp_path / "run",
        "--teacher",
        tmp_path / "teacher.keras",
        *options,
    )
    student, frame = msf.load_model(run), next(small_records.frames("val"))
    assert np.mean(frame.labels == 5) < 0.2
    assert np.mean(msf.Segmenter(student)(frame.rgb).labels == 5) > 0.6
    assert fingerprints.among(small_records.fingerprints("test"), msf.Segmenter(student).trained_on()).all()
    assert not (run / "features").exists()
