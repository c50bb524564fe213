import numpy as np
import pytest

import keras_msf as msf
from keras_msf.core import VOID, Frame, Size
from keras_msf.data.pipeline.points import PointGrid, shrink_labels

GRID = PointGrid(Size(5, 3), 4)


@pytest.mark.parametrize("size", [(100, 60), (48, 36), (33, 20), (13, 7)])
def test_shrinking_loses_no_click(size):
    for row, column in zip(range(60), np.random.default_rng(0).permutation(100), strict=False):
        labels = np.full((60, 100), VOID, "uint8")
        labels[row, column] = 3
        assert 3 in shrink_labels(labels, Size(*size))


def test_every_labelled_pixel_of_a_cell_takes_its_turn_and_void_never_does():
    labels, random = np.full((12, 20), VOID, "uint8"), np.random.default_rng(0)
    labels[5, 8:11] = 1, 2, 3
    drawn = [GRID.sample(labels, random) for _ in range(40)]
    assert {(points[1, 2], found[1, 2]) for points, found in drawn} == {(4, 1), (5, 2), (6, 3)}
    assert {np.sum(found != VOID) for _, found in drawn} == {1}


def test_positions_are_those_of_the_sampled_labels():
    labels = np.arange(240, dtype="uint8").reshape(12, 20)
    points, found = GRID.sample(labels, np.random.default_rng(0))
    x, y = GRID.positions(points)
    np.testing.assert_array_equal(found, labels[(12 * y).astype(int), (20 * x).astype(int)])


@pytest.mark.parametrize("seed", range(8))
def test_a_views_window_says_where_its_pixels_came_from(seed):
    y, x = (np.indices((60, 80)) + 0.5) / np.reshape([60, 80], (2, 1, 1))
    frame = Frame("a", np.uint8(255 * np.dstack([x, y, x])), None, np.zeros((60, 80), "uint8"))
    view, window = msf.Augmentation((0.6, 1.6), colour=0).view(frame, Size(80, 60), np.random.default_rng(seed))
    sources = np.dstack([window.left + x * window.width, window.top + y * window.height])
    is_inside = ((sources > 0) & (sources < 1)).all(-1)
    np.testing.assert_array_equal(view.labels != VOID, is_inside)
    np.testing.assert_allclose(view.rgb[is_inside, :2] / 255, sources[is_inside], atol=0.012)
