"""The numbered SavedModel folders of an export, as TF Serving finds them."""

from pathlib import Path

from keras_msf.frames.errors import InputError

SAVED_MODEL_FOLDER = "saved_model"


def versions_in(base: Path) -> dict[int, Path]:
    children = base.iterdir() if base.is_dir() else ()
    return {int(child.name): child for child in children if child.name.isdecimal()}


def check_saved_model_path(path: Path) -> None:
    if set(str(path)) & set("[*?"):
        raise InputError(f"TensorFlow reads [, * and ? in a SavedModel's path as a pattern. Rename {path}.")


def find_saved_model(path: Path) -> Path | None:
    """Return the SavedModel that `path` is, or the newest of an export directory or a base path."""
    versions = versions_in(path / SAVED_MODEL_FOLDER) or versions_in(path)
    candidates = [path, versions[max(versions)]] if versions else [path]
    return next((folder for folder in candidates if (folder / "saved_model.pb").is_file()), None)
