import keras
import numpy as np
import pytest
from scipy.special import expit, softmax

import keras_msf as msf
from keras_msf.core import Size
from keras_msf.core.outlines import resize_labels
from keras_msf.layers.upsampling import to_cells
from keras_msf.models import decide
from keras_msf.models.decision import Guide
from keras_msf.models.label_maps import resize_outlines
from tests.support import noise, photo
from tests.tiny import Tiny

LOGITS = 2 * noise(2, 5, 7, 4)


@pytest.mark.parametrize("temperature", [1.0, 2.5])
def test_labels_and_confidence_are_the_softmaxs(temperature):
    probabilities, maps = softmax(LOGITS / temperature, -1), decide(LOGITS, (5, 7), temperature)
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


def test_a_guided_decision_between_two_classes_is_the_upsampled_softmaxs():
    layer, logits, image = msf.layers.GuidedUpsampling(4), 2 * noise(2, 5, 7, 2), noise(2, 20, 28, 3)
    probabilities = softmax(layer([logits / 2, image]), -1)
    maps = decide(logits, (20, 28), 2.0, guide=Guide(layer, to_cells(image, 4)))
    np.testing.assert_array_equal(maps["labels"], probabilities.argmax(-1))
    np.testing.assert_allclose(maps["confidence"], 255 * probabilities.max(-1), atol=0.51)


def test_a_guided_decision_among_many_classes_picks_from_each_cells_best_two():
    layer, image = msf.layers.GuidedUpsampling(4), noise(2, 20, 28, 3)
    fine, best = layer([LOGITS, image]).numpy(), np.argsort(-LOGITS)[..., :2].repeat(4, 1).repeat(4, 2)
    wanted = np.take_along_axis(best, np.take_along_axis(fine, best, -1).argmax(-1)[..., None], -1)[..., 0]
    np.testing.assert_array_equal(decide(LOGITS, (20, 28), guide=Guide(layer, to_cells(image, 4)))["labels"], wanted)


def margins_of_a_slope(height, width):
    """A shallow edge, on which nearest-neighbour upsampling leaves long steps."""
    y, x = (np.indices((height, width)) + 0.5) / np.reshape([height, width], (2, 1, 1))
    return np.float32(30 * (y - 0.3 - 0.25 * x))


@pytest.mark.parametrize("ids", [(3, 200), (7, 0)])
@pytest.mark.parametrize("where", ["graph", "dynamic graph", "numpy"])
def test_enlarged_outlines_have_no_steps(where, ids):
    margins, size = margins_of_a_slope(24, 32), (270, 480)
    labels = np.where(margins > 0, *ids).astype("float32")
    if where == "numpy":
        found = resize_labels(np.uint8(labels), np.uint8(255 * expit(np.abs(margins)) + 0.5), Size(*size[::-1]))
    else:
        size = tuple(map(keras.ops.convert_to_tensor, size)) if where == "dynamic graph" else size
        found = resize_outlines(labels[None], np.abs(margins)[None], size).numpy()[0]
    assert set(np.unique(found)) == set(ids)
    # A source pixel is 11 rows high. The outer half pixels have no neighbour to interpolate with.
    errors = ((found == ids[0]).sum(0) - (margins_of_a_slope(270, 480) > 0).sum(0))[8:-8]
    assert np.abs(errors).max() <= 1


def test_enlarging_invents_no_class_and_keeps_thin_lines():
    labels = np.zeros((6, 9), "uint8")
    labels[:, 2], labels[:, 5:], labels[:, 7] = 9, 4, 2
    in_graph = resize_outlines(np.float32(labels)[None], np.ones((1, 6, 9), "float32"), (24, 36)).numpy()[0]
    for found in (in_graph, resize_labels(labels, np.full_like(labels, 200), Size(36, 24))):
        np.testing.assert_array_equal(found, labels.repeat(4, 0).repeat(4, 1))
