import numpy as np
import pytest

import keras_msf as msf
from keras_msf.evaluation.calibration import Calibration
from tests.support import photo, save, stand_in_segmenter, write


def test_the_calibration_error_weights_each_bins_gap_by_its_pixels():
    calibration = Calibration(msf.Classes.of(2))
    assert calibration.error is None
    # Three certain pixels of which two are right, one right at 20%, and one void.
    calibration.add(np.uint8([0, 0, 0, 1, 255]), np.uint8([0, 0, 1, 1, 1]), np.uint8([255, 255, 255, 51, 9]))
    assert calibration.error == pytest.approx(3 / 4 * (1 - 2 / 3) + 1 / 4 * (1 - 0.2))


def test_edges_are_within_five_pixels_of_another_label(src, prepare):
    truth, predicted = (np.tile(np.uint8(np.arange(40) >= edge), (8, 1)) for edge in (20, 22))
    predicted[:, :3] = 1
    save(src / "rgb/a.png", photo(0, 8, 40))
    save(src / "labels/a.png", truth)
    write(src / "classes.txt", "a\nb")
    scores = msf.evaluate(stand_in_segmenter(lambda *_: predicted, ("a", "b")), prepare())
    # Columns 15 to 24 count, and the three wrong ones at the left do not.
    assert (scores["edge_miou"], scores["miou"]) == pytest.approx(((5 / 7 + 3 / 5) / 2, (17 / 22 + 18 / 23) / 2))
