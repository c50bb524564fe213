import json

import keras
import numpy as np
import pytest
from scipy.special import softmax

import keras_msf as msf
from keras_msf.models.fitting.calibration import fit_temperature
from tests.support import cli, noise
from tests.tiny import Tiny


@pytest.mark.parametrize("temperature", [0.5, 2.0])
def test_the_temperature_that_drew_the_labels_is_recovered(temperature):
    logits = 2 * noise(40_000, 5)
    labels = np.random.default_rng(1).multinomial(1, softmax(logits.astype(float) / temperature, -1)).argmax(-1)
    assert fit_temperature(logits, labels) == pytest.approx(temperature, rel=0.05)


def test_frames_without_a_mistake_do_not_make_a_model_certain():
    logits = noise(100, 3)
    assert fit_temperature(logits, logits.argmax(-1)) == pytest.approx(0.25, abs=0.01)


def test_fit_calibrates_on_validation_frames_and_every_checkpoint_keeps_that(tmp_path):
    records = msf.prepare(msf.render_rooms(tmp_path / "rooms", 60, (48, 36)), tmp_path / "records", "mm")
    model = Tiny(records.classes)
    # Smoothing this strong makes a model far too unsure.
    loss = msf.SegmentationLoss(label_smoothing=0.5)
    model.compile(keras.optimizers.Adam(0.03), loss, metrics=[msf.MeanIoU(model.classes)])
    saving = keras.callbacks.ModelCheckpoint(path := tmp_path / "model.keras")
    model.fit(records.batches("train"), validation_data=records.batches("val"), epochs=8, callbacks=[saving], verbose=0)
    calibrated = msf.evaluate(path, records, "val")
    model.temperature = 1.0
    raw = msf.evaluate(model, records, "val")
    assert calibrated["miou"] == pytest.approx(raw["miou"], abs=1e-3)
    assert calibrated["calibration_error"] < 0.7 * raw["calibration_error"]
    model.load_weights(path)
    assert model.temperature == msf.load_model(path).temperature < 0.8


def test_a_runs_best_model_is_calibrated(small_records, tmp_path):
    cli("train", small_records.folder, "--out", tmp_path / "run", "--model", "tiny", "--epochs", 2)
    scores = json.loads(cli("evaluate", tmp_path / "run", small_records.folder, "--json").stdout)
    assert (msf.load_model(tmp_path / "run").temperature != 1, 0 < scores["calibration_error"] < 1) == (True, True)
