"""Soak the ROS 2 node with a camera's frames and bad messages, and measure its memory, stamps and added time.

python benchmarks/ros_node.py [--frames 1000] [--outputs mask confidence points overlay] [--model MODEL]

It needs rclpy, and runs in a network namespace of its own, so that no robot sees its topics. By default the model is
a stand-in that answers with the numbers of the colour and depth frames that it was given, which shows any mismatch.
"""

import argparse
import array
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import rclpy
from rclpy.qos import qos_profile_sensor_data
from results import print_row
from sensor_msgs.msg import CameraInfo, Image, PointCloud2

from keras_msf.core import VOID, Array, Classes, DepthUse, ModelInfo, Size
from keras_msf.ros import __main__ as program
from keras_msf.ros import node as ros_node
from keras_msf.ros.pipeline import OUTPUTS
from keras_msf.runtime import segmenter

ISOLATED = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
RATE, NUMBERS, FIRST_SECOND = 30, 250, 1000
FAULTS = ("short colour", "unknown encoding", "empty colour", "old stamp", "short depth", "8-bit depth", "small depth")
FRAMES_PER_FAULT, FRAMES_WITHOUT_DEPTH = 20, 60


def stand_in(seconds: float) -> Any:
    def run(inputs: dict[str, Array]) -> dict[str, Array]:
        time.sleep(seconds)
        metres, shape = inputs["depth"][0, 0, 0], inputs["depth"].shape
        numbers = {"labels": inputs["rgb"][0, 0, 0, 0], "confidence": round(1000 * metres) - 1000 if metres else VOID}
        return {name: np.full(shape, number, np.uint8) for name, number in numbers.items()}

    info = ModelInfo("stand-in", Classes.of(NUMBERS), Size(32, 32), DepthUse.OPTIONAL)
    return SimpleNamespace(info=info, frame_size=None, run=run)


def run_node(options: argparse.Namespace) -> None:
    """Run the real program, and print each labelled frame's milliseconds inside and outside Segmenter."""
    calls: list[float] = []
    frames: list[tuple[float, float]] = []
    label, publish = segmenter.Segmenter.__call__, ros_node.Segmentation.publish

    def timed(function: Callable[..., Any], *arguments: Any) -> Any:
        start = time.perf_counter()
        answer = function(*arguments)
        calls.append(1000 * (time.perf_counter() - start))
        return answer

    def timed_publish(*arguments: Any) -> None:
        calls.clear()
        timed(publish, *arguments)
        if len(calls) == 2:
            frames.append((calls[0], calls[1] - calls[0]))

    mock.patch.object(segmenter.Segmenter, "__call__", lambda *arguments: timed(label, *arguments)).start()
    mock.patch.object(ros_node.Segmentation, "publish", timed_publish).start()
    if not options.model:
        mock.patch.object(segmenter, "open_backend", return_value=stand_in(options.stand_in_ms / 1000)).start()
    sys.argv[1:] = ["--ros-args", "-p", f"model:={options.model or 'stand-in'}"]
    program.main()
    print(json.dumps(frames))


def stamped(message: Any, number: int) -> Any:
    message.header.frame_id = "camera"
    message.header.stamp.sec, message.header.stamp.nanosec = divmod(
        FIRST_SECOND * 10**9 + number * 10**9 // RATE, 10**9
    )
    return message


def image(pixels: Array, encoding: str, number: int) -> Any:
    data = array.array("B", pixels.tobytes())
    return stamped(Image(**Size.of(pixels)._asdict(), encoding=encoding, step=pixels[0].nbytes, data=data), number)


def camera_frame(scene: Array, number: int, fault: str | None) -> tuple[Any, Any]:
    scene[0, 0] = number % NUMBERS
    counts = np.full(scene.shape[:2], 1000 + number % NUMBERS, np.uint16)
    colour = image(scene, "jpeg" if fault == "unknown encoding" else "rgb8", number - 5 * RATE * (fault == "old stamp"))
    depth = image(counts[::2, ::2] if fault == "small depth" else counts, "16UC1", number)
    if fault == "empty colour":
        colour = stamped(Image(), number)
    if fault == "8-bit depth":
        depth = image(scene[..., 0], "mono8", number)
    if fault in ("short colour", "short depth"):
        del (colour if fault == "short colour" else depth).data[1000:]
    return colour, depth


def soak(options: argparse.Namespace, process: "subprocess.Popen[str]") -> None:
    size = Size.parse(options.frame_size)
    scene = np.random.default_rng(0).integers(0, 256, (size.height, size.width, 3), dtype=np.uint8)
    lens = CameraInfo(**size._asdict(), k=[500.0, 0.0, size.width / 2, 0.0, 500.0, size.height / 2, 0.0, 0.0, 1.0])
    rclpy.init()
    node = rclpy.create_node("camera")
    colours, depths = (node.create_publisher(Image, f"{name}/image_raw", 5) for name in ("color", "depth"))
    lenses = node.create_publisher(CameraInfo, "color/camera_info", 5)
    received: dict[str, list[tuple[int, int, float]]] = {name: [] for name in options.outputs}

    def listen(name: str) -> None:
        def keep(message: Any) -> None:
            stamp = message.header.stamp
            number = round((stamp.sec - FIRST_SECOND + stamp.nanosec / 1e9) * RATE)
            received[name].append((number, message.data[12 if name == "points" else 0], time.perf_counter()))

        kind = PointCloud2 if name == "points" else Image
        node.create_subscription(kind, f"segmentation/{name}", keep, qos_profile_sensor_data)

    def spin_until(end: float) -> None:
        while (left := end - time.perf_counter()) > 0:
            rclpy.spin_once(node, timeout_sec=left)

    for name in options.outputs:
        listen(name)
    while not node.count_publishers("segmentation/overlay") and process.poll() is None:
        spin_until(time.perf_counter() + 0.1)
    spin_until(time.perf_counter() + 2)
    sent, memory, start = {}, [], time.perf_counter()
    for number in range(options.frames):
        is_bad = number % FRAMES_PER_FAULT == FRAMES_PER_FAULT - 1
        fault = FAULTS[number // FRAMES_PER_FAULT % len(FAULTS)] if is_bad else None
        colour, depth = camera_frame(scene, number, fault)
        spin_until(start + number / RATE)
        if fault is None or "depth" in fault:
            sent[number] = time.perf_counter()
        colours.publish(colour)
        if not 0 <= number - options.frames // 2 < FRAMES_WITHOUT_DEPTH:
            depths.publish(depth)
        lenses.publish(stamped(lens, number))
        rclpy.spin_once(node, timeout_sec=0)
        pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
        memory.append(pages * os.sysconf("SC_PAGE_SIZE") / 1e6)
    rate = (options.frames - 1) / (time.perf_counter() - start)
    spin_until(time.perf_counter() + 1)
    print_row("Frames sent", value=options.frames)
    print_row("Frames a second", value=round(rate, 1))
    print_row("Frames with a bad message", value=options.frames // FRAMES_PER_FAULT)
    report(received, sent, is_stand_in=not options.model)
    tenths = (f"{np.median(tenth):.0f}" for tenth in np.array_split(memory, 10))
    print_row("Node's memory in each tenth of the run (MB)", value=", ".join(tenths))


def report(received: dict[str, list[tuple[int, int, float]]], sent: dict[int, float], is_stand_in: bool) -> None:
    stale = mismatched = 0
    for name, messages in received.items():
        print_row(f"Received: {name}", value=len(messages))
        newest = -1
        for number, value, _ in messages:
            stale += number <= newest or number not in sent
            newest = max(newest, number)
            mismatched += name != "overlay" and value != number % NUMBERS and (name, value) != ("confidence", VOID)
    print_row("Stamps that were old, repeated or a bad image's", value=stale)
    if is_stand_in:
        print_row("Outputs made from another stamp's colour or depth", value=mismatched)
    if is_stand_in and "confidence" in received:
        print_row("Frames labelled from colour alone", value=sum(row[1] == VOID for row in received["confidence"]))
    ages = [at - sent[number] for messages in received.values() for number, _, at in messages if number in sent]
    print_percentiles("From the camera to a subscriber", 1000 * np.array(ages))


def print_percentiles(name: str, milliseconds: Array) -> None:
    print_row(f"{name}, p50 and p95 (ms)", value="{:.1f}, {:.1f}".format(*np.percentile(milliseconds, [50, 95])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=1000)
    parser.add_argument("--frame-size", default="640x480")
    parser.add_argument("--outputs", nargs="+", choices=OUTPUTS, default=["mask", "confidence"])
    parser.add_argument("--model")
    parser.add_argument("--stand-in-ms", type=float, default=10)
    parser.add_argument("--role", choices=("camera", "node"), help=argparse.SUPPRESS)
    options, command = parser.parse_args(), [sys.executable, *sys.argv]
    if options.role is None:
        os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
        os.execvp(ISOLATED[0], [*ISOLATED, *command, "--role", "camera"])
    if options.role == "node":
        run_node(options)
        return
    with subprocess.Popen([*command, "--role", "node"], stdout=subprocess.PIPE, text=True) as process:
        try:
            soak(options, process)
        finally:
            process.terminate()
        inside, added = np.array(json.loads(process.communicate()[0])).T
    print_row("Frames labelled", value=len(inside))
    print_percentiles("Segmenter", inside)
    print_percentiles("Added by the node: decoding and publishing", added)


if __name__ == "__main__":
    main()
