"""Converting a network to float ONNX, in operators and types that TensorRT's parser takes."""

import gc
import math
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import tensorflow as tf
import tf2onnx
from onnx import TensorProto, helper
from onnxscript import rewriter
from onnxscript.rewriter.pattern import RewriteRule, RewriteRuleSet

from keras_msf.core import InputError, Size
from keras_msf.export.graph import description_of, single_frame_signature
from keras_msf.export.targets.onnx import OPSET, OUTPUTS
from keras_msf.export.targets.onnx.handlers import HANDLERS
from keras_msf.layers.transformer import NORM_EPSILON
from keras_msf.models import SegmentationNetwork


def _traced_norm(op: Any, x: Any) -> Any:
    centred = op.Sub(x, op.ReduceMean(x, axes=[1]))
    variance = op.ReduceMean(op.Mul(centred, centred), axes=[1])
    return op.Mul(centred, op.Reciprocal(op.Sqrt(op.Add(variance, NORM_EPSILON))))


def _layer_norm(op: Any, x: Any) -> Any:
    """One kernel, which TensorRT also knows to keep out of float16."""
    gain = op.Constant(value=ir.tensor(np.ones(x.shape[1], np.float32)))
    return op.LayerNormalization(x, gain, axis=-1, epsilon=NORM_EPSILON)


def _traced_gelu(op: Any, x: Any) -> Any:
    return op.Mul(op.Mul(x, 0.5), op.Add(op.Erf(op.Mul(x, math.sqrt(0.5))), 1.0))


def _fusable_gelu(op: Any, x: Any) -> Any:
    """The order of operations that runtimes recognise, and run as one kernel."""
    root, one, half = (op.Constant(value=ir.tensor(np.float32(value))) for value in (math.sqrt(2), 1, 0.5))
    return op.Mul(op.Mul(x, op.Add(op.Erf(op.Div(x, root)), one)), half)


_RULES = RewriteRuleSet(
    [
        RewriteRule(_traced_norm, _layer_norm, lambda _, x: x.shape is not None and len(x.shape) == 2),
        RewriteRule(_traced_gelu, _fusable_gelu),
    ],
    commute=True,
)


def _cast_to_bytes_last(graph: onnx.GraphProto) -> None:
    """TensorRT takes uint8 only as an input or output. After our casts to it, pixels are only moved."""
    for node in graph.node:
        if node.op_type == "Cast" and node.attribute[0].i == TensorProto.UINT8:
            node.attribute[0].i = TensorProto.FLOAT
        node.output[:] = [f"float_{name}" if name in OUTPUTS else name for name in node.output]
    graph.node.extend(helper.make_node("Cast", [f"float_{name}"], [name], to=TensorProto.UINT8) for name in OUTPUTS)
    graph.output.sort(key=lambda output: OUTPUTS.index(output.name))
    del graph.value_info[:]


def _translated(network: SegmentationNetwork, frame_size: Size) -> onnx.ModelProto:
    """The steps of tf2onnx's `from_function`, in half its memory and time."""
    label, specs = single_frame_signature(network, frame_size)
    traced = tf.function(label, autograph=False).get_concrete_function(*specs)
    ends = [tensor.name for tensor in traced.inputs[: len(specs)]], [tensor.name for tensor in traced.outputs]
    with tf.device("CPU"):
        frozen = tf2onnx.tf_loader.from_function(traced, *ends)
    with tf.Graph().as_default() as source:
        tf.import_graph_def(frozen, name="")
        graph = tf2onnx.tfonnx.process_tf_graph(
            source,
            continue_on_error=True,
            opset=OPSET,
            custom_op_handlers=HANDLERS,
            input_names=ends[0],
            output_names=ends[1],
            tensors_to_rename=tf2onnx.convert.tensor_names_from_structed(traced, *ends),
        )
    # Each pass would copy the weights into protocol buffers that never shrink. `make_model` does that once more.
    graph.update_proto = lambda: None
    tf2onnx.optimizer.optimize_graph(graph, catch_errors=False)
    del graph.update_proto
    return graph.make_model("keras_msf")


def convert(network: SegmentationNetwork, frame_size: Size) -> onnx.ModelProto:
    model = _translated(network, frame_size)
    # tf2onnx's graph is full of cycles, and holds several copies of the weights.
    gc.collect()
    if unknown := sorted({node.op_type for node in model.graph.node if not onnx.defs.has(node.op_type)}):
        raise InputError(f"ONNX lacks this model's {', '.join(unknown)}.", "Replace that, or leave out `onnx=True`.")
    _cast_to_bytes_last(model.graph)
    del model.opset_import[1:]
    model = rewriter.rewrite(onnx.shape_inference.infer_shapes(model), _RULES)
    helper.set_model_props(model, description_of(network))
    return model
