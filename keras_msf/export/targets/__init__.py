"""The export formats. To add one, subclass `ExportTarget` in a new file here and list it in `TARGETS`."""

from keras_msf.export.targets import onnx, saved_model, tflite
from keras_msf.export.targets.base import ExportTarget

# `export_model` writes these in order. `Segmenter` opens a path with the first that finds a model there.
TARGETS: list[ExportTarget] = [
    saved_model.SavedModel(),
    tflite.TFLite(),
    tflite.TFLiteInt8(),
    tflite.TFLiteCompat(),
    tflite.TFLiteNpu(),
    onnx.Onnx(),
    onnx.OnnxInt8(),
]
