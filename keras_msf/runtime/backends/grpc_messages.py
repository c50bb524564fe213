"""The few of TF Serving's messages that a client needs. The official ones import all of TensorFlow."""

import math
from typing import Any

import numpy as np

from keras_msf.core import protos
from keras_msf.core.frame import MAX_PIXELS, Array

_STRING, _UINT8 = 7, 4
_TYPE_NUMBERS = {"float32": 1, "int32": 3, "uint8": _UINT8}

messages = protos.define(
    {
        "Dim": {"size": (1, "int64")},
        "Shape": {"dim": (2, "repeated Dim")},
        "Tensor": {
            "dtype": (1, "int32"),
            "tensor_shape": (2, "Shape"),
            "tensor_content": (4, "bytes"),
            # Packed integers look like bytes on the wire, and NumPy unpacks those far faster than Python could.
            "int_val": (7, "repeated bytes"),
            "string_val": (8, "repeated bytes"),
        },
        "Version": {"value": (1, "int64")},
        "ModelSpec": {
            "name": (1, "string"),
            "version": (2, "Version"),
            "signature_name": (3, "string"),
            "version_label": (4, "string"),
        },
        "PredictRequest": {
            "model_spec": (1, "ModelSpec"),
            "inputs": (2, "map Tensor"),
            "output_filter": (3, "repeated string"),
        },
        "PredictResponse": {"outputs": (1, "map Tensor"), "model_spec": (2, "ModelSpec")},
    }
)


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
        raise ValueError(f"a tensor of type {tensor.dtype} and shape {shape} is no map of labels")
    if content := tensor.tensor_content:
        return np.frombuffer(content, np.uint8).reshape(shape).copy()
    # From 128 a value takes a second byte, which is always 1. Its first byte then happens to be the value itself.
    code = np.frombuffer(b"".join(tensor.int_val) or b"\0", np.uint8)
    values = code[np.concatenate([[True], code[:-1] < 128])]
    # The last value stands for any that are left out.
    return np.pad(values, (0, count - len(values)), "edge").reshape(shape)
