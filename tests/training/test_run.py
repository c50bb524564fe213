"""The run directory, through the callback as a notebook uses it."""

import errno
import json
import os
import signal

import keras
import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import keras_msf as msf
from tests.support import history
from tests.tiny import Tiny, at_step


@pytest.fixture
def fit(small_records):
    """Three epochs of five steps, past two of Ranger's syncs, with dropout, augmentation and a schedule."""

    def run_cell(folder, rate=0.02, seed=3, epochs=3, extra=(), **options):
        keras.utils.set_random_seed(0)
        model = Tiny(small_records.classes)
        model.compile(msf.Ranger(), msf.SegmentationLoss(), metrics=[msf.MeanIoU(model.classes)])
        train, val = small_records.batches("train", 2, seed=seed), small_records.batches("val")
        schedule = msf.BudgetSchedule(rate, steps=15)
        with msf.Run(folder, small_records, **options) as run:
            model.fit(**run.resume(train, val, [schedule, *extra]), epochs=epochs, verbose=0)
        return model

    return run_cell


def crash(_):
    raise RuntimeError("crash")


def assert_same_weights(first, second):
    for a, b in zip(
        [*first.weights, *first.optimizer.variables], [*second.weights, *second.optimizer.variables], strict=True
    ):
        np.testing.assert_allclose(a.numpy(), b.numpy(), rtol=1e-5, atol=1e-7, err_msg=a.path)


def test_however_a_run_is_stopped_it_ends_as_an_unbroken_one(fit, tmp_path, monkeypatch):
    whole, folder = fit(tmp_path / "whole"), tmp_path / "broken"
    # Ctrl-C within an epoch; a crash after a timed save; SIGTERM at an epoch's end; a crash that loses a step.
    for step, action, error, options, saved in (
        (3, lambda _: os.kill(os.getpid(), signal.SIGINT), KeyboardInterrupt, {}, 3),
        (8, crash, RuntimeError, {"save_seconds": 0}, 7),
        (10, lambda _: os.kill(os.getpid(), signal.SIGTERM), KeyboardInterrupt, {}, 10),
        (12, crash, RuntimeError, {}, 10),
    ):
        with monkeypatch.context() as patch, pytest.raises(error):  # noqa: PT012
            patch.setattr(msf.Run, "on_train_batch_begin", at_step(step, action))
            fit(folder, **options)
        with msf.Run(folder, msf.Records(tmp_path / "records")) as run:
            assert run.state.steps == saved
    assert_same_weights(fit(folder), whole)
    for column in ("steps", "loss", "val_loss", "val_miou"):
        assert history(folder, column) == pytest.approx(history(tmp_path / "whole", column), rel=1e-5)
    # Running the cell again only restores the model.
    assert_same_weights(fit(folder), whole)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_what_a_run_holds(fit, small_records, tmp_path):
    fit(folder := tmp_path / "run")
    description = json.loads((folder / "run.json").read_text())
    assert (description["seed"], description["versions"]["keras"], description["finished"]) == (
        3,
        keras.__version__,
        True,
    )
    assert description["recipe"]["optimizer class"] == "Ranger"
    logged = EventAccumulator(str(folder / "logs/validation")).Reload().Scalars("miou")
    assert [event.step for event in logged] == [5, 10, 15]
    assert [event.value for event in logged] == pytest.approx(history(folder, "val_miou"))
    assert Image.open(folder / "curves.png").width > 500
    frame = next(small_records.frames("val"))
    wanted = msf.Segmenter(folder)(frame.rgb).overlay()
    np.testing.assert_array_equal(np.asarray(Image.open(folder / "samples.png"))[:, 96:], wanted)
    with pytest.raises(msf.InputError, match=r"started with schedule peak_rate 0\.02, not 0\.5"):
        fit(folder, rate=0.5)


def test_a_resumed_run_keeps_its_best_model_and_its_unstated_seed(fit, tmp_path):
    class Scores(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            logs["val_miou"] = [0.9, 0.2, 0.3][epoch]

    fit(tmp_path / "run", seed=None, epochs=1, extra=[Scores()])
    best, description = (tmp_path / "run/model.keras").read_bytes(), json.loads((tmp_path / "run/run.json").read_text())
    (tmp_path / "run/run.json").write_text(
        json.dumps(description | {"seed": 7, "recipe": description["recipe"] | {"train seed": 7}})
    )
    fit(tmp_path / "run", seed=None, extra=[Scores()])
    assert (history(tmp_path / "run", "val_miou"), (tmp_path / "run/model.keras").read_bytes()) == (
        [0.9, 0.2, 0.3],
        best,
    )
    assert json.loads((tmp_path / "run/run.json").read_text())["seed"] == 7


def fill_the_disk(run):
    def save(path):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    run.model.save = save


def corrupt(run):
    run.model.weights[0].assign(run.model.weights[0] * np.nan)


def overflow_the_step(run):
    run.model.optimizer.learning_rate = np.inf


@pytest.mark.parametrize(
    ("step", "fault", "message"),
    [
        (7, fill_the_disk, "No space left.*Free some"),
        (7, corrupt, "loss became nan at step 7"),
        (10, overflow_the_step, "weights contain NaN or Inf"),
    ],
)
def test_a_fault_stops_the_run_and_keeps_the_last_good_checkpoint(fit, tmp_path, monkeypatch, step, fault, message):
    monkeypatch.setattr(msf.Run, "on_train_batch_begin", at_step(step, fault))
    with pytest.raises(msf.InputError, match=message):
        fit(folder := tmp_path / "run")
    kept = msf.load_model(folder / "checkpoint.keras")
    assert (int(kept.optimizer.iterations), history(folder, "steps"), list(folder.glob(".msf*"))) == (5, [5], [])
    assert all(np.isfinite(weights).all() for weights in (*kept.get_weights(), *msf.load_model(folder).get_weights()))


def test_a_run_without_its_block_shows_how(small_records, tmp_path):
    with pytest.raises(msf.InputError, match=r"with msf\.Run"):
        msf.Run(tmp_path / "run", small_records).on_train_begin()


def test_a_run_that_a_callback_ended_stays_ended_and_its_results_stay(fit, tmp_path):
    for _ in range(2):
        fit(tmp_path / "run", extra=[keras.callbacks.EarlyStopping(min_delta=9)])
        assert history(tmp_path / "run", "steps") == [5, 10]
    (tmp_path / "run/checkpoint.keras").unlink()
    with pytest.raises(msf.InputError, match="no checkpoint"):
        fit(tmp_path / "run")


def test_another_learning_rate_is_refused_rather_than_ignored(small_records, tmp_path):
    def run_cell(rate, **options):
        model = Tiny(small_records.classes)
        model.compile(keras.optimizers.SGD(rate), msf.SegmentationLoss(), **options)
        with msf.Run(tmp_path / "run", small_records) as run:
            model.fit(**run.resume(small_records.batches("train"), small_records.batches("val")), verbose=0)

    run_cell(0.5)
    with pytest.raises(msf.InputError, match=r"learning_rate 0\.5, not 0\.25"):
        run_cell(0.25)
    with pytest.raises(msf.InputError, match="without steps_per_execution"):
        run_cell(0.5, steps_per_execution=2)


@pytest.mark.parametrize(("fraction", "is_kept"), [(0.01, True), (0.9, False)])
def test_a_later_epoch_is_kept_if_only_strokes_score_it_lower(small_records, tmp_path, monkeypatch, fraction, is_kept):
    monkeypatch.setattr(msf.Records, "labelled_fraction", lambda *_: fraction)
    with msf.Run(tmp_path / "run", small_records) as run:
        run.state.best = {"miou": 1.0}
        assert run._is_best({"val_miou": 0.99}) == is_kept
