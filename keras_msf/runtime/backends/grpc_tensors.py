"""Converting between NumPy arrays and TF Serving's tensor messages."""

import math
from typing import Any

import numpy as np

from keras_msf.core import Array
from keras_msf.core.frame import MAX_PIXELS

_STRING, _UINT8 = 7, 4
_TYPE_NUMBERS = {"float32": 1, "int32": 3, "uint8": _UINT8}


def fill_tensor(tensor: Any, value: Array | list[bytes]) -> None:
    if isinstance(value, list):
        tensor.dtype = _STRING
        tensor.string_val.extend(value)
    else:
        tensor.dtype, tensor.tensor_content = _TYPE_NUMBERS[value.dtype.name], value.tobytes()
    for size in (len(value),) if isinstance(value, list) else value.shape:
        tensor.tensor_shape.dim.add(size=size)


def read_tensor(tensor: Any) -> Any:
    """Return a list of bytes, or a uint8 array from either of the encodings that TF Serving answers in."""
    if tensor.dtype == _STRING:
        return list(tensor.string_val)
    shape = [dimension.size for dimension in tensor.tensor_shape.dim]
    if tensor.dtype != _UINT8 or not 0 < (count := math.prod(shape)) <= MAX_PIXELS:
        raise ValueError(f"a tensor of type {tensor.dtype} and shape {shape} is not a label map")
    if content := tensor.tensor_content:
        return np.frombuffer(content, np.uint8).reshape(shape).copy()
    # In a varint, a value from 128 up is that byte followed by a 1. So drop each byte that follows one from 128 up.
    varints = np.frombuffer(b"".join(tensor.int_val) or b"\0", np.uint8)
    values = varints[np.concatenate([[True], varints[:-1] < 128])]
    # TensorFlow leaves out repeats of the last value.
    return np.pad(values, (0, count - len(values)), "edge").reshape(shape)
