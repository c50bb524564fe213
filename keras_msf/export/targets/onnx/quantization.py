"""int8 ONNX as QuantizeLinear and DequantizeLinear pairs with zero points of 0, which is the form that TensorRT takes.

Weights use 7 bits: on x86 without VNNI, sums of two products saturate at 16.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization

from keras_msf.core import Array
from keras_msf.export.contract import batch_of_one
from keras_msf.export.targets.base import ExportJob
from keras_msf.models import Quantization

_MAX_WEIGHT, _MAX_ACTIVATION, _MIN_PEAK = 64, 127, 1e-12


class _DynamicQuantizer:
    """Quantises dense layers, with a scale for each token that is found as the model runs.

    ONNX's DynamicQuantizeLinear has one scale for all tokens, which a few outliers decide, and TensorRT lacks it.
    """

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph, self._weights = graph, {tensor.name: tensor for tensor in graph.initializer}
        self._nodes: list[onnx.NodeProto] = []

    def _constant(self, value: Array | np.generic) -> str:
        name = f"int8/constant_{len(self._weights)}"
        self._weights[name] = numpy_helper.from_array(np.asarray(value), name)
        return name

    def _add(self, operator: str, *inputs: str, **attributes: int | list[int]) -> str:
        name = f"int8/{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))  # type: ignore[arg-type]
        return name

    def _add_dense(self, layers: list[onnx.NodeProto]) -> None:
        """Layers with one input, such as attention's three, become one product."""
        kernels, biases = ([numpy_helper.to_array(self._weights[layer.input[i]]) for layer in layers] for i in (1, 2))
        kernel, x = np.concatenate(kernels, 1), layers[0].input[0]
        scales = np.maximum(np.abs(kernel).max(0), _MIN_PEAK) / np.float32(_MAX_WEIGHT)
        stored = np.rint(kernel / scales).astype(np.int8), scales, np.zeros(len(scales), np.int8)
        weights = self._add("DequantizeLinear", *map(self._constant, stored), axis=1)
        peaks = self._add("ReduceMax", self._add("Abs", x), axes=[1])
        peaks = self._add("Add", peaks, self._constant(np.float32(_MIN_PEAK)))
        step = self._constant(np.float32(1 / _MAX_ACTIVATION)), self._constant(np.int8(0))
        rounded = self._add("DequantizeLinear", self._add("QuantizeLinear", self._add("Div", x, peaks), *step), *step)
        product = self._add("Mul", self._add("MatMul", rounded, weights), peaks)
        result = self._add("Add", product, self._constant(np.concatenate(biases)))
        if len(layers) > 1:
            self._add("Split", result, self._constant(np.array(list(map(len, biases)), np.int64)), axis=1)
        self._nodes[-1].output[:] = [layer.output[0] for layer in layers]

    def _is_dense(self, node: onnx.NodeProto) -> bool:
        is_plain = node.op_type == "Gemm" and not any(map(helper.get_attribute_value, node.attribute))
        return is_plain and len(node.input) == 3 and self._weights.keys() >= set(node.input[1:])

    def run(self) -> None:
        by_input = defaultdict(list)
        for node in filter(self._is_dense, self._graph.node):
            by_input[node.input[0]].append(node)
        for node in self._graph.node:
            if not self._is_dense(node):
                self._nodes.append(node)
            elif layers := by_input.pop(node.input[0], None):
                self._add_dense(layers)
        used = {name for node in self._nodes for name in node.input}
        weights = [tensor for name, tensor in self._weights.items() if name in used]
        graph = self._graph
        graph.CopyFrom(helper.make_graph(self._nodes, graph.name, graph.input, graph.output, weights))


def _write_calibrated(job: ExportJob, model: onnx.ModelProto, path: Path) -> None:
    inputs: Iterator[dict[str, Array]] = (
        batch_of_one(frame.rgb, frame.depth, job.frame_size, job.network.uses_depth) for frame in job.calibration
    )
    # The converter has simplified the graph already, and without this mark a warning asks for that.
    quantization.quant_utils.add_pre_process_metadata(model)
    quantization.quantize_static(
        model,
        path,
        SimpleNamespace(get_next=lambda: next(inputs, None)),
        op_types_to_quantize=["Conv", "Relu", "MaxPool", "Concat"],
        per_channel=True,
        reduce_range=True,
        extra_options={"ActivationSymmetric": True, "QuantizeBias": False},
    )


def write_int8(job: ExportJob, float_model: onnx.ModelProto, path: Path) -> None:
    model = onnx.ModelProto()
    model.CopyFrom(float_model)
    if job.network.quantization is Quantization.STATIC:
        _write_calibrated(job, model, path)
    else:
        _DynamicQuantizer(model.graph).run()
        path.write_bytes(model.SerializeToString())
