import cv2
import numpy as np
import pytest
from scipy.spatial.distance import pdist

import keras_msf as msf
from keras_msf.core.classes import VOID
from keras_msf.imaging.drawing import colour_labels, overlay


def smallest_distance(colours):
    """In CIELAB, where about 2.3 is just noticeable."""
    return pdist(cv2.cvtColor(colours.astype("float32") / 255, cv2.COLOR_RGB2Lab)[0]).min()


@pytest.mark.parametrize(("count", "plain", "blended"), [(6, 55, 30), (13, 40, 22), (40, 25, 14), (255, 10, 5)])
def test_default_colours_are_far_from_each_other_and_from_void(count, plain, blended):
    classes, labels = msf.Classes.of(count), np.array([[*range(count), VOID]], "uint8")
    assert smallest_distance(colour_labels(labels, classes)) > plain
    for grey in (64, 128, 192):
        assert smallest_distance(overlay(np.full((*labels.shape, 3), grey, "uint8"), labels, classes)) > blended


def test_too_many_classes_are_refused():
    with pytest.raises(msf.InputError, match="2 to 255 classes"):
        msf.Classes.of(256)


def test_classes_may_be_a_numpy_count_but_not_a_string():
    assert list(msf.Classes.of(np.int64(3))) == ["0", "1", "2"]
    with pytest.raises(msf.InputError, match="string 'road'"):
        msf.Classes.of("road")


def test_classes_made_from_lists_equal_those_of_a_stored_model():
    classes = msf.Classes(["floor", "cable"], [[0, 0, 0], [255, 0, 0]])
    assert {classes} == {msf.Classes.from_json(classes.to_json())}
    assert (classes.names, classes.colours) == (("floor", "cable"), ((0, 0, 0), (255, 0, 0)))
