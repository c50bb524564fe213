"""MATLAB files: the old kind through SciPy, and the HDF5 kind one image at a time."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io

from keras_msf.core.errors import InputError
from keras_msf.core.frame import Array, Size

_FAILURES = (OSError, ValueError, TypeError, LookupError, NotImplementedError, zlib.error, scipy.io.matlab.MatReadError)


@contextmanager
def expecting_official(path: Path) -> Iterator[None]:
    """Turn any failure to find what the official file holds into a message."""
    try:
        yield
    except InputError:
        raise
    except _FAILURES as error:
        raise InputError(f"{path} is damaged, or is not the official file ({error}).", "Download it again.") from error


def variable(path: Path, name: str) -> Any:
    with expecting_official(path):
        return scipy.io.loadmat(path, variable_names=[name], squeeze_me=True)[name]


def length(path: Path, name: str) -> int:
    with expecting_official(path), h5py.File(path) as file:
        return len(file[name])


def image(path: Path, name: str, index: int) -> Array:
    """Return one image of a stack, or of a list of references. MATLAB stores the axes in reverse."""
    with expecting_official(path), h5py.File(path) as file:
        stack = file[name]
        referred = h5py.check_ref_dtype(stack.dtype)
        holder = file[stack[index][0]] if referred else stack
        Size(*holder.shape[-2:]).within_limit()
        return np.ascontiguousarray(holder[() if referred else index].T)
