"""Score a run and its exports on a whole split, count where they agree, and time them.

python benchmarks/deployment.py RUN EXPORT RECORDS
"""

import argparse
import json
from functools import partial
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from keras_msf.core.frame import Frame
from keras_msf.data.records.store import Records
from keras_msf.evaluation.bench import milliseconds
from keras_msf.export.targets.tflite import FLOAT_FILE, INT8_FILE
from keras_msf.export.verification import compare
from keras_msf.runtime.segmenter import Segmenter
from keras_msf.serving.server import Server

THREADS, ROUNDS = 2, 30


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
    with Server(arguments.export, port=0) as server:
        files = {name: Segmenter(arguments.export / name, threads=THREADS) for name in (FLOAT_FILE, INT8_FILE)}
        exports = {"grpc": Segmenter(server.url), **files}
        backends = {name: segmenter.backend for name, segmenter in exports.items()}
        frames, count = records.frames(arguments.split), records.splits[arguments.split]
        report = {
            "checks": compare(reference.backend, backends, frames, count),
            "milliseconds": median_milliseconds({"keras": reference, **exports}, next(records.frames(arguments.split))),
            "outside_xnnpack": {name: outside_xnnpack(arguments.export / name) for name in files},
        }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
