"""MATLAB files: the old format through SciPy, and the HDF5 format one image at a time.

SciPy and h5py are imported on use, because detecting any folder's layout imports this module.
"""

import zlib
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from keras_msf.core import Array, Size, as_input_error


def expecting_official(path: Path, *more: type[Exception]) -> AbstractContextManager[None]:
    """Turn any failure to find what the official file holds into a message."""
    failures = (OSError, ValueError, TypeError, LookupError, NotImplementedError, zlib.error)
    return as_input_error(failures + more, f"{path} is damaged, or is not the official file", "Download it again.")


def variable(path: Path, name: str) -> Any:
    import scipy.io

    with expecting_official(path, scipy.io.matlab.MatReadError):
        return scipy.io.loadmat(path, variable_names=[name], squeeze_me=True)[name]


def length(path: Path, name: str) -> int:
    import h5py

    with expecting_official(path), h5py.File(path) as file:
        return len(file[name])


def image(path: Path, name: str, index: int) -> Array:
    """Return one image of a stack, or of a list of references. MATLAB stores the axes in reverse."""
    import h5py

    with expecting_official(path), h5py.File(path) as file:
        stack = file[name]
        is_reference = h5py.check_ref_dtype(stack.dtype)
        array = file[stack[index][0]] if is_reference else stack
        Size(*array.shape[-2:]).within_limit()
        return np.ascontiguousarray(array[() if is_reference else index].T)
