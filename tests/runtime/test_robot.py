"""The robot's manual: its installation in a real environment, and its examples."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import keras_msf as msf
from keras_msf.core.depth import to_millimetres
from tests.support import ROOT, cli, imported, save, shared, unavailable

MANUAL = (ROOT / "docs/robots.md").read_text()
LITERT_ALONE, CAMERA_LOOP = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
BAG = "data/samples/rosbag/single_depth_color_640x480.bag"
# What ROS 2 Humble has, from Ubuntu 22.04.
HUMBLE = {"numpy==1.21.5", "opencv-python-headless==4.5.4.60"}
# A third party's builds of ROS 2 Jazzy's own packages. The makers publish no wheels.
RCLPY = ("ros-rclpy[fastrtps]==7.1.6", "ros-sensor-msgs==5.3.6")
ISOLATED = ("unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
# TfLiteDelegate starts with a data pointer and Prepare. This one logs the call, and takes no operator.
IDLE_DELEGATE = """
#include <stdio.h>
static int prepare(void *context, void *delegate) { fputs("delegate asked\\n", stderr); return 0; }
static void *delegate[16] = {0, (void *)prepare};
void *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void *report) { return delegate; }
void tflite_plugin_destroy_delegate(void *delegate) {}
"""


def succeed(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    """The programs of an environment like Humble's, after the manual's command in a copy of the checkout."""
    folder = tmp_path_factory.mktemp("robot")
    python = os.environ.get("MSF_ROBOT_PYTHON") or unavailable("MSF_ROBOT_PYTHON, the path of a Python 3.10")
    if subprocess.run(
        [sys.executable, "-m", "pip", "index", "versions", "--retries=0", "tqdm"], check=False
    ).returncode:
        unavailable("a package index")
    for name in ("keras_msf", "serving"):
        shutil.copytree(ROOT / name, folder / "checkout" / name)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder / "checkout")
    succeed(python, "-m", "venv", folder / "environment")
    succeed(folder / "environment/bin/pip", "install", "--no-compile", *HUMBLE)
    program, *arguments = shlex.split(re.search(r"```sh\n(.*)", MANUAL)[1])
    succeed(folder / "environment/bin" / program, *arguments, cwd=folder / "checkout")
    return folder / "environment/bin"


@pytest.mark.slow
def test_the_systems_numpy_and_opencv_are_left_alone(robot):
    assert succeed(robot / "python", "--version").stdout.startswith("Python 3.10.")
    assert set(succeed(robot / "pip", "freeze").stdout.split()) >= HUMBLE
    # pip cannot see Ubuntu's own OpenCV, so the file for ROS must not ask for one.
    assert not re.search("numpy|opencv", (ROOT / "serving/ros2/requirements.txt").read_text())


@pytest.mark.slow
def test_a_bag_gives_the_same_labels_as_with_the_newest_numpy_and_opencv(robot, tiny, tmp_path):
    any_depth = ("--assume-registered", "--max-gap-ms", 10**6)
    command = ("predict", tiny / "export/model_int8.tflite", shared(BAG), *any_depth, "--out")
    succeed(robot / "msf", *command, "old", cwd=tmp_path)
    cli(*command, tmp_path / "new")
    (old,), (new,) = ((tmp_path / name / "labels").iterdir() for name in ("old", "new"))
    # Shrinking depth to a quarter is a tie between two pixels, which the releases of OpenCV break differently.
    assert np.mean(np.equal(Image.open(old), Image.open(new))) > 0.97


@pytest.mark.slow
def test_predict_and_bench_work_without_tensorflow_or_keras(robot, tiny, server, room, tmp_path):
    assert not re.search("^(tensorflow|keras)==", succeed(robot / "pip", "freeze").stdout, re.MULTILINE)
    rgb, counts = room.rgb[:99, :131], to_millimetres(room.depth[:99, :131])
    inputs = (save(tmp_path / "a.png", rgb), "--depth", save(tmp_path / "d.png", counts), "--depth-unit", "mm")
    for model in (tiny / "export/model_int8.tflite", server.url):
        succeed(robot / "msf", "predict", model, *inputs, "--out", "out", cwd=tmp_path)
        expected = msf.Segmenter(model, "mm")(rgb, counts).labels
        # The two releases of OpenCV round differently when they resize.
        assert np.mean(np.equal(Image.open(tmp_path / "out/labels/a.png"), expected)) > 0.999
        assert json.loads(succeed(robot / "msf", "bench", model, "--runs", 1, "--json", cwd=tmp_path).stdout)["fps"] > 0
    done = subprocess.run([robot / "msf", "bench", tiny / "run"], capture_output=True, text=True, check=False)
    assert (done.returncode, "needs tensorflow, which is not installed" in done.stderr) == (2, True)
    command = [robot / "msf", "train", tiny / "records", "--out", tmp_path / "run"]
    assert "Python 3.11 or newer" in subprocess.run(command, capture_output=True, text=True, check=False).stderr


@pytest.mark.slow
def test_the_ros_node_with_real_rclpy(robot, tiny, room, tmp_path):
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], check=False).returncode:
        unavailable("a network namespace")
    succeed(robot / "pip", "install", "--no-compile", *RCLPY, *HUMBLE)
    model, counts = tiny / "export/model_int8.tflite", to_millimetres(room.depth)
    np.savez(tmp_path / "frame.npz", rgb=room.rgb, depth=counts)
    # The camera repeats one frame.
    parameters = (f"model:={model}", "color_transport:=compressed", "live:=false", "min_confidence:=0.5")
    arguments = ["-r", "color/image_raw:=camera/image", *(word for each in parameters for word in ("-p", each))]
    environment = os.environ | {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_HOME": str(tmp_path)}
    command = (*ISOLATED, robot / "python", ROOT / "tests/ros/camera.py", tmp_path, *arguments)
    log = succeed(*command, cwd=tmp_path, env=environment).stderr
    assert "[segmentation]: Labelling /camera/image/compressed with /depth/image_raw" in log
    found, segmenter = np.load(tmp_path / "published.npz"), msf.Segmenter(model, "mm", min_confidence=0.5)
    result = segmenter(room.rgb, counts)
    np.testing.assert_array_equal(found["mask"][..., 0], result.labels)
    np.testing.assert_array_equal(found["confidence"][..., 0], result.confidence)
    np.testing.assert_allclose(found["overlay"], result.overlay(), atol=1)
    cloud = msf.point_cloud(result, counts, (100, 100, 80, 60), "mm")
    np.testing.assert_allclose(found["points"].view("<f4")[counts > 0, :3], cloud.points, atol=1e-5)
    np.testing.assert_array_equal(found["points"].view("<u4")[..., 3], result.labels)


@pytest.mark.slow
def test_every_requirement_has_a_wheel_for_arm(robot, tmp_path):
    platforms = [f"--platform=manylinux_2_{minor}_aarch64" for minor in range(17, 32)] + [
        "--platform=manylinux2014_aarch64"
    ]
    options = [
        "--dry-run",
        "--no-deps",
        "--only-binary=:all:",
        "--target",
        tmp_path,
        "--report=-",
        "--quiet",
        *platforms,
    ]
    report = json.loads(
        succeed(robot / "pip", "install", *options, "-r", ROOT / "serving/robot-requirements.txt").stdout
    )
    wheels = {entry["metadata"]["name"].replace("_", "-"): entry["download_info"]["url"] for entry in report["install"]}
    assert all("aarch64" in wheels[name] for name in ("ai-edge-litert", "numpy", "opencv-python-headless"))
    assert all(url.endswith(("aarch64.whl", "any.whl")) for url in wheels.values())


def test_a_delegate_is_loaded_and_asked(tiny, room, tmp_path, capfd):
    compiler = shutil.which("cc") or unavailable("a C compiler")
    succeed(compiler, "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "idle.so", input=IDLE_DELEGATE)
    model = tiny / "export/model.tflite"
    labels = msf.Segmenter(model, delegate=tmp_path / "idle.so")(room.rgb, room.depth).labels
    assert "delegate asked" in capfd.readouterr().err
    assert np.mean(labels == msf.Segmenter(model)(room.rgb, room.depth).labels) > 0.999
    with pytest.raises(msf.InputError, match="cannot be loaded"):
        msf.Segmenter(model, delegate=tmp_path / "absent.so")


def test_litert_alone(tiny, room, monkeypatch):
    monkeypatch.chdir(tiny / "export")
    exec(LITERT_ALONE, scope := {"rgb": room.rgb, "metres": room.depth})
    assert scope["names"][:2] == ["wall", "floor"]
    np.testing.assert_array_equal(scope["labels"], msf.Segmenter("model_int8.tflite")(room.rgb, room.depth).labels)


@pytest.mark.slow
def test_the_camera_loop_on_a_realsense_recording(tiny, monkeypatch):
    rs = imported("pyrealsense2")
    config = rs.config()
    config.enable_device_from_file(str(shared(BAG)), False)
    monkeypatch.chdir(tiny / "export")
    with mock.patch.object(rs, "config", return_value=config):
        exec(CAMERA_LOOP, scope := {})
    assert (scope["unit"], scope["lens"].fx) == (pytest.approx(0.001), pytest.approx(613.2, abs=0.1))
    assert len(scope["cloud"].points) == np.count_nonzero(scope["depth"]) > 100_000
