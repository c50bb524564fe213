"""Edits to a converted model, for programs and runtimes other than ours."""

import copy
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from keras_msf.core import Array, InputError, ModelInfo
from keras_msf.export.targets.tflite.standard_metadata import TENSORS, model_metadata

_MIN_RUNTIME, _STANDARD_METADATA = b"min_runtime_version", b"TFLITE_METADATA"
# The last tflite-runtime package, and its version of FULLY_CONNECTED with int8 weights and float inputs.
_OLD_RUNTIME, _OLD_DENSE_VERSION = b"2.14.0", 9
_ALIGNMENT = 16


def min_runtime_version(content: bytes) -> str:
    model = schema.Model.GetRootAs(content)
    (entry,) = (entry for entry in map(model.Metadata, range(model.MetadataLength())) if entry.Name() == _MIN_RUNTIME)
    return model.Buffers(entry.Buffer()).DataAsNumpy().tobytes().rstrip(b"\0").decode()


class _AlignedBuffer(schema.BufferT):
    """Python's flatbuffers ignore the schema's alignment, which runtimes need to use weights in place."""

    def Pack(self, builder: Any) -> int:  # noqa: N802
        builder.Prep(_ALIGNMENT, 0 if self.data is None else len(self.data))
        return super().Pack(builder)


def _packed(model: schema.ModelT) -> bytes:
    model.buffers = [_AlignedBuffer(buffer.data) for buffer in model.buffers]
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def _add_buffer(model: schema.ModelT, content: bytes) -> int:
    model.buffers.append(schema.BufferT(np.frombuffer(content, np.uint8)))
    return len(model.buffers) - 1


def _add_tensor(model: schema.ModelT, name: bytes, shape: list[int], value: Array | None = None) -> int:
    buffer = 0 if value is None else _add_buffer(model, value.astype("<f4").tobytes())
    model.subgraphs[0].tensors.append(schema.TensorT(shape, schema.TensorType.FLOAT32, buffer, name))
    return len(model.subgraphs[0].tensors) - 1


def _scale_outputs(model: schema.ModelT, dense: schema.OperatorT, scales: Array) -> schema.OperatorT:
    """Divide a dense layer's bias by `scales`, and return the operator that multiplies its output by them."""
    tensors, (result,) = model.subgraphs[0].tensors, dense.outputs
    name, width = tensors[result].name, [len(scales)]
    if dense.inputs[2] >= 0:
        bias = np.frombuffer(model.buffers[tensors[dense.inputs[2]].buffer].data, "<f4")
        dense.inputs[2] = _add_tensor(model, name + b"/bias", width, bias / scales)
    dense.outputs = [_add_tensor(model, name + b"/unscaled", tensors[result].shape)]
    options = schema.MulOptionsT(dense.builtinOptions.fusedActivationFunction)
    dense.builtinOptions.fusedActivationFunction = schema.ActivationFunctionType.NONE
    code = [code.builtinCode for code in model.operatorCodes].index(schema.BuiltinOperator.MUL)
    inputs = [*dense.outputs, _add_tensor(model, name + b"/scales", width, scales)]
    return schema.OperatorT(code, inputs, [result], schema.BuiltinOptions.MulOptions, options)


def with_one_scale_per_dense_layer(content: bytes) -> bytes:
    """Older runtimes lack a scale for each output channel. A multiplication after the layer computes the same."""
    model = flatbuffer_utils.read_model_from_bytearray(content)
    graph, operators = model.subgraphs[0], []
    for operator in graph.operators:
        operators.append(operator)
        code = model.operatorCodes[operator.opcodeIndex]
        if code.builtinCode != schema.BuiltinOperator.FULLY_CONNECTED or code.version <= _OLD_DENSE_VERSION:
            continue
        found = graph.tensors[operator.inputs[1]].quantization
        if found and np.size(found.scale) > 1:
            operators.append(_scale_outputs(model, operator, np.array(found.scale)))
            found.scale, found.zeroPoint = [1.0], [0]
    if len(operators) > len(graph.operators):
        graph.operators = operators
        for code in model.operatorCodes:
            if code.builtinCode == schema.BuiltinOperator.FULLY_CONNECTED:
                code.version = _OLD_DENSE_VERSION
        next(entry for entry in model.metadata if entry.name == _MIN_RUNTIME).buffer = _add_buffer(model, _OLD_RUNTIME)
    return _packed(model)


def without_float_ends(content: bytes) -> bytes:
    """Remove the operators that quantise the inputs and dequantise the outputs, which then are int8 themselves."""
    model = flatbuffer_utils.read_model_from_bytearray(content)
    graph, renamed, operators = model.subgraphs[0], {}, []
    for operator in graph.operators:
        code, (source, *_), (result, *_) = (
            model.operatorCodes[operator.opcodeIndex].builtinCode,
            operator.inputs,
            operator.outputs,
        )
        if code == schema.BuiltinOperator.QUANTIZE and source in graph.inputs:
            renamed[result] = source
        elif code == schema.BuiltinOperator.DEQUANTIZE and result in graph.outputs:
            renamed[source] = result
        else:
            operators.append(operator)
    for inner, end in renamed.items():
        graph.tensors[end] = copy.copy(graph.tensors[inner])
    for operator in operators:
        operator.inputs, operator.outputs = (
            [renamed.get(i, i) for i in ids] for ids in (operator.inputs, operator.outputs)
        )
        is_float = graph.tensors[operator.outputs[0]].type == schema.TensorType.FLOAT32
        if is_float and model.operatorCodes[operator.opcodeIndex].builtinCode != schema.BuiltinOperator.DEQUANTIZE:
            name = graph.tensors[operator.outputs[0]].name.decode()
            raise InputError(f"The converter cannot make {name} 8-bit.", "Replace that layer, or leave out `npu=True`.")
    graph.operators = operators
    return _packed(model)


def described(content: bytes, info: ModelInfo) -> bytes:
    """Name and order the inputs and outputs as the signature does, since C takes them by index, and add metadata."""
    model = flatbuffer_utils.read_model_from_bytearray(content)
    graph, (signature,) = model.subgraphs[0], model.signatureDefs
    names = []
    for entries, indices in ((signature.inputs, graph.inputs), (signature.outputs, graph.outputs)):
        entries.sort(key=lambda entry: list(TENSORS).index(entry.name.decode()))
        indices[:] = [entry.tensorIndex for entry in entries]
        names.append([entry.name.decode() for entry in entries])
        for entry in entries:
            graph.tensors[entry.tensorIndex].name = entry.name
    model.metadata.append(schema.MetadataT(_STANDARD_METADATA, _add_buffer(model, model_metadata(info, *names))))
    return _packed(model)
