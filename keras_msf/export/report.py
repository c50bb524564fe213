"""`export.json`: which model was exported, and how each file compares with Keras."""

from pathlib import Path
from typing import Any

from keras_msf.core import storage

FORMAT_VERSION = 1
REPORT = "export.json"


def read_report(folder: Path) -> dict[str, Any]:
    """Return an export directory's report. Before the first export, it lists no files."""
    return storage.read_json(folder / REPORT, FORMAT_VERSION) if (folder / REPORT).exists() else {"files": {}}
