import itertools

import numpy as np
import pytest
from scipy.special import softmax

from keras_msf.objectives.smoothness import smoothness_loss
from tests.support import noise


def test_it_is_the_sum_over_pairs_of_neighbours():
    colours, logits = 128 + 16 * noise(1, 4, 5, 3), noise(1, 4, 5, 6)
    probabilities, total = softmax(logits, -1)[0], 0.0
    for first, second in itertools.combinations(np.ndindex(4, 5), 2):
        if sorted(np.abs(np.subtract(first, second))) in ([0, 1], [0, 2]):
            likeness = np.exp(-np.sum((colours[0][first] - colours[0][second]) ** 2) / 800)
            total += likeness * (1 - probabilities[first] @ probabilities[second])
    labels = np.full((1, 4, 5), 255, "uint8")
    labels[0, 1, 2], labels[0, 3, 0] = 4, 0
    fit = (probabilities[1, 2, 4] + probabilities[3, 0, 0]) / 2
    assert float(smoothness_loss(colours, labels, logits)) == pytest.approx(fit**2 * total / (4 * 20), rel=1e-4)


def test_an_outline_is_free_only_where_the_colour_changes():
    columns = np.tile(np.arange(8), (1, 8, 1))
    colours = np.uint8(200 * (columns >= 4))[..., None].repeat(3, -1)
    on_edge, beside = (50 * np.eye(2, dtype="float32")[np.int32(columns >= start)] for start in (4, 6))
    strokes = np.select([columns == 0, columns == 7], [0, 1], 255).astype("uint8")
    assert float(smoothness_loss(colours, strokes, on_edge)) < 1e-6
    assert float(smoothness_loss(colours, strokes, beside)) == pytest.approx(3 / 32)
