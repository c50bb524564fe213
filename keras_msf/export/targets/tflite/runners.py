"""LiteRT's two ways to run a model: the interpreter, with any delegate, and `CompiledModel` for GPUs and NPUs."""

import ctypes
import math
import os
from typing import Any

from ai_edge_litert.interpreter import Interpreter, load_delegate

from keras_msf.core import Array, as_input_error
from keras_msf.export.contract import DEFAULT_SIGNATURE

ACCELERATORS = ("gpu", "npu")


def _load_delegate(delegate: Any) -> Any:
    if not isinstance(delegate, str | os.PathLike):
        return delegate
    remedy = f"Give a shared library's path, or one of: {', '.join(ACCELERATORS)}."
    with as_input_error((OSError, ValueError, AttributeError), f"The delegate {delegate} cannot be loaded", remedy):
        # Try it first, because LiteRT prints a traceback for a library that does not open.
        ctypes.CDLL(str(delegate))
        return load_delegate(str(delegate))


def interpreted(content: bytes, threads: int, delegate: Any = None) -> Any:
    """Return the default signature's runner, which also describes its tensors."""
    delegates = [] if delegate is None else [_load_delegate(delegate)]
    interpreter = Interpreter(model_content=content, num_threads=threads, experimental_delegates=delegates)
    return interpreter.get_signature_runner(DEFAULT_SIGNATURE)


class CompiledRunner:
    """A GPU leaves what it cannot run to the CPU. `outputs` are the interpreter's details."""

    def __init__(self, content: bytes, threads: int, accelerator: str, outputs: dict[str, Any]) -> None:
        from ai_edge_litert import compiled_model as litert

        # With the CPU allowed too, a missing NPU would go unnoticed. A missing GPU is an error either way.
        kinds = litert.HardwareAccelerator
        hardware = kinds.NPU if accelerator == "npu" else kinds.GPU | kinds.CPU
        # In float16, a transformer's norms and the weights that fill holes in depth would overflow.
        gpu = litert.GpuOptions(enforce_f32=True)
        options = litert.Options(hardware, cpu_options=litert.CpuOptions(num_threads=threads), gpu_options=gpu)
        self._content, self._details = content, outputs
        self._model = model = litert.CompiledModel.from_buffer(content, options=options)
        names = model.get_signature_list()[DEFAULT_SIGNATURE]
        self._inputs = {name: model.create_input_buffer_by_name(DEFAULT_SIGNATURE, name) for name in names["inputs"]}
        self._outputs = {name: model.create_output_buffer_by_name(DEFAULT_SIGNATURE, name) for name in outputs}

    def __call__(self, **inputs: Array) -> dict[str, Array]:
        for name, buffer in self._inputs.items():
            buffer.write(inputs[name])
        self._model.run_by_name(DEFAULT_SIGNATURE, self._inputs, self._outputs)
        return {
            name: self._outputs[name].read(math.prod(details["shape"]), details["dtype"]).reshape(details["shape"])
            for name, details in self._details.items()
        }
