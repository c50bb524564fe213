"""Score a run's exports on a whole split, measure how well they agree with the Keras model, and time them all.

python benchmarks/deployment.py RUN EXPORT RECORDS
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import results
from ai_edge_litert.interpreter import Interpreter

from keras_msf.core.frame import Frame
from keras_msf.data.records.store import Records
from keras_msf.evaluation.bench import milliseconds
from keras_msf.export.targets import onnx, tflite
from keras_msf.export.verification import compare
from keras_msf.runtime.segmenter import Segmenter
from keras_msf.serving.server import Server

THREADS, ROUNDS = 2, 30
FILES = {
    "float32 TFLite": tflite.FLOAT_FILE,
    "int8 TFLite": tflite.INT8_FILE,
    "fully 8-bit TFLite": tflite.NPU_FILE,
    "float32 ONNX": onnx.FLOAT_FILE,
    "int8 ONNX": onnx.INT8_FILE,
}


def median_milliseconds(models: dict[str, Segmenter], frame: Frame) -> dict[str, float]:
    times = milliseconds([partial(model, frame.rgb, frame.depth) for model in models.values()], ROUNDS)
    return dict(zip(models, np.median(times, axis=1).round(1).tolist(), strict=True))


def outside_xnnpack(path: Path) -> list[str]:
    """Return the operators that LiteRT's own kernels run: those whose tensors no delegate took over."""
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    # LiteRT has no public view of its execution plan.
    operators = interpreter._get_ops_details()
    producers = {tensor: operator for operator in operators for tensor in operator["outputs"]}
    pending = [output["index"] for output in interpreter.get_output_details()]
    names = []
    while pending:
        if operator := producers.get(pending.pop()):
            for tensor in operator["outputs"]:
                del producers[tensor]
            pending.extend(operator["inputs"])
            names.append(operator["op_name"])
    return sorted(name for name in names if name != "DELEGATE")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "export", "records"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    reference = Segmenter(arguments.run, threads=THREADS)
    records = Records(arguments.records)
    files = {name: arguments.export / file for name, file in FILES.items() if (arguments.export / file).exists()}
    with Server(arguments.export, port=0) as server:
        exports = {"SavedModel over gRPC": Segmenter(server.url)}
        exports |= {name: Segmenter(file, threads=THREADS) for name, file in files.items()}
        backends = {name: segmenter.backend for name, segmenter in exports.items()}
        checks = compare(reference.backend, backends, records.frames(arguments.split), records.splits[arguments.split])
        times = median_milliseconds({"Keras": reference, **exports}, next(records.frames(arguments.split)))
    keras_miou = checks["int8 TFLite"]["miou"] + checks["int8 TFLite"]["miou_loss"]
    results.print_row("Keras", miou=round(100 * keras_miou, 1), p50_ms=times["Keras"])
    for name, check in checks.items():
        agreement, miou = round(100 * check["agreement"], 4), round(100 * check["miou"], 1)
        results.print_row(name, agreement=agreement, miou=miou, p50_ms=times[name])
    for name in ("float32 TFLite", "int8 TFLite"):
        print(f"Operators of the {name} file that XNNPACK does not run: {outside_xnnpack(files[name])}")


if __name__ == "__main__":
    main()
