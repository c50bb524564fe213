"""Time a model through every interface, in milliseconds a frame, on frames of three sizes.

python benchmarks/interfaces.py RECORDS MODEL EXPORT [--seconds 1] [--ros-python PYTHON]

EXPORT is from `msf export MODEL --onnx`. `msf predict` and the node run its int8 TFLite file. PYTHON has rclpy.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import results
from PIL import Image
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_typestore

from keras_msf.core import Frame, Size
from keras_msf.core.depth import to_millimetres
from keras_msf.data.records.store import Records
from keras_msf.runtime.segmenter import Segmenter

SIZES = (Size(320, 240), Size(848, 480), Size(1920, 1080))
FILES = {
    "tflite": "model.tflite",
    "tflite_int8": "model_int8.tflite",
    "onnx": "model.onnx",
    "onnx_int8": "model_int8.onnx",
}
MSF = (sys.executable, "-m", "keras_msf")
MIN_CALLS, MIN_FRAMES = 3, 7


def call_milliseconds(segmenter: Segmenter, frame: Frame, seconds: float) -> float:
    """Take the median after one call that warms up."""
    call = partial(segmenter, frame.rgb, frame.depth if segmenter.info.uses_depth else None)
    # The last runtime's threads spin for a moment after their work.
    time.sleep(0.2)
    call()
    ends = [time.perf_counter()]
    while len(ends) <= MIN_CALLS or ends[-1] - ends[0] < seconds:
        call()
        ends.append(time.perf_counter())
    return 1000 * float(np.median(np.diff(ends)))


@contextmanager
def served(export: Path) -> Iterator[str]:
    with subprocess.Popen([*MSF, "serve", export, "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


def write_bag(path: Path, frames: list[Frame]) -> None:
    store = get_typestore(Stores.ROS2_HUMBLE)
    image, header, stamp = (
        store.types[name] for name in ("sensor_msgs/msg/Image", "std_msgs/msg/Header", "builtin_interfaces/msg/Time")
    )
    with Writer(path, version=8) as bag:
        topics = {
            name: bag.add_connection(f"/{name}/image_raw", image.__msgtype__, typestore=store)
            for name in frames[0].inputs
        }
        for second, frame in enumerate(frames, 1):
            for name, plane in frame.inputs.items():
                pixels, encoding = (plane, "rgb8") if name == "rgb" else (to_millimetres(plane), "16UC1")
                fields = (*pixels.shape[:2], encoding, 0, pixels[0].nbytes, pixels.view(np.uint8).reshape(-1))
                message = image(header(stamp(second, 0), "camera"), *fields)
                bag.write(topics[name], second * 10**9, store.serialize_cdr(message, image.__msgtype__))


def write_sources(folder: Path, frames: list[Frame]) -> dict[str, list[object]]:
    """Return the arguments of `msf predict` for each kind of input."""
    video = cv2.VideoWriter(str(folder / "video.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 30, Size.of(frames[0].rgb))
    for name in frames[0].inputs:
        (folder / name).mkdir()
    for index, frame in enumerate(frames):
        video.write(frame.rgb[..., ::-1].copy())
        Image.fromarray(frame.rgb).save(folder / f"rgb/{index:04}.jpg", quality=90)
        if frame.depth is not None:
            Image.fromarray(to_millimetres(frame.depth)).save(folder / f"depth/{index:04}.png", compress_level=1)
    video.release()
    write_bag(folder / "bag", frames)
    depth: list[object] = [] if frames[0].depth is None else ["--depth", folder / "depth", "--depth-unit", "mm"]
    return {"folder": [folder / "rgb", *depth], "video": [folder / "video.mp4"], "bag": [folder / "bag", *depth[2:]]}


def predict_milliseconds(model: Path, frames: list[Frame]) -> Iterator[tuple[str, float]]:
    """Take the mean time between the label files, which leaves the command's start out."""
    with tempfile.TemporaryDirectory() as scratch:
        for kind, arguments in write_sources(Path(scratch), frames).items():
            out = Path(scratch, f"{kind}-out")
            subprocess.run(
                list(map(str, [*MSF, "predict", model, *arguments, "--out", out])), check=True, stdout=sys.stderr
            )
            yield kind, 1000 * float(np.mean(np.diff(sorted(file.stat().st_mtime for file in out.glob("labels/*")))))


def node_milliseconds(python: Path, model: Path, size: Size, seconds: float) -> float:
    """Return the medians in `Segmenter` and around it, added. The camera shares the cores."""
    options = ["--model", model, "--frame-size", size, "--frames", max(30, round(30 * seconds))]
    output = subprocess.check_output(
        list(map(str, [python, Path(__file__).with_name("ros_node.py"), *options])), text=True
    )
    return sum(map(float, re.findall(r'^"(?:Segmenter|Added).* = "([\d.]+)', output, re.MULTILINE)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("records", type=Records)
    parser.add_argument("model")
    parser.add_argument("export", type=Path)
    parser.add_argument("--seconds", type=float, default=1, help="for each figure, at least")
    parser.add_argument("--ros-python", type=Path)
    arguments = parser.parse_args()
    export, seconds = arguments.export, arguments.seconds
    with served(export) as address:
        forms = {"keras": arguments.model, "saved_model": export, "grpc": address}
        segmenters = {
            name: Segmenter(form) for name, form in (forms | {k: export / v for k, v in FILES.items()}).items()
        }
        first, int8 = next(arguments.records.frames("test")), export / FILES["tflite_int8"]
        for size in SIZES:
            row = {name: call_milliseconds(one, first.resized(size), seconds) for name, one in segmenters.items()}
            # Frames end in pairs on two cores, so an odd number spans whole pairs.
            count = max(MIN_FRAMES, round(2000 * seconds / row["tflite_int8"]) | 1)
            row |= predict_milliseconds(
                int8, [frame.resized(size) for frame in arguments.records.frames("test", count)]
            )
            if arguments.ros_python:
                row["node"] = node_milliseconds(arguments.ros_python, int8, size, MIN_CALLS * row["tflite_int8"] / 1000)
            results.print_row(f"{arguments.model}, {size}", **{name: round(value) for name, value in row.items()})


if __name__ == "__main__":
    main()
