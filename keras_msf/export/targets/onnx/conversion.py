"""Converting a network to float ONNX, in operators and types that TensorRT's parser takes."""

import json
import math
import os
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
from keras_msf.export.graph import single_frame_signature
from keras_msf.export.targets.onnx import OPSET
from keras_msf.export.targets.onnx.handlers import HANDLERS
from keras_msf.imaging import fingerprints
from keras_msf.layers.transformer import NORM_EPSILON
from keras_msf.models import SegmentationNetwork

_OUTPUTS = ("labels", "confidence")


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
        node.output[:] = [f"float_{name}" if name in _OUTPUTS else name for name in node.output]
    graph.node.extend(helper.make_node("Cast", [f"float_{name}"], [name], to=TensorProto.UINT8) for name in _OUTPUTS)
    graph.output.sort(key=lambda output: _OUTPUTS.index(output.name))
    del graph.value_info[:]


def convert(network: SegmentationNetwork, frame_size: Size) -> onnx.ModelProto:
    label, specs = single_frame_signature(network, frame_size)
    # Otherwise it copies the whole graph before each of its passes, in case that fails.
    os.environ.setdefault("TF2ONNX_CATCH_ERRORS", "FALSE")
    model, _ = tf2onnx.convert.from_function(
        tf.function(label, autograph=False), specs, OPSET, custom_op_handlers=HANDLERS
    )
    if unknown := sorted({node.op_type for node in model.graph.node if not onnx.defs.has(node.op_type)}):
        raise InputError(f"ONNX lacks this model's {', '.join(unknown)}.", "Replace that, or leave out `onnx=True`.")
    _cast_to_bytes_last(model.graph)
    del model.opset_import[1:]
    model = rewriter.rewrite(onnx.shape_inference.infer_shapes(model), _RULES)
    description = {"info": json.dumps(network.info.to_json()), "trained_on": fingerprints.to_text(network.known_frames)}
    helper.set_model_props(model, description)
    return model
