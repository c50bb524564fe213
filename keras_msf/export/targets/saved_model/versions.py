"""The numbered SavedModel folders of an export, as TF Serving finds them."""

from pathlib import Path

from keras_msf.core import InputError

SAVED_MODEL_FOLDER = "saved_model"
GRAPH_FILE = "saved_model.pb"


def versions_in(base: Path) -> dict[int, Path]:
    children = base.iterdir() if base.is_dir() else ()
    return {int(child.name): child for child in children if child.name.isdecimal()}


def check_saved_model_path(path: Path) -> None:
    if set(str(path)) & set("[*?"):
        raise InputError(f"TensorFlow treats [, * and ? in a SavedModel's path as a pattern. Rename {path}.")


def find_versions(path: Path) -> dict[int, Path]:
    """Return the SavedModel that `path` is, or the versions of an export directory or a base path."""
    if (path / GRAPH_FILE).is_file():
        return {int(path.name) if path.name.isdecimal() else 1: path}
    return versions_in(path / SAVED_MODEL_FOLDER) or versions_in(path)


def find_saved_model(path: Path) -> Path | None:
    """Return the newest version, if it is a SavedModel."""
    versions = find_versions(path)
    return newest if versions and ((newest := versions[max(versions)]) / GRAPH_FILE).is_file() else None
