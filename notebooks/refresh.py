"""Run the notebooks in order, and store their outputs without the libraries' logs.

python notebooks/refresh.py [NAME...]
"""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

FOLDER = Path(__file__).resolve().parent
NAMES = (
    "layers_in_pictures",
    "train_with_fit",
    "fine_tune_a_preset",
    "no_labels_yet",
    "export_and_grpc",
    "tflite_on_a_device",
)

for name in sys.argv[1:] or NAMES:
    path = FOLDER / f"{name}.ipynb"
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, record_timing=False, coalesce_streams=True).execute(cwd=FOLDER)
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    nbformat.write(notebook, path)
