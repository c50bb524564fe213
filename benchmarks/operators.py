"""Print LiteRT's own profile of a .tflite file: the time of each operator, inside XNNPACK too.

python benchmarks/operators.py FILE [--threads 2] [--runs 20]

The Python package has no profiler, so this calls the C library that ships in it.
"""

import argparse
import ctypes
from pathlib import Path

import ai_edge_litert
import numpy as np
from ai_edge_litert.interpreter import Interpreter

from keras_msf.core.frame import Size
from keras_msf.data.rooms import render_room

LIBRARY = ctypes.CDLL(str(Path(ai_edge_litert.__file__).with_name("libLiteRt.so")))
CPU, ALIGNMENT, MAX_RANK = 1, 64, 8
ELEMENT_TYPES = {"float32": 1, "uint8": 3}
KEEP_PAYLOAD = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)


def call(name: str, *arguments: object) -> None:
    if status := getattr(LIBRARY, f"LiteRt{name}")(*arguments):
        raise SystemExit(f"LiteRt{name} failed with status {status}.")


def create(name: str, *arguments: object) -> ctypes.c_void_p:
    """Call a function whose last argument receives a handle."""
    handle = ctypes.c_void_p()
    call(name, *arguments, ctypes.byref(handle))
    return handle


def tensor_buffer(array: np.ndarray, kept: list[np.ndarray]) -> ctypes.c_void_p:
    """`kept` owns the memory, which XNNPACK needs aligned and may read a little beyond."""
    memory = np.zeros(array.nbytes + 2 * ALIGNMENT, np.uint8)
    kept.append(aligned := memory[-memory.ctypes.data % ALIGNMENT :])
    aligned[: array.nbytes] = array.reshape(-1).view(np.uint8)
    layout = (ctypes.c_int32 * (2 + 2 * MAX_RANK))(ELEMENT_TYPES[array.dtype.name], array.ndim, *array.shape)
    address, length = ctypes.c_void_p(aligned.ctypes.data), ctypes.c_size_t(aligned.nbytes)
    return create("CreateTensorBufferFromHostMemory", layout, address, length, None)


def profile(path: Path, threads: int, runs: int) -> str:
    interpreter = Interpreter(str(path))
    shapes = {tensor["name"]: tensor["shape"] for tensor in interpreter.get_input_details()}
    frame = render_room(0, Size(160, 120)).resized(Size(*shapes["rgb"][2:0:-1].tolist()))
    kept: list[np.ndarray] = []
    inputs = [tensor_buffer(frame.inputs[name][None], kept) for name in shapes]
    outputs = [tensor_buffer(np.zeros(shapes["rgb"][:3], np.uint8), kept) for _ in interpreter.get_output_details()]

    environment, options = create("CreateEnvironment", 0, None), create("CreateOptions")
    call("SetOptionsHardwareAccelerators", options, CPU)
    settings = {b"xnnpack": b"num_threads = %d\n" % threads, b"runtime_options_string": b"enable_profiling = true\n"}
    for name, text in settings.items():
        call("AddOpaqueOptions", options, create("CreateOpaqueOptions", name, text, KEEP_PAYLOAD))
    model = create("CreateCompiledModel", environment, create("CreateModelFromFile", environment, bytes(path)), options)
    buffers = [
        part
        for handles in (inputs, outputs)
        for part in (ctypes.c_size_t(len(handles)), (ctypes.c_void_p * len(handles))(*handles))
    ]
    profiler = create("CompiledModelGetProfiler", model)
    call("RunCompiledModel", model, ctypes.c_size_t(0), *buffers)
    for _ in range(runs):
        call("ResetProfiler", profiler)
        call("StartProfiler", profiler)
        call("RunCompiledModel", model, ctypes.c_size_t(0), *buffers)
        summary = create("GetProfileSummary", profiler, model)
    return ctypes.string_at(summary).decode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--runs", type=int, default=20)
    arguments = parser.parse_args()
    print(profile(arguments.file, arguments.threads, arguments.runs))


if __name__ == "__main__":
    main()
