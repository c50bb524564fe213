import json
import re

import nbformat
import pytest
from nbclient import NotebookClient

import keras_msf
from keras_msf.core import catalog
from tests.support import ROOT, hub_weights

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def outputs_of(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


@pytest.fixture
def execute(tmp_path, monkeypatch):
    """Run a notebook with other parameters, check that it draws, and return what it printed."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    def run(name, parameters="", last_cell=""):
        notebook = nbformat.read(ROOT / f"notebooks/{name}.ipynb", as_version=4)
        (settings,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
        settings.source += f"\n{parameters}"
        notebook.cells.append(nbformat.v4.new_code_cell(last_cell))
        outputs = outputs_of(NotebookClient(notebook).execute(cwd=tmp_path))
        assert any("image/png" in output.get("data", {}) for output in outputs)
        return "".join(output.text for output in outputs if output.get("name") == "stdout")

    return run


@pytest.mark.slow
def test_layers_in_pictures(execute):
    printed = execute("layers_in_pictures")
    assert [float(error) < 1e-5 for error in re.findall(r"Largest error .*: (\S+)", printed)] == [True, True]
    assert int(re.search(r"Haar detail changes by (\d+)%", printed)[1]) > 50
    assert "contourlet detail changes by 0%" in printed


@pytest.mark.slow
def test_train_with_fit(execute, tmp_path):
    execute("train_with_fit", "FRAMES, EPOCHS = 20, 1")
    assert keras_msf.load_model(tmp_path / "output/rooms.keras").optimizer.iterations == 2


@pytest.mark.slow
def test_fine_tune_a_preset(execute, tmp_path):
    hub_weights("facebook/dinov2-small")
    frames = keras_msf.render_rooms(tmp_path / "mine", 10, (64, 48))
    (frames / "depth").rename(tmp_path / "unused")
    execute("fine_tune_a_preset", "SOURCE, DEPTH_UNIT, EPOCHS = 'mine', None, 1")
    model = keras_msf.load_model(tmp_path / "output/fine-tuned.keras")
    assert (model.optimizer.iterations, model.uses_depth, model.classes[-1]) == (1, False, "ball")


@pytest.mark.slow
def test_no_labels_yet(execute, tmp_path):
    hub_weights("facebook/dinov2-small")
    assert "4 frames to label" in execute("no_labels_yet", "ROOMS, FRAMES, EPOCHS = 8, 4, 1")
    assert set(catalog.describe(tmp_path / "output/no-labels/model.keras").classes) == {"drivable", "other", "ball"}


def test_export_and_grpc(execute, demo):
    printed = execute("export_and_grpc", f"MODEL, RECORDS, FRAME_SIZE = {str(demo / 'run')!r}, None, (96, 72)")
    assert printed.count("100% of labels") == 2
    assert "Just ahead: floor" in printed


def test_tflite_on_a_device(execute, demo):
    imported = "import sys; print('imported', {'tensorflow', 'keras', 'matplotlib'} & sys.modules.keys())"
    printed = execute("tflite_on_a_device", f"TFLITE = {str(demo / 'export/model_int8.tflite')!r}", imported)
    assert int(re.search(r"(\d+)% of labels", printed)[1]) >= 99
    assert "imported set()" in printed


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_each_has_a_test_and_stores_pictures_but_no_logs_or_paths(path):
    assert f"test_{path.stem}" in globals()
    outputs = outputs_of(nbformat.read(path, as_version=4))
    pictures = [
        output["data"].pop(kind) for output in outputs for kind in list(output.get("data", ())) if "image" in kind
    ]
    assert pictures
    assert not re.search(r"stderr|\"error\"|[\s\"']/\w+/", json.dumps(outputs))
