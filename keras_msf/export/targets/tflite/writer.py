"""Converting a network to TFLite."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from keras_msf.core import Array, Frame, Size, logger
from keras_msf.export.contract import DEFAULT_SIGNATURE, batch_of_one
from keras_msf.export.graph import frame_specs, label_frames, save_signatures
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


class TFLiteWriter:
    """Converts a folded network at one frame size. It writes an intermediate SavedModel to `scratch`."""

    def __init__(self, network: SegmentationNetwork, frame_size: Size, scratch: Path) -> None:
        self._network, self._frame_size, self._scratch = network, frame_size, scratch
        specs = frame_specs(network.uses_depth, 1, frame_size)

        def label(*planes: tf.Tensor) -> dict[str, tf.Tensor]:
            # `_float_nodes` looks for `/body/`, so the body's scope must be inside another.
            with tf.name_scope(network.name):
                return label_frames(network, dict(zip(specs, planes, strict=True)))

        logger.info(f"Converting to TFLite for {frame_size} frames.")
        save_signatures(network, {DEFAULT_SIGNATURE: (label, specs.values())}, scratch)
        self._float_model: bytes = self._converter().convert()

    def _converter(self) -> Any:
        return tf.lite.TFLiteConverter.from_saved_model(str(self._scratch), signature_keys=[DEFAULT_SIGNATURE])

    def _write(self, flatbuffer: bytes, path: Path) -> None:
        write_tflite(path, flatbuffer, self._network.info, self._network.known_frames)

    def write_float(self, path: Path) -> None:
        self._write(self._float_model, path)

    def write_int8(self, path: Path, calibration: list[Frame]) -> None:
        """Dynamic quantization needs no calibration: it picks the activations' ranges as the model runs."""
        converter = self._converter()
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        is_static = self._network.quantization is Quantization.STATIC
        self._write(self._calibrated(converter, calibration) if is_static else converter.convert(), path)

    def _float_nodes(self) -> list[str]:
        """Name the operators of `float_layers()`, at any depth in the body, and all those outside the body.

        The latter handle depth, and 8 bits cannot hold metres or tell NaN from a distance.
        """
        # TensorFlow numbers the scopes of a shared layer's later calls.
        scopes = [re.compile(rf"/{re.escape(layer.name)}(_\d+)?/") for layer in self._network.float_layers()]
        body = f"/{self._network.body.name}/"
        graph = schema.Model.GetRootAs(self._float_model).Subgraphs(0)
        outputs = (graph.Operators(index).Outputs(0) for index in range(graph.OperatorsLength()))
        names = (graph.Tensors(output).Name().decode() for output in outputs)
        return [name for name in names if body not in name or any(scope.search(name) for scope in scopes)]

    def _calibrated(self, converter: Any, frames: list[Frame]) -> bytes:
        def inputs() -> Iterator[dict[str, Array]]:
            return (
                batch_of_one(frame.rgb, frame.depth, self._frame_size, self._network.uses_depth) for frame in frames
            )

        logger.info(f"Calibrating int8 on {len(frames)} training frames.")
        converter.representative_dataset = inputs
        # The debugger is the converter's only public way to leave chosen nodes in float.
        options = tf.lite.experimental.QuantizationDebugOptions(denylisted_nodes=self._float_nodes())
        with warnings.catch_warnings(action="ignore"):
            debugger = tf.lite.experimental.QuantizationDebugger(
                converter=converter, debug_dataset=inputs, debug_options=options
            )
            debugger.calibrated_model = _widen_empty_ranges(debugger.calibrated_model)
            return debugger.get_nondebug_quantized_model()
