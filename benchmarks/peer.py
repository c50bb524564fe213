"""The peers for latency, YOLO26n-sem and YOLO26s-sem. side_by_side.py runs this in their own environment.

For each line of input, it times a few frames on each runtime, and prints the milliseconds as JSON. The weights are
random, which does not change the speed.
"""

import contextlib
import io
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import cv2
import nncf
import numpy as np
import openvino
import torch

THREADS, CLASSES, WIDTH, HEIGHT, CALLS = 2, 40, 640, 480, 16


class Labeller(torch.nn.Module):
    """From a uint8 frame to labels at an eighth of its size, where the argmax costs the peer least."""

    def __init__(self, name: str, rgb: Any) -> None:
        # Without this, importing Ultralytics looks for a network, and may send usage statistics.
        os.environ["YOLO_OFFLINE"] = "1"
        from ultralytics.nn.tasks import SemanticSegmentationModel

        super().__init__()
        network = SemanticSegmentationModel(f"{name.lower()}.yaml", nc=CLASSES, verbose=False)
        # With batch norm's initial statistics the activations would vanish, which can slow a CPU down.
        torch.optim.swa_utils.update_bn([rgb.permute(0, 3, 1, 2).float() / 255], network)
        self.network = network.eval().fuse(verbose=False)

    def forward(self, rgb: Any) -> Any:
        return self.network(rgb.permute(0, 3, 1, 2).float() / 255).argmax(1)


def runtimes(name: str, rgb: Any) -> dict[str, Callable[[Any], Any]]:
    # It would send usage data to its makers.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnx = io.BytesIO()
    example = torch.from_numpy(rgb)
    torch.onnx.export(Labeller(name, example).eval(), (example,), onnx, input_names=["rgb"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(onnx.getvalue(), options)
    graph = openvino.Core().read_model(onnx.getvalue())
    settings = {"INFERENCE_NUM_THREADS": THREADS, "PERFORMANCE_HINT": "LATENCY"}
    return {
        "ONNX Runtime, float": lambda frame: session.run(None, {"rgb": frame}),
        # OpenVINO computes in bfloat16 where the CPU has it.
        "OpenVINO, float": openvino.compile_model(graph, "CPU", settings),
        "OpenVINO, int8": openvino.compile_model(
            nncf.quantize(graph, nncf.Dataset([rgb]), subset_size=1), "CPU", settings
        ),
    }


def milliseconds(call: Callable[[Any], Any], rgb: Any) -> list[float]:
    """Time every call but the first, which warms up. Like ours, each ends with labels of the frame's size."""
    timestamps = []
    for _ in range(CALLS):
        cv2.resize(call(rgb)[0][0].astype(np.uint8), (WIDTH, HEIGHT), interpolation=cv2.INTER_NEAREST)
        timestamps.append(time.perf_counter())
    # Thread pools spin for a moment after their work.
    time.sleep(0.2)
    return (1000 * np.diff(timestamps)).tolist()


def main() -> None:
    rgb = np.random.default_rng(0).integers(0, 256, (1, HEIGHT, WIDTH, 3), dtype=np.uint8)
    torch.manual_seed(0)
    # The converters print as they work, and standard output is for the results.
    with contextlib.redirect_stdout(sys.stderr):
        calls = {f"{name} on {runtime}": call for name in sys.argv[1:] for runtime, call in runtimes(name, rgb).items()}
    for _ in sys.stdin:
        print(json.dumps({name: milliseconds(call, rgb) for name, call in calls.items()}), flush=True)


if __name__ == "__main__":
    main()
