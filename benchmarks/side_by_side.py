"""Time .tflite and .onnx files, the encoder alone and two sizes of YOLO26 in one run, taking turns, on 2 threads.

python benchmarks/side_by_side.py PEER_PYTHON FILE... [--rounds 6]

Each peer runs on several runtimes, and each file's time is given as a ratio to the fastest of them.
"""

import argparse
import json
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import results
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from keras_msf.core.catalog import BACKBONES
from keras_msf.core.frame import Size
from keras_msf.data.rooms import render_room
from keras_msf.evaluation.bench import milliseconds
from keras_msf.models.backbones import make_backbone
from keras_msf.runtime.segmenter import Segmenter

THREADS, CALLS = 2, 15
ENCODER = "DINOv2-S encoder alone at 308x224, int8"
PEER_FRAME_SIZE = Size(640, 480)


def encoder_alone() -> Callable[[], object]:
    """DINOv2-S on 352 patches as dynamic-range int8, with no resizing before it and nothing after its last block."""
    transformer, rgb = make_backbone(BACKBONES["dinov2-small"]), keras.Input((224, 308, 3))
    transformer(rgb)
    transformer.load("dinov2")
    model = keras.Model(rgb, transformer.blocks[-1].output)
    shape = (1, *model.input.shape[1:])
    traced = tf.function(model, [tf.TensorSpec(shape)], autograph=False).get_concrete_function()
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], tf.Module())
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    interpreter = Interpreter(model_content=converter.convert(), num_threads=THREADS)
    interpreter.allocate_tensors()
    image = np.random.default_rng(0).standard_normal(shape, np.float32)
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image)
    return interpreter.invoke


def print_rows(times: dict[str, list[float]], frame_sizes: dict[str, Size]) -> None:
    rows: dict[str, dict[str, Any]] = {}
    for name, values in times.items():
        p50, p95 = np.percentile(values, (50, 95))
        ratio = p50 / np.median(times[ENCODER])
        rows[name] = {"p50_ms": round(p50, 1), "p95_ms": round(p95, 1), "encoder_ratio": round(ratio, 2)}
        if name in frame_sizes:
            rows[name]["frame_size"] = str(frame_sizes[name])
        results.print_row(name, **rows[name])
    for peer in results.PEERS:
        print(f"Time relative to {results.fastest_runtime(rows, peer)}:")
        for name, ratio in results.time_ratios(rows, peer).items():
            print(f"  {name}: {ratio:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peer_python", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--rounds", type=int, default=6)
    arguments = parser.parse_args()
    calls, frame_sizes = {ENCODER: encoder_alone()}, {}
    for path in arguments.files:
        segmenter = Segmenter(path, threads=THREADS)
        precision = "int8" if "int8" in path.name else "float32"
        precision += " ONNX" if path.suffix == ".onnx" else ""
        name = f"{segmenter.info.network} at {segmenter.info.working_size}, {precision}"
        frame_sizes[name] = segmenter.frame_size or PEER_FRAME_SIZE
        frame = render_room(0, frame_sizes[name])
        calls[name] = partial(segmenter, frame.rgb, frame.depth if segmenter.info.uses_depth else None)
    times: dict[str, list[float]] = defaultdict(list, {name: [] for name in calls})
    command = [arguments.peer_python, Path(__file__).with_name("peer.py"), *results.PEERS]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:
        assert peer.stdin is not None
        assert peer.stdout is not None
        for _ in range(arguments.rounds):
            print(file=peer.stdin, flush=True)
            for name, values in json.loads(peer.stdout.readline()).items():
                times[name] += values
                frame_sizes[name] = PEER_FRAME_SIZE
            for name, call in calls.items():
                times[name] += milliseconds([call], CALLS)[0]
                # Thread pools spin for a moment after their work.
                time.sleep(0.2)
    print_rows(times, frame_sizes)


if __name__ == "__main__":
    main()
