import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_msf as msf
from tests.support import random_frames
from tests.tiny import Tiny, TinyRGBD

FRAMES = random_frames(2, 42, 56)
LABELS = np.zeros((2, 42, 56), "uint8")
NONSENSE = [
    (FRAMES | {"rgb": FRAMES["rgb"] / np.float32(255)}, "rgb must be uint8"),
    (FRAMES | {"depth": (FRAMES["depth"] * 1000).astype("uint16")}, "depth must be float32 metres"),
    (FRAMES | {"rgb": FRAMES["rgb"] * np.uint16(257)}, "rgb must be uint8"),
    (FRAMES | {"depth": FRAMES["depth"] * np.float32([[[0]], [[1000]]])}, "must be in metres"),
    (FRAMES | {"depth": -FRAMES["depth"]}, "negative"),
    ({"rgb": FRAMES["rgb"], "dpeth": FRAMES["depth"]}, "dpeth"),
    (FRAMES["rgb"] / np.float32(255), "rgb must be uint8"),
    (FRAMES["rgb"][..., :1], r"rgb must be \[B, H, W, 3\]"),
    (FRAMES | {"depth": FRAMES["depth"][..., None].repeat(3, -1)}, r"depth must be \[B, H, W\] or"),
]


@pytest.fixture
def model():
    model = TinyRGBD(3)
    model.compile("adam", msf.SegmentationLoss())
    return model


def test_nonsense_is_refused_however_a_network_is_called(model):
    for frames, message in NONSENSE:
        dataset = tf.data.Dataset.from_tensors((frames, LABELS))
        for call, arguments in (
            (model, [frames]),
            (model, [keras.tree.map_structure(tf.constant, frames)]),
            (model.predict, [frames]),
            (model.train_on_batch, [frames, LABELS]),
            (model.predict_on_batch, [frames]),
            (model.evaluate, [dataset]),
            (model.fit, [frames, LABELS]),
            (model.fit, [dataset]),
        ):
            with pytest.raises(msf.InputError, match=message):
                call(*arguments)
    assert (len(model.trained_on), model.predict(FRAMES, verbose=0).shape) == (0, (2, 42, 56, 3))


def test_float_colour_up_to_255_is_taken_as_keras_layers_give_it(tmp_path):
    network, rgb = Tiny(3), keras.Input((42, 56, 3))
    keras.Model(rgb, network({"rgb": keras.layers.RandomContrast(0.1)(rgb)})).save(tmp_path / "outer.keras")
    logits = keras.saving.load_model(tmp_path / "outer.keras").predict(FRAMES["rgb"], verbose=0)
    np.testing.assert_allclose(logits, network({"rgb": FRAMES["rgb"].astype("float32")}), atol=1e-4)


@pytest.mark.parametrize("classes", [{"ground": "floor", "thing": "wall"}, {"floor", "wall"}])
def test_classes_without_an_order_or_with_values_are_refused(model, classes):
    with pytest.raises(msf.InputError, match="as a list"):
        msf.adapt(model, classes)


def test_the_checks_are_silent_in_a_users_own_graph(model, caplog):
    logits = tf.function(lambda frames: model(frames))(FRAMES | {"rgb": FRAMES["rgb"].astype("float32")})
    assert (logits.shape, "AutoGraph" in caplog.text) == ((2, 42, 56, 3), False)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (LABELS[:, :20], r"of shape \(2, 42, 56\)"),
        (np.eye(3)[LABELS], "not one-hot"),
        (None, "got NoneType"),
        (LABELS + 3, "must be 0 to 2, or 255 for void; got 3"),
        ({"mask": LABELS}, "got the keys"),
    ],
)
def test_wrong_labels_are_named(model, labels, message):
    with pytest.raises(msf.InputError, match=message):
        model.fit(FRAMES, labels)
