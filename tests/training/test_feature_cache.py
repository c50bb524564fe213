import csv
import json
from functools import partial

import numpy as np
import pytest
from typer.testing import CliRunner

import keras_msf as msf
from keras_msf.cli import allocator
from keras_msf.cli.main import app
from keras_msf.core.frame import resize_nearest
from keras_msf.training import feature_cache, trainer
from keras_msf.training.recipes.planning import plan_run
from keras_msf.training.recipes.table import choose_recipe
from tests.support import perturb

SIZE = (56, 42)


@pytest.fixture
def model(tiny_encoder, small_records):
    return msf.MSFNetFast(small_records.classes, SIZE, backbone="tiny-vit")


@pytest.fixture
def encoded(monkeypatch):
    """Replace the encoder, whose conversion is slow, and list the frames that it is given."""
    frames = []

    def encode(model, inputs):
        frames.append(inputs["rgb"])
        return np.resize(inputs["rgb"] / 255, model.encoder.output.shape[1:]).astype("float32")

    monkeypatch.setattr(feature_cache, "make_encoder", lambda model, exact: partial(encode, model))
    return frames


def test_cached_frames_give_the_logits_of_real_ones(model, small_records, tmp_path):
    perturb(model.body)
    cached, labels = next(iter(msf.cache_features(model, small_records, tmp_path / "cache", views=1).dataset("val")))
    frame, points = next(small_records.frames("val")), cached["points"].numpy()
    wanted = model({name: plane[None] for name, plane in frame.inputs.items()} | {"points": points}).numpy()
    assert np.abs(model(cached) - wanted).mean() < 0.03 * np.abs(wanted).mean()
    x, y = model.point_grid.positions(points[0])
    np.testing.assert_array_equal(
        labels[0], resize_nearest(frame.labels, model.fine_size)[(48 * y).astype(int), (64 * x).astype(int)]
    )


def test_epochs_go_through_each_frames_plain_and_mirrored_view(model, small_records, encoded, tmp_path):
    mirror_only = msf.Augmentation(scale=(1, 1), colour=0)
    cache = msf.cache_features(model, small_records, tmp_path / "cache", views=2, augmentation=mirror_only)
    dataset = cache.dataset("train", 4, seed=0)
    seen = [plane.tobytes() for _ in range(2) for inputs, _ in dataset for plane in inputs["depth"].numpy()]
    views = [frame.depth[:, ::way].copy() for frame in small_records.frames("train") for way in (1, -1)]
    wanted = [np.float32(np.float16(resize_nearest(depth, model.fine_size))).tobytes() for depth in views]
    assert sorted(seen) == sorted(wanted)


def test_the_cache_is_bounded_reused_and_never_stale(model, small_records, encoded, tmp_path):
    def call(network=model, **options):
        encoded.clear()
        views = msf.cache_features(network, small_records, tmp_path / "cache", **options).views
        return views, len(encoded)

    def size():
        return sum(path.stat().st_size for path in (tmp_path / "cache").iterdir())

    train, val = small_records.splits["train"], small_records.splits["val"]
    assert call(views=2) == (2, 2 * train + val)
    limit = size() + 1000
    assert call(views=3) == (3, train)
    assert call(views=3, max_gigabytes=limit / 1e9) == (2, 0)
    assert size() <= limit
    model.encoder.weights[0].assign_add(np.ones(model.encoder.weights[0].shape))
    assert call(views=1) == (1, train + val)
    assert call(views=1, seed=1) == (1, train + val)
    with pytest.raises(msf.InputError, match="The features need"):
        call(max_gigabytes=1e-6)
    assert call(views=1, seed=1) == (1, 0)


def test_a_grown_dataset_encodes_only_its_new_frames(model, rooms, small_records, encoded, tmp_path):
    msf.cache_features(model, small_records, tmp_path / "cache", views=3)
    for path in msf.render_rooms(tmp_path / "more", 14, (48, 36)).glob("*/room001[23].*"):
        path.rename(rooms / path.parent.name / path.name)
    grown = msf.prepare(rooms, small_records.folder, "mm")
    encoded.clear()
    msf.cache_features(model, grown, tmp_path / "cache", views=3)
    assert len(encoded) == 2 * 3
    msf.cache_features(model, grown, tmp_path / "fresh", views=3)
    files = [{path.name: path.read_bytes() for path in (tmp_path / name).glob("*")} for name in ("cache", "fresh")]
    assert files[0] == files[1]


def test_a_model_of_an_earlier_version_of_the_dataset_gets_a_shorter_run(model, small_records, tmp_path):
    def epochs(known, **options):
        model.trained_on = small_records.fingerprints("train")[:known]
        model.save(tmp_path / "first.keras")
        return plan_run(small_records, tmp_path / "run", False, init=str(tmp_path / "first.keras"), **options).epochs

    assert [epochs(0), epochs(5), epochs(9), epochs(10), epochs(9, epochs=7)] == [100, 50, 25, 100, 7]


def test_what_cannot_be_cached_is_refused(model, small_records, tmp_path):
    with pytest.raises(msf.InputError, match="already holds other files"):
        msf.cache_features(model, small_records, small_records.folder)
    model.encoder.trainable = True
    with pytest.raises(msf.InputError, match="no frozen encoder"):
        msf.cache_features(model, small_records, tmp_path / "cache")


def test_a_time_limit_spent_on_caching_leaves_no_untrained_model(model, small_records, encoded, tmp_path):
    recipe = choose_recipe("quick", "msfnet-fast", model.size, False, size=SIZE, time_limit=1e-3)
    with pytest.raises(msf.InputError, match="too little of `time_limit=`"):
        trainer.train(small_records, tmp_path / "run", recipe)
    assert sorted(path.name for path in (tmp_path / "run/features").glob("*.npy")) == ["train-0.npy", "val.npy"]
    assert not (tmp_path / "run/model.keras").exists()


@pytest.mark.slow
def test_the_command_fine_tunes_resumes_and_removes_its_cache(model, small_records, encoded, tmp_path, monkeypatch):
    def interrupt_once(run, batch, logs=None):
        starts.extend([run.state.steps] * (batch == 0))
        if starts == [0, 60]:
            raise KeyboardInterrupt

    starts = []
    monkeypatch.setattr(msf.Run, "on_train_batch_begin", interrupt_once)
    monkeypatch.setattr(allocator, "keep_freed_memory", lambda: None)
    msf.adapt(model, ["floor", "sky"], freeze_encoder=False).save(tmp_path / "start.keras")
    command = ["train", small_records.folder, "--out", tmp_path / "run", "--init", tmp_path / "start.keras"]
    command += ["--views", 2, "--steps", 70, "--train-on-val", "--batch-size", 8]
    assert [CliRunner().invoke(app, list(map(str, command))).exit_code for _ in range(2)] == [130, 0]
    assert (starts, len(encoded)) == ([0, 60, 60], 2 * 11 + small_records.splits["val"])
    assert not (tmp_path / "run/features").exists()
    ran = json.loads((tmp_path / "run/run.json").read_text())["starts"]
    assert [(start["from_step"], start["views"], start["batch_size"]) for start in ran] == [(0, 2, 8), (60, 2, 8)]
    with (tmp_path / "run/history.csv").open() as file:
        first, last = csv.DictReader(file)
    assert (first["epoch"], last["epoch"]) == ("60", "70")
    assert float(last["pixel_accuracy"]) > 0.7
    assert msf.load_model(tmp_path / "run").classes == small_records.classes
