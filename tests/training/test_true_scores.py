"""No score comes from frames that a model trained on, and training's score is the saved model's."""

import gc
import json
import shutil
from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import keras_msf as msf
from keras_msf.core.scores import Confusion
from keras_msf.serving.server import Server
from keras_msf.training import trainer
from tests.support import cli, history, save, write
from tests.tiny import RECIPE, Tiny


def compiled(model, rate=0.02):
    model.compile(keras.optimizers.Adam(rate), msf.SegmentationLoss(), metrics=[msf.MeanIoU(model.classes)])
    return model


def reshuffled(rooms, folder, val):
    """Return records of the same rooms with these as val."""
    write(rooms / "val.txt", "\n".join(val))
    return msf.prepare(rooms, folder, "mm")


def arrays(records, split):
    return records.batches(split, 99, augmentation=None, shuffle=False)[0]


def names(records, split):
    return [frame.name for frame in records.frames(split)]


@pytest.mark.parametrize(
    "data",
    [
        lambda records: {"x": records.batches("train")},
        lambda records: {"x": records.dataset("train").map(lambda *pair: pair).prefetch(1)},
        lambda records: dict(zip("xy", arrays(records, "train"), strict=True)),
        lambda records: {"x": tf.data.Dataset.from_tensor_slices(arrays(records, "train")).batch(3)},
    ],
    ids=["batches", "changed dataset", "arrays", "own dataset"],
)
def test_a_model_remembers_its_frames_through_saving_and_adapting(small_records, tmp_path, data):
    compiled(model := Tiny(small_records.classes)).fit(**data(small_records), verbose=0)
    msf.adapt(msf.adapt(model, ["a", "b"]), small_records.classes).save(tmp_path / "model.keras")
    segmenter = msf.Segmenter(tmp_path / "model.keras")
    with pytest.raises(msf.InputError, match="trained on every train frame"):
        msf.evaluate(segmenter, small_records, "train")
    scores = [msf.evaluate(segmenter, small_records, split, include_trained=True) for split in ("train", "val")]
    assert [found["trained_frames"] for found in scores] == [small_records.splits["train"], 0]
    other = Tiny(small_records.classes)
    assert msf.evaluate(msf.Segmenter(other), small_records)["trained_frames"] is None
    other.load_weights(tmp_path / "model.keras")
    np.testing.assert_array_equal(other.trained_on, model.trained_on)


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


def test_a_mirrored_copy_of_a_training_frame_is_not_scored(rooms, small_records, tmp_path):
    compiled(model := Tiny(small_records.classes)).fit(small_records.batches("train"), verbose=0)
    for path in rooms.glob("*/*.png"):
        save(path, np.fliplr(Image.open(path)).copy())
    mirrored = reshuffled(rooms, tmp_path / "mirrored", names(small_records, "train")[:2])
    with pytest.raises(msf.InputError, match="trained on every val frame"):
        msf.evaluate(msf.Segmenter(model), mirrored, "val")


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
        model.fit(mixed.dataset("train"), validation_data=mixed.dataset("val").map(lambda *pair: pair))


def test_training_on_val_gives_no_val_score_anywhere(small_records, tmp_path):
    trainer.train(small_records, tmp_path / "run", replace(RECIPE, train_on_val=True))
    assert "val_" not in (tmp_path / "run/history.csv").read_text()
    assert json.loads((tmp_path / "run/run.json").read_text())["best"] == {"steps": 8, "epoch": 4}
    report = msf.export_model(tmp_path / "run", tmp_path / "export")
    assert [check.keys() - {"min_runtime"} for check in report["files"].values()] == [{"agreement"}] * 3


@pytest.mark.slow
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


@pytest.mark.slow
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


def test_arrays_are_validated_on_unseen_frames_alone(small_records):
    (frames, labels), model = arrays(small_records, "train"), compiled(Tiny(small_records.classes))

    def rows(*bounds):
        return keras.tree.map_structure(lambda part: part[slice(*bounds)], (frames, labels))

    logs = model.fit(*rows(6), validation_data=rows(4, 8), validation_split=0.5, verbose=0).history
    assert logs["val_miou"] == [pytest.approx(model.evaluate(*rows(6, 8), verbose=0)[1])]
    assert len(model.trained_on) == 6
    assert "val_miou" not in model.fit(*rows(6), validation_split=0.3, verbose=0).history


@pytest.mark.slow
def test_fit_on_cached_features_gives_evaluates_score_even_if_the_records_change(tiny_encoder, rooms, tmp_path):
    records = msf.prepare(rooms, tmp_path / "records", "mm")
    kept = msf.Records(shutil.copytree(records.folder, tmp_path / "kept"))
    model = compiled(msf.MSFNetFast(records.classes, (56, 42)), 3e-3)
    features = msf.cache_features(model, records, tmp_path / "features", views=1)
    gc.collect()
    msf.prepare(rooms, records.folder, "tum")
    logs = model.fit(
        features.dataset("train"), validation_data=features.dataset("val").prefetch(2), epochs=9, verbose=0
    )
    scores = msf.evaluate(msf.Segmenter(model), kept, "val")
    assert logs.history["val_miou"][-1] == pytest.approx(scores["miou"], abs=0.002)


def test_with_averaged_weights_the_score_is_the_saved_models(small_records, tmp_path):
    model = Tiny(small_records.classes)
    optimizer = keras.optimizers.Adam(0.05, use_ema=True, ema_momentum=0.9)
    model.compile(optimizer, msf.SegmentationLoss(), metrics=[msf.MeanIoU(model.classes)])
    callbacks = [
        keras.callbacks.SwapEMAWeights(swap_on_epoch=True),
        keras.callbacks.ModelCheckpoint(tmp_path / "m.keras"),
    ]
    train, val = small_records.batches("train", 4), small_records.batches("val")
    logs = model.fit(train, validation_data=val, epochs=4, callbacks=callbacks, verbose=0).history
    scores = msf.evaluate(msf.Segmenter(tmp_path / "m.keras"), small_records, "val")
    assert logs["val_miou"][-1] == pytest.approx(scores["miou"], abs=0.002)


def test_the_statistics_are_of_a_whole_dataset_that_is_sorted_by_scene():
    rgb = np.repeat(np.uint8([20, 220, 220, 220]), 64)[:, None, None, None] + np.zeros((32, 32, 3), "uint8")
    dataset = tf.data.Dataset.from_tensor_slices(({"rgb": rgb}, np.zeros((256, 32, 32), "uint8"))).batch(8)
    compiled(model := Tiny(2, (32, 32))).fit(dataset, verbose=0, shuffle=False)
    block = model.body.get_layer("block_0")
    maps = block.conv(model.normalise({"rgb": rgb})[0]).numpy()
    assert (np.abs(block.norm.moving_mean.numpy() - maps.mean((0, 1, 2))) < 0.3 * maps.std((0, 1, 2))).all()
