"""Time .tflite files beside the bare encoder and KerasHub's DeepLabV3+, in turns, on 2 threads.

python benchmarks/side_by_side.py PEER_PYTHON FILE...
"""

import argparse
import json
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from keras_msf.core.frame import Size
from keras_msf.data.rooms import render_room
from keras_msf.evaluation.bench import milliseconds
from keras_msf.models.backbones.vit import DINOv2, open_checkpoint
from keras_msf.runtime.segmenter import Segmenter

THREADS, ROUNDS, CALLS = 2, 6, 15
BARE = "bare encoder"


def bare_encoder() -> Callable[[], object]:
    """DINOv2-S on 352 patches as dynamic-range int8, with no resizing before it and nothing after its last block."""
    transformer = DINOv2("dinov2-small", Size(308, 224))
    transformer.load(open_checkpoint("dinov2", "dinov2-small"))
    model = keras.Model(transformer.model.input, transformer.blocks[-1].output)
    shape = (1, *model.input.shape[1:])
    traced = tf.function(model, [tf.TensorSpec(shape)], autograph=False).get_concrete_function()
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], tf.Module())
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    interpreter = Interpreter(model_content=converter.convert(), num_threads=THREADS)
    interpreter.allocate_tensors()
    image = np.random.default_rng(0).standard_normal(shape, np.float32)
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image)
    return interpreter.invoke


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer_python", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()
    command = [arguments.peer_python, Path(__file__).with_name("peer.py")]
    times: dict[str, list[float]] = defaultdict(list)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:
        assert peer.stdin is not None
        assert peer.stdout is not None
        calls = {BARE: bare_encoder()}
        for path in arguments.files:
            segmenter = Segmenter(path, threads=THREADS)
            frame = render_room(0, segmenter.frame_size or Size(640, 480))
            calls[str(path)] = partial(segmenter, frame.rgb, frame.depth)
        for _ in range(ROUNDS):
            for runtime in ("tensorflow", "openvino"):
                print(runtime, file=peer.stdin, flush=True)
                times[f"DeepLabV3+ on {runtime}"] += json.loads(peer.stdout.readline())
                # Thread pools spin for a moment after their work.
                time.sleep(0.2)
            for name, call in calls.items():
                times[name] += milliseconds([call], CALLS)[0]
                time.sleep(0.2)
    for name, values in times.items():
        p50, p95 = np.percentile(values, (50, 95))
        print(f"{name}: p50 {p50:.1f} ms, p95 {p95:.1f} ms, {p50 / np.median(times[BARE]):.2f}x the bare encoder")


if __name__ == "__main__":
    main()
