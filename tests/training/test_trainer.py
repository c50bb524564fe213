import json
import shutil
import zipfile
from dataclasses import replace
from functools import partial

import pytest
from filelock import FileLock

import keras_msf as msf
from keras_msf.core.frame import Size
from keras_msf.training import precision, trainer
from keras_msf.training.recipes.table import choose_recipe
from keras_msf.training.run import description
from keras_msf.training.run.directory import RunFolder
from tests.support import cli, history, python
from tests.tiny import RECIPE, at_step


@pytest.fixture
def recipe():
    return replace(RECIPE, options={"dropout": 0})


def as_the_first_releases_wrote_it(run):
    stored = json.loads((run / "run.json").read_text())
    kept = {key: stored[key] for key in ("format_version", "recipe", "records", "records_fingerprint", "finished")}
    for setting in ("views", "accumulate", "cache_gigabytes", "name"):
        del kept["recipe"][setting]
    (run / "run.json").write_text(json.dumps(kept))
    with zipfile.ZipFile(run / "checkpoint.keras") as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    state = json.loads(entries["run_state.json"])
    entries["run_state.json"] = json.dumps({key: state[key] for key in ("steps", "seconds", "history")})
    with zipfile.ZipFile(run / "checkpoint.keras", "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)


@pytest.mark.slow
def test_a_killed_run_resumes_and_is_then_left_alone(small_records, recipe, tmp_path):
    run = tmp_path / "run"
    assert python("-m", "tests.tiny", small_records.folder, run, "--kill-at", 6).returncode == -9
    as_the_first_releases_wrote_it(run)
    with pytest.raises(msf.InputError, match=r"with epochs 4, not 5\."):
        cli("train", small_records.folder, "--out", run, "--epochs", 5)

    trainer.train(small_records, tmp_path / "whole", recipe)
    said = "".join(cli("train", small_records.folder, "--out", run).stderr for _ in range(2))
    assert ("Resuming at step 4" in said, "has already finished" in said) == (True, True)
    assert history(run, "loss") == pytest.approx(history(tmp_path / "whole", "loss"), rel=1e-5)
    names = ["curves.png", "history.csv", "logs", "model.keras", "run.json", "samples.png"]
    assert sorted(path.name for path in run.glob("[!.]*")) == names

    (run / "model.keras").unlink()
    with pytest.raises(msf.InputError, match="has lost its model"):
        trainer.train(small_records, run, recipe)


def test_a_run_killed_after_its_last_save_takes_no_further_step(small_records, recipe, tmp_path, monkeypatch):
    recipe = replace(recipe, epochs=None, steps=3, batch_size=2, accumulate=2)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(msf.Run, "on_train_end", lambda *_: 1 / 0)
        trainer.train(small_records, tmp_path / "run", recipe)
    assert int(msf.load_model(tmp_path / "run/checkpoint.keras").optimizer.iterations) == 3
    trainer.train(small_records, tmp_path / "run", recipe)
    assert history(tmp_path / "run", "steps") == [5, 6]
    assert json.loads((tmp_path / "run/run.json").read_text())["finished"]


def test_damaged_shards_and_checkpoints_are_named(small_records, recipe, tmp_path):
    shard = next(small_records.folder.glob("train-*"))
    shard.write_bytes(shard.read_bytes()[:-100] + bytes(100))
    with pytest.raises(msf.InputError, match=r"The shard .* is damaged"):
        trainer.train(small_records, tmp_path / "run", recipe)
    (tmp_path / "run/checkpoint.keras").write_text("cut short")
    with pytest.raises(msf.InputError, match="cannot resume"):
        trainer.train(small_records, tmp_path / "run", recipe)


def test_the_kept_model_is_the_best_on_validation(demo, demo_records):
    best = max(history(demo / "run", "val_miou"))
    assert msf.evaluate(msf.Segmenter(demo / "run"), demo_records, "val")["miou"] == pytest.approx(best, abs=0.002)


def test_a_folder_in_use_is_refused(small_records, recipe, tmp_path):
    with pytest.raises(msf.InputError, match="already holds other files"):
        trainer.train(small_records, small_records.folder, recipe)
    with FileLock(tmp_path / "run" / ".lock"), pytest.raises(msf.InputError, match="Another process"):
        trainer.train(small_records, tmp_path / "run", recipe)


def test_a_slow_save_ends_a_timed_run_without_another_epoch(small_records, recipe, tmp_path, monkeypatch):
    now = [0]
    monkeypatch.setattr(trainer, "BudgetSchedule", partial(msf.BudgetSchedule, clock=lambda: now[-1]))
    monkeypatch.setattr(RunFolder, "save_checkpoint", lambda *_: now.append(10_000))
    trainer.train(small_records, tmp_path / "run", replace(recipe, epochs=None, time_limit=10_000))
    assert history(tmp_path / "run", "steps") == [2]


@pytest.mark.parametrize(
    ("budget", "cached", "has_gpu", "passes"),
    [
        ({"steps": 40_000}, False, False, 1),
        ({"steps": 40_000}, True, False, 4),
        ({"steps": 40_000}, False, True, 133),
        ({"steps": 1500}, False, True, 10),
        ({"steps": 100}, False, True, 1),
        ({"seconds": 60}, False, True, 4),
        ({"seconds": 7200}, False, True, 133),
    ],
)
def test_quick_epochs_share_a_validation(budget, cached, has_gpu, passes):
    recipe = choose_recipe("quick", "msfnet-fast", Size(64, 48), has_gpu)
    assert trainer.passes_between_validations(recipe, 15, msf.BudgetSchedule(1.0, **budget), cached) == passes


@pytest.mark.parametrize(
    ("first", "second", "precisions"),
    [
        (9.0, None, ["mixed_bfloat16", "float32"]),
        (7.5, None, ["mixed_float16", "float32"]),
        (None, 7.5, ["float32"] * 2),
    ],
)
def test_a_run_moves_between_a_gpu_and_a_cpu_by_its_stored_recipe(
    small_records, tmp_path, monkeypatch, first, second, precisions
):
    def on(capability):
        for module in (precision, description):
            monkeypatch.setattr(module, "gpu_capability", lambda: capability)

    monkeypatch.setattr(precision, "_CPU_BFLOAT16_FLAGS", set())
    command = ("train", small_records.folder, "--out", tmp_path / "run")
    on(first)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(msf.Run, "on_train_batch_begin", at_step(2, lambda _: 1 / 0))
        cli(*command, "--model", "tiny", "--epochs", 2, "--batch-size", 64)
    on(second)
    cli(*command, "--recipe", "quick", "--epochs", 2)
    stored = json.loads((tmp_path / "run/run.json").read_text())
    hardware = ["cpu" if capability is None else "gpu" for capability in (first, second)]
    assert (stored["finished"], stored["recipe"]["name"]) == (True, f"quick-{hardware[0]}")
    ran = [
        (start["from_step"], start["hardware"], start["precision"], start["batch_size"]) for start in stored["starts"]
    ]
    assert ran == list(zip((0, 1), hardware, precisions, [small_records.splits["train"]] * 2, strict=True))


def test_a_copied_result_is_never_overwritten(small_records, recipe, tmp_path):
    trainer.train(small_records, tmp_path / "run", replace(recipe, epochs=1))
    (tmp_path / "copy").mkdir()
    for name in ("model.keras", "run.json"):
        shutil.copy(tmp_path / "run" / name, tmp_path / "copy")
    with pytest.raises(msf.InputError, match="started with epochs 1"):
        trainer.train(small_records, tmp_path / "copy", recipe)
    trainer.train(small_records, tmp_path / "copy", replace(recipe, epochs=1))
    assert (tmp_path / "copy/model.keras").read_bytes() == (tmp_path / "run/model.keras").read_bytes()


def test_a_run_killed_before_its_first_model_was_saved_resumes(small_records, recipe, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(RunFolder, "save_best", lambda _: 1 / 0)
        trainer.train(small_records, tmp_path / "run", replace(recipe, epochs=1))
    trainer.train(small_records, tmp_path / "run", replace(recipe, epochs=1))
    scores = msf.evaluate(msf.Segmenter(tmp_path / "run"), small_records, "val")
    assert history(tmp_path / "run", "val_miou") == [pytest.approx(scores["miou"], abs=0.002)]
