"""What a Keras user would try first."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_msf as msf
from tests.support import noise, random_frames
from tests.tiny import Tiny, TinyRGBD

FRAMES = random_frames(8, 36, 48)
RGB, DEPTH = FRAMES["rgb"], FRAMES["depth"]
MASKS = (RGB[..., 0] > 128).astype("uint8")


def compiled(kind=Tiny, loss=None):
    keras.utils.set_random_seed(0)
    model = kind(2, dropout=0)
    model.compile(keras.optimizers.Adam(0.05), loss or msf.SegmentationLoss(), metrics=[msf.MeanIoU(2)])
    return model


def pairs(x, y=MASKS):
    return tf.data.Dataset.from_tensor_slices((x, y)).batch(4)


def fitted(kind, **data):
    model = compiled(kind)
    model.fit(**data, epochs=2, shuffle=False, verbose=0)
    assert len(model.trained_on) == 8
    return model


@pytest.mark.parametrize(
    ("kind", "frames", "forms"),
    [
        (Tiny, {"rgb": RGB}, [RGB, RGB.astype("float32")]),
        (TinyRGBD, FRAMES, [(RGB, DEPTH), FRAMES | {"depth": DEPTH[..., None]}]),
    ],
)
def test_every_form_of_input_trains_and_predicts_alike(kind, frames, forms):
    wanted = fitted(kind, x=frames, y=MASKS, batch_size=4).predict(frames, verbose=0)
    assert np.abs(wanted - compiled(kind).predict(frames, verbose=0)).max() > 0.1
    for x in forms:
        for data in ({"x": x, "y": MASKS[..., None], "batch_size": 4}, {"x": pairs(x)}):
            np.testing.assert_allclose(fitted(kind, **data).predict(x, verbose=0), wanted, atol=1e-4)


def test_bare_arrays_are_validated_on_unseen_frames():
    model = compiled()
    logs = model.fit(RGB, MASKS, validation_split=0.25, verbose=0).history
    assert (len(model.trained_on), logs["val_miou"]) == (
        6,
        [pytest.approx(model.evaluate(RGB[6:], MASKS[6:], verbose=0)[1])],
    )


def test_callbacks_know_that_a_higher_score_is_better(tmp_path):
    class Scores(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            logs["val_miou"] = [0.2, 0.6, 0.4, 0.9][epoch]

    best = keras.callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras", "val_miou", save_best_only=True)
    callbacks = [Scores(), keras.callbacks.EarlyStopping("val_miou"), best]
    history = compiled().fit(RGB, MASKS, validation_split=0.25, epochs=4, callbacks=callbacks, verbose=0)
    assert (history.epoch, sorted(path.name for path in tmp_path.iterdir())) == ([0, 1, 2], ["1.keras", "2.keras"])


@pytest.mark.parametrize("x", [FRAMES, RGB], ids=["dict", "bare"])
def test_kerass_export_takes_what_the_model_was_called_with_at_any_size(x, tmp_path):
    model = TinyRGBD(2)
    model.predict(x, verbose=0)
    model.export(tmp_path / "exported", verbose=False)
    other = keras.tree.map_structure(lambda plane: plane[:3, :20, :31], x)
    loaded = tf.saved_model.load(tmp_path / "exported")
    np.testing.assert_allclose(loaded.serve(other), model(other), atol=1e-5)


@pytest.mark.parametrize(
    ("loss", "bad"),
    [
        (None, (RGB, MASKS[:, :20])),
        (keras.losses.SparseCategoricalCrossentropy(from_logits=True), (RGB, MASKS[:, :20])),
        (None, (((RGB[..., :2], MASKS) for _ in range(2)),)),
    ],
    ids=["refused by us", "refused by Keras", "refused in the graph"],
)
def test_a_fit_after_a_failed_one_is_as_good_as_a_first(loss, bad):
    model = compiled(loss=loss)
    with pytest.raises(ValueError, match=r"shape|must be"):
        model.fit(*bad, verbose=0)
    assert len(model.trained_on) == 0
    found, wanted = (one.fit(RGB, MASKS, shuffle=False, verbose=0).history for one in (model, compiled(loss=loss)))
    assert found == {name: pytest.approx(values) for name, values in wanted.items()}


def test_a_teachers_logits_add_their_divergence_to_the_loss():
    model, teacher = compiled(), np.broadcast_to(noise(8, 1, 1, 2), (8, 9, 12, 2))
    alone, taught = (model.evaluate(RGB, y, verbose=0) for y in (MASKS, {"labels": MASKS, "teacher_logits": teacher}))
    p, q = (
        np.exp(logits / 2) / np.exp(logits / 2).sum(-1, keepdims=True)
        for logits in (teacher[:, :1, :1], model(RGB).numpy())
    )
    assert taught == pytest.approx([alone[0] + 2**2 * (p * np.log(p / q)).sum(-1).mean(), alone[1]], rel=1e-4)
    silent = {"labels": MASKS, "teacher_logits": 0 * teacher}
    assert model.evaluate(RGB, silent, verbose=0) == pytest.approx(alone, abs=1e-5)


@pytest.mark.parametrize("loss", ["sparse_categorical_crossentropy", keras.losses.SparseCategoricalCrossentropy()])
def test_a_loss_that_expects_probabilities_is_refused(loss):
    with pytest.raises(msf.InputError, match="from_logits=True"):
        compiled(loss=loss).fit(RGB, MASKS)


def test_frames_can_be_weighted_and_classes_are_weighted_by_the_loss():
    model, weights = compiled(), np.float32([2, 0] * 4)
    weighted = model.evaluate(RGB, MASKS, sample_weight=weights, verbose=0)[0]
    assert weighted == pytest.approx(model.evaluate(RGB[::2], MASKS[::2], verbose=0)[0])
    with pytest.raises(msf.InputError, match=r"SegmentationLoss\(class_weights\)"):
        model.fit(RGB, MASKS, class_weight={1: 5.0})


def test_depth_in_a_dataset_is_never_dropped_as_if_it_were_labels():
    model = TinyRGBD(2)
    with pytest.raises(msf.InputError, match="a pair is inputs and targets"):
        model.predict(pairs(RGB, DEPTH))
    assert model.predict(pairs(RGB, MASKS.astype("float32")), verbose=0).shape == (8, 36, 48, 2)
