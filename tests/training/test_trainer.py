import csv
import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
from filelock import FileLock

import keras_msf as msf
from keras_msf.training import trainer
from keras_msf.training.recipes import choose_recipe
from keras_msf.training.run_keeper import RunKeeper


@pytest.fixture
def recipe(small_records):
    return choose_recipe("quick", "rt-segnet", small_records.frame_size, False, weights="none", epochs=3)


def history(run):
    with (run / "history.csv").open() as file:
        return list(csv.DictReader(file))


def test_an_interrupted_run_resumes_and_is_then_left_alone(small_records, recipe, tmp_path, monkeypatch):
    run, starts = tmp_path / "run", []

    def interrupt_the_second_epoch(keeper, epoch, logs=None):
        starts.append((epoch, int(keeper.model.optimizer.iterations)))
        if len(starts) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(RunKeeper, "on_epoch_begin", interrupt_the_second_epoch)
    with pytest.raises(KeyboardInterrupt):
        trainer.train(small_records, run, recipe)
    first_epoch = history(run)
    # A stored recipe may lack settings that have defaults.
    description = json.loads((run / "run.json").read_text())
    del description["recipe"]["views"], description["recipe"]["options"]
    (run / "run.json").write_text(json.dumps(description))
    with pytest.raises(msf.InputError, match=r"with epochs 3, not 5\."):
        trainer.train(small_records, run, replace(recipe, epochs=5))

    trainer.train(small_records, run, recipe)
    assert starts == [(0, 0), (1, 2), (1, 2), (2, 4)]
    assert history(run)[:1] == first_epoch
    assert [row["steps"] for row in history(run)] == ["2", "4", "6"]

    trainer.train(small_records, run, recipe)
    assert len(starts) == 4
    assert sorted(path.name for path in run.glob("[!.]*")) == ["history.csv", "model.keras", "run.json"]

    (run / "model.keras").unlink()
    with pytest.raises(msf.InputError, match="has lost its model"):
        trainer.train(small_records, run, recipe)


def test_damaged_shards_and_checkpoints_are_named(small_records, recipe, tmp_path):
    shard = next(small_records.folder.glob("train-*"))
    shard.write_bytes(shard.read_bytes()[:-100] + bytes(100))
    with pytest.raises(msf.InputError, match=r"A shard in .* is damaged"):
        trainer.train(small_records, tmp_path / "run", recipe)
    (tmp_path / "run/checkpoint.keras").write_text("cut short")
    with pytest.raises(msf.InputError, match="cannot resume"):
        trainer.train(small_records, tmp_path / "run", recipe)


def test_the_kept_model_is_the_best_on_validation(demo, demo_records):
    best = max(float(row["val_miou"]) for row in history(demo / "run"))
    model = msf.load_model(demo / "run")
    model.compile(loss=msf.SegmentationLoss(), metrics=[msf.MeanIoU(model.classes)])
    scores = model.evaluate(demo_records.dataset("val", size=model.size), return_dict=True, verbose=0)
    # Training may have validated in bfloat16.
    assert scores["miou"] == pytest.approx(best, abs=0.005)


def test_a_folder_in_use_is_refused(small_records, recipe, tmp_path):
    with pytest.raises(msf.InputError, match="already holds other files"):
        trainer.train(small_records, small_records.folder, recipe)
    with FileLock(tmp_path / "run" / ".lock"), pytest.raises(msf.InputError, match="Another process"):
        trainer.train(small_records, tmp_path / "run", recipe)


def test_a_slow_save_ends_a_timed_run_without_another_epoch(tmp_path, monkeypatch):
    now = [0]
    schedule = msf.BudgetSchedule(1.0, seconds=100, clock=lambda: now[-1])
    keeper, model = RunKeeper(tmp_path, schedule, [{"val_miou": 1}]), SimpleNamespace(stop_training=False)
    monkeypatch.setattr(keeper, "_save_checkpoint", lambda state: now.append(99))
    for callback in (schedule, keeper):
        callback.set_model(model)
        callback.on_epoch_end(1, {"loss": 1, "val_miou": 0.5})
    assert (now, model.stop_training) == ([0, 99], True)


def test_a_diverging_loss_stops_the_run(tmp_path):
    with pytest.raises(msf.InputError, match="lower --learning-rate"):
        RunKeeper(tmp_path, msf.BudgetSchedule(1.0, 1), []).on_train_batch_end(0, {"loss": float("nan")})
