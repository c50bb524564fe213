import numpy as np
import pytest
from scipy.special import softmax

import keras_msf as msf
from keras_msf.models import decide
from tests.support import noise, photo
from tests.tiny import Tiny

LOGITS = 2 * noise(2, 5, 7, 4)


@pytest.mark.parametrize("temperature", [1.0, 2.5])
@pytest.mark.parametrize("groups", [None, [[0, 3], [1], [2]]])
def test_labels_and_confidence_are_the_softmaxs(temperature, groups):
    probabilities = softmax(LOGITS / temperature, -1)
    if groups:
        probabilities = np.stack([probabilities[..., ids].sum(-1) for ids in groups], -1)
    maps = decide(LOGITS, (5, 7), temperature, groups)
    np.testing.assert_array_equal(maps["labels"], probabilities.argmax(-1))
    np.testing.assert_allclose(maps["confidence"], 255 * probabilities.max(-1), atol=0.501)


def test_logits_are_upsampled_before_the_argmax():
    # The middle class wins nowhere on the coarse grid, and between its cells.
    logits = np.float32([[[[3, 2, 0], [0, 2, 3]]]])
    assert decide(logits, (1, 8))["labels"].numpy().tolist() == [[[0, 0, 0, 1, 1, 2, 2, 2]]]


def test_a_networks_temperature_is_saved_and_used(tmp_path):
    model, rgb = Tiny(3), photo(0, 36, 48)
    model.temperature = 4.0
    model.save(tmp_path / "model.keras")
    wanted = 255 * softmax(model(rgb[None])[0] / 4, -1).max(-1)
    np.testing.assert_allclose(msf.Segmenter(tmp_path / "model.keras")(rgb).confidence, wanted, atol=0.6)
