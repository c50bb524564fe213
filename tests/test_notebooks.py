import nbformat
import pytest
from nbclient import NotebookClient

import keras_msf
from tests.support import ROOT, hub_weights


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebook_runs_and_draws(path, tmp_path, monkeypatch):
    if "preset" in path.stem:
        hub_weights("facebook/dinov2-small")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    notebook = nbformat.read(path, as_version=4)
    (settings,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    settings.source += "\nFRAMES, EPOCHS = 20, 1"
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert keras_msf.load_model(tmp_path / "output/rooms.keras").optimizer.iterations > 0
