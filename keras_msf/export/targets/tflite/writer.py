"""Converting a network to TFLite."""

import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from keras_msf.core import Array, Frame, Size, logger
from keras_msf.export.contract import DEFAULT_SIGNATURE, batch_of_one
from keras_msf.export.graph import save_signatures, single_frame_signature
from keras_msf.export.targets.tflite.flatbuffer import with_one_scale_per_dense_layer
from keras_msf.export.targets.tflite.metadata import write_tflite
from keras_msf.models import Quantization, SegmentationNetwork

_MIN_RANGE = 0.05


def _widen_empty_ranges(calibrated: bytes) -> bytes:
    """A layer that output only zeros would get a scale near 1e-8, on which XNNPACK aborts the process."""
    content = bytearray(calibrated)
    graph = schema.Model.GetRootAs(content).Subgraphs(0)
    for index in range(graph.TensorsLength()):
        measured = graph.Tensors(index).Quantization()
        if measured and measured.MaxLength() == 1:
            # The array is a view of `content`.
            measured.MaxAsNumpy()[0] = max(measured.Max(0), min(measured.Min(0), 0) + _MIN_RANGE)
    return bytes(content)


def _float_nodes(network: SegmentationNetwork, names: Iterable[str]) -> list[str]:
    """Pick the nodes that static quantisation skips: those of `float_layers()`, and all those outside the body.

    The latter handle depth, and 8 bits cannot hold metres or tell NaN from a distance.
    """
    # TensorFlow numbers the scopes of a shared layer's later calls.
    scopes = [re.compile(rf"/{re.escape(layer.name)}(_\d+)?/") for layer in network.float_layers()]
    body = f"/{network.body.name}/"
    return [name for name in names if body not in name or any(scope.search(name) for scope in scopes)]


def converter_for(scratch: Path) -> Any:
    return tf.lite.TFLiteConverter.from_saved_model(str(scratch), signature_keys=[DEFAULT_SIGNATURE])


def calibrated(converter: Any, inputs: list[dict[str, Array]], **options: Any) -> bytes:
    """Quantise statically. `options` are the debugger's, which is the only public way to leave nodes in float."""
    logger.info(f"Calibrating int8 on {len(inputs)} frames.")
    converter.optimizations, converter.representative_dataset = [tf.lite.Optimize.DEFAULT], lambda: inputs
    with warnings.catch_warnings(action="ignore"):
        debugger = tf.lite.experimental.QuantizationDebugger(
            converter=converter,
            debug_dataset=converter.representative_dataset,
            debug_options=tf.lite.experimental.QuantizationDebugOptions(**options),
        )
        debugger.calibrated_model = _widen_empty_ranges(debugger.calibrated_model)
        return debugger.get_nondebug_quantized_model()


class TFLiteWriter:
    """Converts a folded network at one frame size, or None for any. It writes a SavedModel to `scratch` on the way."""

    def __init__(self, network: SegmentationNetwork, frame_size: Size | None, scratch: Path) -> None:
        self._network, self._frame_size, self._scratch = network, frame_size, scratch
        save_signatures(network, {DEFAULT_SIGNATURE: single_frame_signature(network, frame_size)}, scratch)
        self._float_model: bytes = converter_for(scratch).convert()
        self._int8_model: bytes | None = None

    def _write(self, flatbuffer: bytes, path: Path) -> None:
        write_tflite(path, flatbuffer, self._network.info, self._network.known_frames)

    def write_float(self, path: Path) -> None:
        self._write(self._float_model, path)

    def write_int8(self, path: Path, calibration: list[Frame], for_old_runtimes: bool = False) -> None:
        self._int8_model = self._int8_model or self._quantized(calibration)
        self._write(with_one_scale_per_dense_layer(self._int8_model) if for_old_runtimes else self._int8_model, path)

    def _quantized(self, frames: list[Frame]) -> bytes:
        converter, network = converter_for(self._scratch), self._network
        if network.quantization is Quantization.DYNAMIC:
            # It needs no calibration: the activations' ranges are found as the model runs.
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            return converter.convert()
        graph = schema.Model.GetRootAs(self._float_model).Subgraphs(0)
        outputs = (graph.Operators(index).Outputs(0) for index in range(graph.OperatorsLength()))
        skipped = _float_nodes(network, (graph.Tensors(output).Name().decode() for output in outputs))
        size = self._frame_size or network.size
        inputs = [batch_of_one(frame.rgb, frame.depth, size, network.uses_depth) for frame in frames]
        return calibrated(converter, inputs, denylisted_nodes=skipped)
