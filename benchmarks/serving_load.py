"""Load `msf serve` on loopback with 8 clients, malformed requests, and a version swap halfway. Linux only.

python benchmarks/serving_load.py SAVED_MODEL OTHER_SAVED_MODEL [--requests 2000] [--frame-size 640x480]

Every answer is compared with that of the version that gave it. It also times one client against a call in process.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import results
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from keras_msf.cli import allocator
from keras_msf.core.frame import Frame, Size
from keras_msf.data.rooms import render_room
from keras_msf.evaluation import bench as timing
from keras_msf.runtime.segmenter import Segmenter

CLIENTS, FRAMES, MALFORMED_EVERY, MEMORY_READINGS = 8, 4, 10, 10
MIN_AGREEMENT = 0.999


@contextmanager
def serving(model: Path) -> Iterator[tuple[str, Path, int]]:
    """Yield the server's address, its base path and its process id."""
    with tempfile.TemporaryDirectory() as base:
        shutil.copytree(model, Path(base, "1"))
        command = [sys.executable, "-m", "keras_msf", "serve", base, "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield next(iter(process.stdout or [])).split()[-1], Path(base), process.pid
            finally:
                process.terminate()


def request_for(frame: Frame, uses_depth: bool) -> Any:
    planes = {"rgb": frame.rgb} | ({"depth": np.asarray(frame.depth)} if uses_depth else {})
    tensors = {name: tf.make_tensor_proto(plane[None]) for name, plane in planes.items()}
    return predict_pb2.PredictRequest(model_spec={"name": "msf"}, inputs=tensors)


def malformed(request: Any, kind: int) -> Any:
    bad = predict_pb2.PredictRequest.FromString(request.SerializeToString())
    if kind == 0:
        bad.inputs["rgb"].tensor_content = bad.inputs["rgb"].tensor_content[:-1]
    elif kind == 1:
        bad.inputs["rgb"].dtype = tf.float32.as_datatype_enum
    else:
        bad.inputs["rgb"].tensor_shape.dim[1].size = 10**9
    return bad


def run(first: Path, second: Path, requests: int, size: tuple[int, int]) -> dict[str, Any]:
    frames = [render_room(seed, Size(*size)) for seed in range(FRAMES)]
    local = {1: Segmenter(first), 2: Segmenter(second)}
    expected = {version: [model(frame.rgb, frame.depth) for frame in frames] for version, model in local.items()}
    messages = [request_for(frame, local[1].info.uses_depth) for frame in frames]
    times, faults, versions, refused, memory = [], [], set(), [], []
    with serving(first) as (url, base, process_id), grpc.insecure_channel(url.split("/")[2]) as channel:
        stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)
        shutil.copytree(second, base / "staged")

        def send(number: int) -> None:
            if number == requests // 2:
                (base / "staged").rename(base / "2")
            if (number + 1) % (requests // MEMORY_READINGS) == 0:
                status = Path(f"/proc/{process_id}/status").read_text()
                memory.append(round(int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) * 1024 / 1e6))
            if number % MALFORMED_EVERY == 0:
                refused.append(stub.Predict.future(malformed(messages[0], number % 3), timeout=60).code().name)
            started = time.perf_counter()
            response = stub.Predict(messages[number % FRAMES], timeout=60)
            times.append(1000 * (time.perf_counter() - started))
            versions.add(version := response.model_spec.version.value)
            for name in ("labels", "confidence"):
                reference = getattr(expected[version][number % FRAMES], name)
                if np.mean(tf.make_ndarray(response.outputs[name])[0] == reference) < MIN_AGREEMENT:
                    faults.append(f"request {number} has the wrong {name}")
            # A short run must not end before the server has looked for versions.
            if number >= 0.75 * requests and 2 not in versions:
                Segmenter(f"{url}?version=2&wait=60")

        started = time.perf_counter()
        with ThreadPoolExecutor(CLIENTS) as pool:
            list(pool.map(send, range(requests)))
        seconds = time.perf_counter() - started
    return {
        "answers": len(times),
        "malformed": len(refused),
        "faults": faults + [f"a malformed request got {code}" for code in refused if code != "INVALID_ARGUMENT"],
        "versions": sorted(versions),
        "p50_ms": float(np.median(times)),
        "p95_ms": float(np.percentile(times, 95)),
        "requests_a_second": requests / seconds,
        "server_memory_mb": memory,
    }


def overhead(model: Path, size: Size) -> dict[str, Any]:
    """Time the two in turns, and take the median of their differences."""
    frame = render_room(0, size)
    # As the server does, so that the model runs at the same speed on both sides.
    allocator.keep_freed_memory()
    with serving(model) as (url, _, _):
        calls = [partial(Segmenter(place), frame.rgb, frame.depth) for place in (model, url)]
        rounds = np.array([[np.median(timing.milliseconds([call], 3)) for call in calls] for _ in range(30)])
    return {"in_process_ms": float(np.median(rounds[:, 0])), "added_by_grpc_ms": float(np.median(np.diff(rounds)))}


def print_rows(report: dict[str, Any]) -> None:
    memory, half = report["server_memory_mb"], MEMORY_READINGS // 2
    requests = f"{report['answers']:,} requests from {CLIENTS} clients, and {report['malformed']} malformed ones"
    values = {
        f"Wrong answers to {requests}": len(report["faults"]),
        "p50, nearly all of it queueing (ms)": round(report["p50_ms"]),
        "p95 (ms)": round(report["p95_ms"]),
        "Requests a second": round(report["requests_a_second"], 1),
        "Server memory before the swap (MB)": f"{min(memory[:half]):,} to {max(memory[:half]):,}",
        "Server memory after the swap (MB)": f"{min(memory[half:]):,} to {max(memory[half:]):,}",
        "One client: the model called in process (ms)": round(report["in_process_ms"]),
        "One client: added by gRPC (ms)": round(report["added_by_grpc_ms"], 1),
    }
    for name, value in values.items():
        results.print_row(name, value=value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs=2)
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--frame-size", type=Size.parse, default=Size(640, 480))
    arguments = parser.parse_args()
    first, second = arguments.models
    single_client = overhead(first, arguments.frame_size)
    report = {**single_client, **run(first, second, arguments.requests, arguments.frame_size)}
    print_rows(report)
    for fault in report["faults"]:
        print(fault, file=sys.stderr)
    sys.exit(bool(report["faults"]))


if __name__ == "__main__":
    main()
