import numpy as np
import pytest

import keras_msf as msf
from keras_msf.core import Classes, Size
from keras_msf.data.rooms import render_room
from keras_msf.evaluation.calibration import Calibration
from tests.support import noise, photo, stand_in_segmenter

ROOM = render_room(0, Size(320, 240))


def segmenter(label=lambda rgb, depth: rgb[..., 0] % 3, **options):
    return stand_in_segmenter(label, **options)


def test_pixels_below_the_threshold_become_void():
    rgb = photo(0, 36, 48)
    wanted = np.where(rgb[..., 1] / 255 < 0.7, 255, rgb[..., 0] % 3)
    np.testing.assert_array_equal(segmenter(min_confidence=0.7)(rgb).labels, wanted)
    np.testing.assert_array_equal(next(segmenter(min_confidence=0.7).stream([rgb])).labels, wanted)


@pytest.mark.parametrize(("level", "deviation"), [(0, 0), (16, 0), (6, 4), (255, 0), (255, 2)])
def test_a_black_or_saturated_frame_is_void(level, deviation, capsys):
    rgb = np.uint8((level + deviation * noise(480, 640, 3)).clip(0, 255))
    rgb[:8, :60] = 128
    result = segmenter()(rgb)
    assert (result.labels.min(), result.confidence.max()) == (255, 0)
    assert "so its labels are void" in capsys.readouterr().err


@pytest.mark.parametrize("gain", [0.05, 1, 2])
def test_a_dim_or_bright_scene_is_labelled(gain):
    assert segmenter()(np.uint8((ROOM.rgb * float(gain)).clip(0, 255))).labels.max() < 3


@pytest.mark.parametrize(("live", "voids"), [(True, [4, 5]), (False, [])])
def test_a_frozen_camera_is_void_until_it_moves(live, voids):
    results = segmenter(live=live).stream([photo(0)] * 6 + [photo(1)])
    assert [index for index, result in enumerate(results) if result.labels.min() == 255] == voids


@pytest.mark.parametrize("degrees", [90, 180, 270, -90])
def test_a_turned_camera_is_labelled_upright(degrees):
    def top_row_and_depth(rgb, depth):
        return (np.arange(len(rgb)) == 0)[:, None] + (depth > np.median(depth))

    rgb, depth = (np.rot90(plane, degrees // 90) for plane in (ROOM.rgb, ROOM.depth))
    wanted = np.rot90(top_row_and_depth(ROOM.rgb, ROOM.depth), degrees // 90)
    np.testing.assert_array_equal(segmenter(top_row_and_depth, rotate=degrees)(rgb, depth).labels, wanted)


@pytest.mark.parametrize(("option", "message"), [({"min_confidence": 80}, "0 to 1"), ({"rotate": 45}, "90, 180")])
def test_bad_options_are_refused(option, message):
    with pytest.raises(msf.InputError, match=message):
        segmenter(**option)


def test_precision_and_coverage_are_those_of_the_thresholded_labels():
    calibration = Calibration(Classes.of(["a", "b", "c"]))
    calibration.add(
        np.uint8([0, 1, 0, 0, 1, 255]), np.uint8([0, 0, 0, 0, 1, 1]), np.uint8([255, 130, 128, 127, 9, 255])
    )
    assert calibration.by_threshold()["0.5"] == {
        "precision": {"a": 2 / 3, "b": None, "c": None},
        "coverage": {"a": 3 / 4, "b": 0, "c": None},
    }
