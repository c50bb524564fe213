import cv2
import numpy as np
import pytest

import keras_msf as msf
from keras_msf.layers.upsampling import to_cells
from keras_msf.models.preprocessing import edge_guide
from tests.support import noise, perturb

SCORES, GUIDE = noise(2, 4, 5, 3), noise(2, 12, 15, 2, seed=1)


@pytest.mark.parametrize("factor", [2, 3, 6])
def test_with_a_flat_guide_it_is_opencvs_bilinear(factor):
    found = msf.layers.GuidedUpsampling(factor)([SCORES, np.full((2, 4 * factor, 5 * factor, 4), 7, "float32")])
    np.testing.assert_allclose(found, [cv2.resize(one, (5 * factor, 4 * factor)) for one in SCORES], atol=1e-4)


def test_the_detail_is_a_least_squares_fit_to_the_guide():
    layer, guide = msf.layers.GuidedUpsampling(3), GUIDE[..., :1]
    layer.build([SCORES.shape, guide.shape])
    layer.set_weights([np.eye(1), np.full((1, 1, 1), 1 / 9 / 0.3), np.float32(-30)])
    means = guide[0].reshape(4, 3, 5, 3).mean((1, 3))[:3, 1:4].ravel()
    slopes = np.polyfit(means, SCORES[0, :3, 1:4].reshape(9, 3), 1)[0]
    added = layer([SCORES, guide])[0] - cv2.resize(SCORES[0], (15, 12))
    np.testing.assert_allclose(added[3:6, 6:9], (guide[0, 3:6, 6:9] - means.mean()) * slopes, atol=1e-4)


def test_a_line_thinner_than_a_cell_is_recovered():
    line = np.zeros((1, 16, 32, 1), "float32")
    line[:, :, 13:15] = 1
    scores = line.reshape(1, 4, 4, 8, 4, 1).mean((2, 4)) - 0.6
    assert (scores < 0).all()
    np.testing.assert_array_equal(msf.layers.GuidedUpsampling(4)([scores, 5 * line]) > 0, line > 0)


def test_points_are_pixels_of_the_whole_map():
    layer, points = msf.layers.GuidedUpsampling(3), np.random.default_rng(0).integers(0, 9, (2, 4, 5))
    layer.build([SCORES.shape, GUIDE.shape])
    perturb(layer)
    frame, row, column = np.indices(points.shape)
    wanted = layer([SCORES, GUIDE]).numpy()[frame, 3 * row + points // 3, 3 * column + points % 3]
    np.testing.assert_allclose(layer.upsample(SCORES, to_cells(GUIDE, 3), points), wanted, atol=1e-5)


def test_a_hole_at_an_edge_guides_like_the_background():
    rgb, depth = np.zeros((1, 8, 12, 3), "float32"), np.full((1, 8, 12, 1), 4, "float32")
    depth[:, :, :5] = 1
    with_hole = depth.copy()
    with_hole[:, :, 5:8] = 0
    np.testing.assert_array_equal(edge_guide(rgb, with_hole, 4), edge_guide(rgb, depth, 4))
