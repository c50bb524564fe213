import numpy as np
import pytest

import keras_msf as msf
from keras_msf.models.fitting import hooks
from keras_msf.models.fitting.class_priors import prior_shifts, set_shifts
from tests.support import noise, perturb, random_frames
from tests.tiny import small


def test_the_shifts_approach_bayes_rule_for_the_true_areas():
    truth = np.random.default_rng(0).random((200, 200)) < 0.1
    # The log odds of two unit Gaussians 4 apart, under the even prior that strokes give.
    odds = 4 * (np.where(truth, 2, -2) + noise(200, 200))
    shifts = prior_shifts([np.stack([0 * odds, odds], -1)], np.array([500, 500]))
    assert shifts[1] - shifts[0] == pytest.approx(np.log(0.1 / 0.9), abs=0.1)


def test_a_shift_reaches_the_logits_of_a_merged_network_too():
    model, frames = small("msfnet-nano", 3), random_frames(1, 42, 56)
    perturb(model)
    model.temperature = 2.0
    merged = msf.merge_classes(model, {"a": ["1"], "b": "*"})
    before = merged(frames).numpy()
    set_shifts(merged, np.array([1.0, -0.5]))
    np.testing.assert_allclose(merged(frames) - before, np.broadcast_to([1, -0.5], before.shape), atol=1e-3)


@pytest.mark.parametrize(("fraction", "wanted"), [(0.02, range(6)), (0.9, [0] * 6)])
def test_after_training_on_strokes_the_shift_is_in_the_weights_once(small_records, monkeypatch, fraction, wanted):
    monkeypatch.setattr(msf.Records, "labelled_fraction", lambda *_: fraction)
    monkeypatch.setattr(hooks, "prior_shifts", lambda *_: np.arange(6.0))
    monkeypatch.setattr(hooks.FitHooks, "_refresh_norms", lambda _: None)
    model, train = small("msfnet-nano", small_records.classes), small_records.batches("train", seed=0)
    for _ in range(2):
        # As `--init` does with an earlier run's model.
        model = msf.adapt(model, model.classes)
        callback = hooks.FitHooks(train, None)
        callback.set_model(model)
        model.compile("sgd", msf.SegmentationLoss())
        callback.unseen_validation_data(model, None, None)
        callback.on_epoch_begin(0)
        assert not model.classifier_bias().numpy().any()
        callback.on_test_begin()
        callback.on_epoch_end(0, {})
    np.testing.assert_array_equal(model.classifier_bias(), wanted)
