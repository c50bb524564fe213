"""No score comes from frames that a model trained on, and training's score is the saved model's."""

import json
from dataclasses import replace

import keras
import numpy as np
import pytest
from PIL import Image

import keras_msf as msf
from keras_msf import models
from keras_msf.frames.scores import Confusion
from keras_msf.inference.server import Server
from keras_msf.training import trainer
from tests.support import cli, history, save, write
from tests.tiny import RECIPE, Tiny


@pytest.fixture(autouse=True)
def tiny(monkeypatch):
    monkeypatch.setitem(models.NETWORKS, "tiny", Tiny)


def compiled(model, rate=0.02):
    model.compile(keras.optimizers.Adam(rate), msf.SegmentationLoss(), metrics=[msf.MeanIoU(model.classes)])
    return model


def reshuffled(rooms, folder, val):
    """Return records of the same rooms with these as val."""
    write(rooms / "val.txt", "\n".join(val))
    return msf.prepare(rooms, folder, "mm")


def names(records, split):
    return [frame.name for frame in records.frames(split)]


@pytest.mark.parametrize(
    "data",
    [
        lambda records: {"x": records.batches("train")},
        lambda records: {"x": records.dataset("train").map(lambda *pair: pair).prefetch(1)},
        lambda records: dict(zip("xy", records.batches("train", 20, augmentation=None)[0], strict=True)),
    ],
    ids=["batches", "changed dataset", "arrays"],
)
def test_a_model_remembers_its_frames_through_saving_and_adapting(small_records, tmp_path, data):
    compiled(model := Tiny(small_records.classes)).fit(**data(small_records), verbose=0)
    msf.adapt(msf.adapt(model, ["a", "b"]), small_records.classes).save(tmp_path / "model.keras")
    segmenter = msf.Segmenter(tmp_path / "model.keras")
    with pytest.raises(msf.InputError, match="trained on every train frame"):
        msf.evaluate(segmenter, small_records, "train")
    scores = [msf.evaluate(segmenter, small_records, split, include_trained=True) for split in ("train", "val")]
    assert [found["trained_frames"] for found in scores] == [small_records.splits["train"], 0]


def test_every_form_of_a_model_leaves_out_its_frames(rooms, small_records, tmp_path):
    trainer.train(small_records, tmp_path / "run", RECIPE)
    unseen = names(small_records, "val")
    mixed = reshuffled(rooms, tmp_path / "mixed", [*unseen, *names(small_records, "train")[:3]])
    report = msf.export_model(tmp_path / "run", tmp_path / "export", mixed, max_int8_loss=10)
    wanted = msf.evaluate(msf.Segmenter(tmp_path / "run"), small_records, "val")["miou"]
    assert report["checked_on"] == {"source": "val", "frames": len(unseen), "trained_frames": 3}
    assert report["files"]["model.tflite"]["miou"] == pytest.approx(wanted, abs=0.002)
    with Server(tmp_path / "export", port=0) as server:
        for model in (tmp_path / "run", tmp_path / "export", tmp_path / "export/model.tflite", server.url):
            scores = msf.evaluate(msf.Segmenter(model), mixed, "val")
            assert (scores["frames"], scores["trained_frames"]) == (len(unseen), 3)
            assert scores["miou"] == pytest.approx(wanted, abs=0.002)
    done = cli("evaluate", tmp_path / "run", mixed.folder, "--split", "val", "--report", tmp_path / "report.html")
    assert "3 more are left out" in done.stdout
    assert "3 more are left out" in (tmp_path / "report.html").read_text()


def test_fine_tuning_validates_on_what_neither_run_trained_on(rooms, small_records, tmp_path):
    trainer.train(small_records, tmp_path / "first", RECIPE)
    unseen = names(small_records, "val")
    mixed = reshuffled(rooms, tmp_path / "mixed", [*unseen, *names(small_records, "train")[:3]])
    trainer.train(mixed, tmp_path / "run", replace(RECIPE, init=str(tmp_path / "first")))
    best = json.loads((tmp_path / "run/run.json").read_text())["best"]
    scores = msf.evaluate(msf.Segmenter(tmp_path / "run"), small_records, "val")
    assert (best["frames"], best["miou"]) == (len(unseen), pytest.approx(scores["miou"], abs=0.005))

    model = compiled(msf.load_model(tmp_path / "first"))
    logs = model.fit(mixed.dataset("train"), validation_data=mixed.dataset("val"), verbose=0).history
    assert logs["val_miou"] == [
        pytest.approx(msf.evaluate(msf.Segmenter(model), small_records, "val")["miou"], abs=0.005)
    ]
    with pytest.raises(msf.InputError, match="changed dataset"):
        model.fit(mixed.dataset("train"), validation_data=mixed.dataset("val").cache())


def test_training_on_val_gives_no_val_score_anywhere(small_records, tmp_path):
    trainer.train(small_records, tmp_path / "run", replace(RECIPE, train_on_val=True))
    assert "val_" not in (tmp_path / "run/history.csv").read_text()
    assert json.loads((tmp_path / "run/run.json").read_text())["best"] == {"steps": 8, "epoch": 4}
    report = msf.export_model(tmp_path / "run", tmp_path / "export")
    assert [list(check) for check in report["files"].values()] == [["agreement"]] * 3


@pytest.mark.parametrize("flags", ["--views 1", "--views 0", "--model rt-segnet --weights none --size 64x48"])
def test_trainings_score_is_evaluates(tiny_encoder, tmp_path, flags):
    rooms = msf.render_rooms(tmp_path / "rooms", 20, (160, 120))
    for number, path in enumerate(sorted((rooms / "labels").iterdir())):
        # Thin things, which a coarse grid flatters or misses.
        labels = np.array(Image.open(path))
        labels[:, number % 5 :: 10] = 3
        save(path, labels)
    # One val frame of another size.
    for part in ("rgb", "depth", "labels"):
        Image.open(path := rooms / part / "room0003.png").crop((0, 0, 140, 100)).save(path)
    records = reshuffled(rooms, tmp_path / "records", ["room0001", "room0002", "room0003"])
    done = cli("train", records.folder, "--out", tmp_path / "run", "--size", "56x42", "--steps", 30, *flags.split())
    scores = msf.evaluate(msf.Segmenter(tmp_path / "run"), records, "val")
    assert max(history(tmp_path / "run", "val_miou")) == pytest.approx(scores["miou"], abs=0.002)
    table = dict(line.split() for line in done.stdout.splitlines()[1:7])
    assert float(table["floor"].rstrip("%")) == pytest.approx(100 * scores["class_iou"]["floor"], abs=0.5)
    assert "on 3 unseen val frames" in done.stdout


@pytest.mark.parametrize("validates", [True, False])
def test_after_a_few_steps_the_norms_statistics_fit_the_weights(small_records, validates):
    model = compiled(msf.RTSegNet(small_records.classes, (48, 36), weights=None), 1e-3)
    batches = small_records.batches("train", 8, augmentation=None, drop_remainder=True, seed=0)
    model.fit(batches, epochs=15, validation_data=small_records.dataset("val") if validates else None, verbose=0)
    frames, labels = small_records.batches("train", 20, augmentation=None)[0]
    deployed, in_training = Confusion(6), Confusion(6)
    deployed.add(labels, model.predict_on_batch(frames).argmax(-1))
    in_training.add(labels, model(frames, training=True).numpy().argmax(-1))
    assert deployed.pixel_accuracy > in_training.pixel_accuracy - 0.03 > 0.5
