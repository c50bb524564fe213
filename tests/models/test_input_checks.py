import numpy as np
import pytest
import tensorflow as tf

import keras_msf as msf
from tests.support import random_frames

FRAMES = random_frames(2, 42, 56)
LABELS = np.zeros((2, 42, 56), "uint8")
NONSENSE = [
    (FRAMES | {"rgb": FRAMES["rgb"] / np.float32(255)}, "rgb must be uint8"),
    (FRAMES | {"depth": (FRAMES["depth"] * 1000).astype("uint16")}, "depth must be float32 metres"),
    ({"rgb": FRAMES["rgb"], "dpeth": FRAMES["depth"]}, "dpeth"),
]


@pytest.fixture
def model(tiny_encoder):
    model = msf.MSFNetFast(3, (56, 42))
    model.compile("adam", msf.SegmentationLoss())
    return model


def test_nonsense_is_refused_however_a_network_is_called(model):
    for frames, message in NONSENSE:
        dataset = tf.data.Dataset.from_tensors((frames, LABELS))
        for call, arguments in (
            (model, [frames]),
            (model.predict, [frames]),
            (model.predict_on_batch, [frames]),
            (model.evaluate, [dataset]),
            (model.fit, [frames, LABELS]),
            (model.fit, [dataset]),
        ):
            with pytest.raises(msf.InputError, match=message):
                call(*arguments)
    assert (len(model.trained_on), model.predict(FRAMES, verbose=0).shape) == (0, (2, 42, 56, 3))


@pytest.mark.parametrize(("factor", "message"), [(1000, "must be in metres"), (-1, "negative")])
def test_arrays_of_float_millimetres_or_negative_depth_are_refused(model, factor, message):
    for call in (model, model.predict, lambda frames: model.fit(frames, LABELS)):
        with pytest.raises(msf.InputError, match=message):
            call(FRAMES | {"depth": FRAMES["depth"] * factor})


@pytest.mark.parametrize("classes", [{"ground": "floor", "thing": "wall"}, {"floor", "wall"}])
def test_classes_without_an_order_or_with_values_are_refused(model, classes):
    with pytest.raises(msf.InputError, match="as a list"):
        msf.adapt(model, classes)
