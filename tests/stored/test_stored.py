"""What users stored with 0.4.0 opens, gives the same labels, resumes and exports. The archive is never rewritten."""

import json
import lzma
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import keras_msf as msf
from keras_msf.serving.server import Server
from tests.support import cli, history

pytestmark = pytest.mark.slow

NETWORKS = ["msfnet-fast", "msfnet-large", "msfnet", "rt-segnet", "segnet"]
RUNS = {
    "finished": "--init models/msfnet-fast.keras --steps 60 --views 2 --train-on-val",
    "interrupted-fast": "--init models/msfnet-fast.keras --steps 70 --views 2",
    "interrupted-rt-segnet": "--init models/rt-segnet.keras --steps 12 --optimizer adamw",
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    # Not tarfile's own "r|xz", which is very slow on data that compresses this well.
    with lzma.open(Path(__file__).with_name("0.4.0.tar.xz")) as file, tarfile.open(None, "r|", file) as archive:
        archive.extractall(folder, filter="data")
    # A run names its records by their full path.
    for path in folder.glob("runs/*/run.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"records": str(folder / "records")}))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        yield folder
    shutil.rmtree(folder)


def agreement(model, name):
    segmenter, wanted = msf.Segmenter(model), np.load("labels.npz")[name]
    assert len(np.unique(wanted)) > 1
    return np.mean([segmenter.label(f.rgb, f.depth).labels for f in msf.Records("records").frames("test")] == wanted)


def train(name, out):
    """Repeat the command that started it, except for one run, which needs no flags."""
    flags = [] if name == "interrupted-fast" else ["--precision", "float32", *RUNS[name].split()]
    return cli("train", "records", "--out", out, *flags)


@pytest.mark.parametrize(
    "name",
    [
        *(f"models/{name}.keras" for name in NETWORKS),
        *(f"runs/{name}" for name in RUNS),
        "export",
        "export/model.tflite",
    ],
)
def test_each_model_gives_its_labels(stored, name):
    # Rounding may flip one of SegNet's pooling indices.
    assert agreement(name, name) > (0.98 if name == "models/segnet.keras" else 0.999)


def test_the_int8_file_and_the_served_model_give_their_labels(stored):
    # Processors differ in their int8 arithmetic.
    assert agreement("export/model_int8.tflite", "export/model_int8.tflite") > 0.97
    with Server(stored / "export", port=0) as server:
        assert agreement(server.url, "export") > 0.999
        assert msf.evaluate(msf.Segmenter(server.url), msf.Records("records"))["frames"] == 2


def test_a_compiled_model_keeps_its_optimiser(stored):
    assert int(msf.load_model("models/rt-segnet.keras").optimizer.iterations) == 120


@pytest.mark.parametrize(("name", "stopped", "steps"), [("interrupted-fast", 65, 70), ("interrupted-rt-segnet", 6, 12)])
def test_an_interrupted_run_resumes(stored, tmp_path, name, stopped, steps):
    run = shutil.copytree(f"runs/{name}", tmp_path / "run")
    before, done = history(run, "loss"), train(name, run)
    assert f"Resuming at step {stopped}:" in done.stderr
    # Cached features of 0.4.0 are computed again, and no view may be lost by that.
    description = json.loads((run / "run.json").read_text())
    assert description["views"] == description["recipe"]["views"]
    assert (history(run, "steps")[-1], history(run, "loss")[: len(before)]) == (steps, before)
    assert history(run, "loss")[-1] < 1.2 * before[-1]
    scores = msf.evaluate(msf.Segmenter(run), msf.Records("records"), "val")
    assert json.loads((run / "run.json").read_text())["best"]["miou"] == pytest.approx(scores["miou"], abs=0.005)


def test_a_finished_run_stays_as_it_is_and_is_not_scored_on_its_frames(stored):
    before = Path("runs/finished/model.keras").read_bytes()
    assert "has already finished" in train("finished", "runs/finished").stderr
    assert Path("runs/finished/model.keras").read_bytes() == before
    with pytest.raises(msf.InputError, match="trained on every val frame"):
        msf.evaluate(msf.Segmenter("runs/finished"), msf.Records("records"), "val")


def test_a_stored_run_exports_into_a_stored_export(stored, tmp_path):
    out = shutil.copytree("export", tmp_path / "export")
    report = msf.export_model("runs/interrupted-rt-segnet", out, max_int8_loss=10)
    assert list(report["files"]) == ["saved_model/2", "model.tflite", "model_int8.tflite"]
    assert agreement(out / "model.tflite", "runs/interrupted-rt-segnet") > 0.999
    assert agreement(out / "saved_model/1", "export") > 0.999
    assert (out / "earlier/1/model_int8.tflite").read_bytes() == Path("export/model_int8.tflite").read_bytes()


def test_preparing_stored_records_again_changes_nothing(stored, tmp_path):
    folder = shutil.copytree("records", tmp_path / "records")
    assert msf.prepare("rooms", folder, "mm").manifest == msf.Records("records").manifest


def test_a_stored_run_knows_its_frames_after_its_records_have_grown(stored, tmp_path):
    records, run = (shutil.copytree(name, tmp_path / Path(name).name) for name in ("records", "runs/finished"))
    description = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(description | {"records": str(records)}))
    grown = msf.prepare(msf.render_rooms(tmp_path / "rooms", 40, (64, 48)), records, "mm")
    segmenter = msf.Segmenter(run)
    assert (
        sum(msf.evaluate(segmenter, grown, split, include_trained=True)["trained_frames"] for split in grown.splits)
        == 18
    )
