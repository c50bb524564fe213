from dataclasses import replace

import keras
import numpy as np
import pytest

import keras_msf as msf
from keras_msf.layers.normalisation import Norm
from keras_msf.training.recipes.assembly import make_optimizer
from tests.support import noise
from tests.tiny import RECIPE, Tiny


@pytest.mark.parametrize("optimizer", ["ranger", "adamw", "sgd"])
def test_two_accumulated_batches_are_one_of_twice_the_size(optimizer):
    x, y, start = noise(8, 3), noise(8, 1, seed=1), noise(3, 1, seed=2)
    kernels = []
    for accumulate in (1, 2):
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, use_bias=False)])
        model.set_weights([start])
        model.compile(
            make_optimizer(replace(RECIPE, optimizer=optimizer, weight_decay=0.01, accumulate=accumulate)), "mse"
        )
        model.fit(x, y, batch_size=8 // accumulate, epochs=14, shuffle=False, verbose=0)
        kernels.append(model.get_weights()[0])
    assert np.abs(kernels[0] - start).max() > 0.01
    np.testing.assert_allclose(*kernels, rtol=1e-5)


def test_from_four_frames_the_norm_is_kerass_own():
    x = 3 + 2 * noise(4, 5, 6, 2)
    ours, theirs = Norm(), keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5)
    np.testing.assert_allclose(ours(x, training=True), theirs(x, training=True), atol=1e-5)
    np.testing.assert_allclose(ours.get_weights(), theirs.get_weights(), rtol=1e-5)


def test_one_frame_is_normalised_in_training_as_in_evaluation():
    norm, frames = Norm(), noise(200, 1, 8, 8, 1) + noise(200, 1, 1, 1, 1, seed=1)
    for frame in frames:
        evaluated = norm(frame, training=False)
        np.testing.assert_allclose(norm(frame, training=True), evaluated, atol=1e-4)
    # Within a frame the variance is 1, and between frames too.
    assert float(norm.moving_variance[0]) == pytest.approx(2, abs=0.6)


def test_a_tiny_set_learnt_one_frame_at_a_time_scores_the_same_in_evaluation(small_records):
    model = Tiny(small_records.classes, dropout=0)
    model.compile(keras.optimizers.Adam(), msf.SegmentationLoss(), metrics=[msf.PixelAccuracy(model.classes)])
    frames = small_records.dataset("train", 1, augmentation=None, seed=0)
    logs = model.fit(frames, epochs=30, callbacks=[msf.BudgetSchedule(0.02, 300)], shuffle=False, verbose=0).history
    _, accuracy = model.evaluate(frames, verbose=0)
    assert accuracy == pytest.approx(logs["pixel_accuracy"][-1], abs=0.04)
    assert accuracy > 0.6
