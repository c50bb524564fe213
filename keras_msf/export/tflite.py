"""Float and int8 `.tflite` files."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from keras_msf import layers
from keras_msf.core.frame import Array, Frame, Size
from keras_msf.models import SegmentationNetwork
from keras_msf.runtime.backends.signature import frame_specs, label_frames
from keras_msf.runtime.backends.tflite_file import write_tflite

_NARROWEST_RANGE = 0.05
# Their sub-bands would be rounded many times over, and they are a small part of the work.
_FLOAT_LAYERS = (layers.WaveletFusion, layers.DWTBlock, layers.NSCTPooling)


def _widen_silent_ranges(calibrated: bytes) -> bytes:
    """A layer that gave only zeros would get a scale near 1e-8, on which XNNPACK aborts the process."""
    content = bytearray(calibrated)
    graph = schema.Model.GetRootAs(content).Subgraphs(0)
    for index in range(graph.TensorsLength()):
        measured = graph.Tensors(index).Quantization()
        if measured and measured.MaxLength() == 1:
            # The array is a view of `content`.
            measured.MaxAsNumpy()[0] = max(measured.Max(0), min(measured.Min(0), 0) + _NARROWEST_RANGE)
    return bytes(content)


class TFLiteWriter:
    """Converts a folded network at one frame size. `scratch` is a path that it may fill."""

    def __init__(self, network: SegmentationNetwork, frame_size: Size, scratch: Path) -> None:
        self._network, self._frame_size, self._scratch = network, frame_size, scratch
        specs = frame_specs(network.uses_depth, 1, frame_size)

        def label(*planes: tf.Tensor) -> dict[str, tf.Tensor]:
            # `_float_nodes` finds the body as a scope within another.
            with tf.name_scope(network.name):
                return label_frames(network, dict(zip(specs, planes, strict=True)))

        archive = keras.export.ExportArchive()
        archive.track(network)
        archive.add_endpoint("serving_default", tf.function(label, list(specs.values()), autograph=False))
        archive.write_out(str(scratch), verbose=False)
        self._float_model: bytes = self._converter().convert()

    def _converter(self) -> Any:
        return tf.lite.TFLiteConverter.from_saved_model(str(self._scratch), signature_keys=["serving_default"])

    def _write(self, flatbuffer: bytes, path: Path) -> None:
        write_tflite(path, flatbuffer, self._network.info, self._network.trained_on)

    def write_float(self, path: Path) -> None:
        self._write(self._float_model, path)

    def write_dynamic_int8(self, path: Path) -> None:
        """Quantise weights, and activations token by token as it runs. No fixed range suits a transformer."""
        converter = self._converter()
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        self._write(converter.convert(), path)

    def _float_nodes(self) -> list[str]:
        body = self._network.body
        scopes = [f"/{body.name}/{layer.name}/" for layer in body.layers if isinstance(layer, _FLOAT_LAYERS)]
        graph = schema.Model.GetRootAs(self._float_model).Subgraphs(0)
        outputs = (graph.Operators(index).Outputs(0) for index in range(graph.OperatorsLength()))
        names = (graph.Tensors(output).Name().decode() for output in outputs)
        return [name for name in names if f"/{body.name}" not in name or any(scope in name for scope in scopes)]

    def write_int8(self, path: Path, calibration: list[Frame]) -> None:
        """Quantise the body's weights and activations.

        Fusion and pooling stay float. So does what surrounds the body:
        8 bits cannot hold metres, or tell NaN from a distance.
        """

        def inputs() -> Iterator[dict[str, Array]]:
            for frame in (frame.resized(self._frame_size) for frame in calibration):
                planes = {"rgb": frame.rgb, "depth": frame.depth if self._network.uses_depth else None}
                yield {name: plane[None] for name, plane in planes.items() if plane is not None}

        converter = self._converter()
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = inputs
        # The debugger is the converter's only public way to leave chosen nodes in float.
        options = tf.lite.experimental.QuantizationDebugOptions(denylisted_nodes=self._float_nodes())
        with warnings.catch_warnings(action="ignore"):
            debugger = tf.lite.experimental.QuantizationDebugger(
                converter=converter, debug_dataset=inputs, debug_options=options
            )
            debugger.calibrated_model = _widen_silent_ranges(debugger.calibrated_model)
            self._write(debugger.get_nondebug_quantized_model(), path)
