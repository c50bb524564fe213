"""An export directory: its names, and adding a version to it without losing the one before."""

import filecmp
from pathlib import Path
from typing import Any

from filelock import FileLock

from keras_msf.core import storage
from keras_msf.core.logs import logger
from keras_msf.export.verification import ExportError
from keras_msf.runtime.backends.versions import SAVED_MODEL_FOLDER, check_saved_model_path, versions_in

FORMAT_VERSION = 1
REPORT, FLOAT_FILE, INT8_FILE = "export.json", "model.tflite", "model_int8.tflite"
EARLIER_FOLDER = "earlier"
# It also marks the folder as ours before there is a report.
_LOCK = ".msf-export.lock"


def _next_version(out: Path) -> int:
    """A server would not reload a number that it has seen, so one that was deleted is not used again."""
    earlier = storage.read_json(out / REPORT, FORMAT_VERSION)["files"] if (out / REPORT).exists() else ()
    last = [int(Path(name).name) for name in earlier if name.startswith(f"{SAVED_MODEL_FOLDER}/")]
    return max([0, *last, *versions_in(out / SAVED_MODEL_FOLDER), *versions_in(out / EARLIER_FOLDER)]) + 1


def check_folder(out: Path) -> None:
    """Find any fault, such as a damaged report, before the work and not after it."""
    check_saved_model_path(out)
    if not (out / _LOCK).exists():
        storage.check_output_folder(out, REPORT)
    _next_version(out)


def check_int8_can_be_absent(out: Path) -> None:
    if (out / INT8_FILE).exists():
        raise ExportError(
            f"Without records, {out / INT8_FILE} would be left from another model. Give --records, or remove it."
        )


def _keep_earlier_files(staging: Path, out: Path, version: int) -> None:
    present = [name for name in (FLOAT_FILE, INT8_FILE) if (out / name).exists()]
    if all(filecmp.cmp(out / name, staging / name, shallow=False) for name in present):
        return
    (kept := out / EARLIER_FOLDER / str(version)).mkdir(parents=True, exist_ok=True)
    for name in (name for name in (*present, REPORT) if (out / name).exists()):
        (out / name).rename(kept / name)
    logger.info(f"The earlier TFLite files are now in {kept}.")


def put_in_place(staging: Path, out: Path, report: dict[str, Any]) -> None:
    """Of two exports at once, each gets a version, and the later has the TFLite files and the report."""
    with FileLock(out / _LOCK):
        if not (staging / INT8_FILE).exists():
            check_int8_can_be_absent(out)
        number = _next_version(out)
        version, files = f"{SAVED_MODEL_FOLDER}/{number}", report["files"]
        report["files"] = {version if name == SAVED_MODEL_FOLDER else name: check for name, check in files.items()}
        # Before anything moves, since the disk may be full.
        storage.write_json(staging / REPORT, report)
        (out / SAVED_MODEL_FOLDER).mkdir(exist_ok=True)
        _keep_earlier_files(staging, out, number - 1)
        (staging / SAVED_MODEL_FOLDER).rename(out / version)
        for name in (*files.keys() - {SAVED_MODEL_FOLDER}, REPORT):
            (staging / name).replace(out / name)
