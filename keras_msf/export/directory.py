"""Adding an export to a directory without losing the one before."""

import filecmp
from collections.abc import Collection
from pathlib import Path
from typing import Any

from filelock import FileLock

from keras_msf.core import InputError, ModelInfo, logger, storage
from keras_msf.export.report import REPORT, read_report
from keras_msf.export.targets import TARGETS
from keras_msf.export.targets.base import ExportTarget
from keras_msf.export.targets.saved_model.versions import SAVED_MODEL_FOLDER, check_saved_model_path, versions_in

EARLIER_FOLDER = "earlier"
# It also marks the folder as ours before there is a report.
_LOCK = ".msf-export.lock"


def _next_version(out: Path) -> int:
    """Never reuse a deleted version's number, because a server that has seen it would not load it again."""
    last = [int(Path(name).name) for name in read_report(out)["files"] if name.startswith(f"{SAVED_MODEL_FOLDER}/")]
    return max([0, *last, *versions_in(out / SAVED_MODEL_FOLDER), *versions_in(out / EARLIER_FOLDER)]) + 1


def check_folder(out: Path) -> None:
    """Refuse an unusable folder, such as one with a damaged report, before the slow work."""
    check_saved_model_path(out)
    if not (out / _LOCK).exists():
        storage.check_output_folder(out, REPORT)
    _next_version(out)


def _unversioned_files(out: Path) -> list[str]:
    names = (target.file_name for target in TARGETS)
    return [name for name in names if name != SAVED_MODEL_FOLDER and (out / name).exists()]


def chosen_targets(out: Path, info: ModelInfo, **options: bool) -> list[ExportTarget]:
    """Return the formats that every export has, those asked for, and those that `out` holds from an earlier model."""
    held = {target.option for target in TARGETS if (out / target.file_name).exists()}
    targets = [target for target in TARGETS if not target.option or options.get(target.option) or target.option in held]
    for target in targets:
        try:
            target.check(info)
        except InputError as error:
            if options.get(str(target.option)):
                raise
            paths = (out / other.file_name for other in targets if other.option == target.option)
            present = " and ".join(str(path) for path in paths if path.exists())
            remedy = f"{error.remedy} Or remove {present}, which would be left from another model."
            raise InputError(error.fault, remedy) from error
    return targets


def check_no_stale_files(out: Path, new_files: Collection[str]) -> None:
    for name in _unversioned_files(out):
        if name not in new_files:
            raise InputError(
                f"Without records, {out / name} would be left from another model. Give `records=`, or remove it."
            )


def _keep_earlier_files(staging: Path, out: Path, version: int) -> None:
    present = _unversioned_files(out)
    if all(filecmp.cmp(out / name, staging / name, shallow=False) for name in present):
        return
    kept = out / EARLIER_FOLDER / str(version)
    kept.mkdir(parents=True, exist_ok=True)
    for name in (*present, REPORT):
        if (out / name).exists():
            (out / name).rename(kept / name)
    logger.info(f"Moved the earlier {', '.join(present)} to {kept}.")


def put_in_place(staging: Path, out: Path, report: dict[str, Any]) -> None:
    """Move checked files into `out`. Concurrent exports each get a version, and the last one's other files stay."""
    with FileLock(out / _LOCK):
        files = report["files"]
        check_no_stale_files(out, files)
        number = _next_version(out)
        version = f"{SAVED_MODEL_FOLDER}/{number}"
        report["files"] = {version if name == SAVED_MODEL_FOLDER else name: check for name, check in files.items()}
        # Before anything moves, since the disk may be full.
        storage.write_json(staging / REPORT, report)
        (out / SAVED_MODEL_FOLDER).mkdir(exist_ok=True)
        _keep_earlier_files(staging, out, number - 1)
        (staging / SAVED_MODEL_FOLDER).rename(out / version)
        for name in (*_unversioned_files(staging), REPORT):
            (staging / name).replace(out / name)
