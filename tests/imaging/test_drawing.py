import io

import cv2
import numpy as np
import pytest
from PIL import Image

import keras_msf as msf
from keras_msf.imaging.drawing import overlay, with_legend
from keras_msf.imaging.encoding import encode_png_quickly
from tests.support import photo


def swatches(labels, classes):
    """Return the ids whose colours the legend shows, from the top."""
    column = with_legend(photo(0, *labels.shape), labels, classes)[:, labels.shape[1] + 6]
    return [classes.colours.index(rgb) for rgb in dict.fromkeys(map(tuple, column.tolist())) if rgb in classes.colours]


def test_the_legend_covers_nothing_and_has_one_size_for_every_frame():
    classes, picture = msf.Classes.of(["a", "b", "a much longer name"]), photo(0, 120, 160)
    drawn = [with_legend(picture, np.full((120, 160), label, "uint8"), classes) for label in (0, 2, 255)]
    assert len({frame.shape for frame in drawn}) == 1
    for frame in drawn:
        np.testing.assert_array_equal(frame[:, :160], picture)
    # The longest name nearly fills the strip, and is not cut off.
    text_columns = np.flatnonzero((drawn[1][:, 160:].min(-1) > 100).any(0))
    assert 2 < drawn[1].shape[1] - 160 - text_columns[-1] < 12


def test_the_legend_lists_the_largest_classes_that_fit_in_the_order_of_their_ids():
    classes, labels = msf.Classes.of(20), np.full((40, 160), 7, "uint8")
    labels[:, :30] = 2
    assert swatches(labels, classes) == [2, 7]
    labels[:, 30:35], labels[:, 35:50] = 0, 19
    assert swatches(labels, classes) == [2, 7, 19]


def test_a_tiny_picture_gets_no_legend():
    np.testing.assert_array_equal(with_legend(photo(0), np.zeros((6, 8), "uint8"), msf.Classes.of(2)), photo(0))


def test_overlay_blends_class_colours():
    classes = msf.Classes(("a", "b"), ((200, 0, 0), (0, 0, 100)))
    picture = overlay(np.full((1, 2, 3), 100, "uint8"), np.array([[0, 1]], "uint8"), classes)
    assert picture.tolist() == [[[150, 50, 50], [50, 50, 100]]]


@pytest.mark.parametrize("shape", [(1, 1), (5, 7), (1, 4, 3), (6, 9, 3)])
def test_the_quick_png_is_read_back_by_pillow_and_opencv(shape):
    pixels = np.random.default_rng(0).integers(0, 256, shape, dtype="uint8")[:, ::-1]
    content = encode_png_quickly(pixels, {"key": "value"})
    image = Image.open(io.BytesIO(content))
    assert image.info == {"key": "value"}
    np.testing.assert_array_equal(image, pixels)
    decoded = cv2.imdecode(np.frombuffer(content, "uint8"), cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(decoded, pixels[..., ::-1] if pixels.ndim == 3 else pixels)
