"""Reading a YAML file that a user typed. The messages need `errors_at(path)` around them."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from keras_msf.core import InputError
from keras_msf.data.readers.helpers.text_files import read_text

MAX_BYTES = 1_000_000


def read_mapping(path: Path, example: str) -> dict[str, Any]:
    """Return the file's keys and values. Every scalar is text, so a class called `no` or `010` keeps its name."""
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(f"it is over the limit of {MAX_BYTES:,} bytes.")
    try:
        fields = YAML(typ="base", pure=True).load(read_text(path))
    except (YAMLError, RecursionError, TypeError) as error:
        cause = str(error)
        if isinstance(error, MarkedYAMLError) and error.problem_mark:
            cause = f"line {error.problem_mark.line + 1}: {error.problem}"
        hint = "Indent with spaces, and put quotes around a value that starts with * or #."
        raise InputError(f"it is not valid YAML ({cause[:200]}). {hint}") from error
    if not isinstance(fields, dict):
        raise InputError(f"it must hold keys and values, like these:\n{example}")
    return fields
