import json
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import keras_msf
from keras_msf.cli.arguments import parse_seconds
from keras_msf.cli.prepare import records_name
from tests.exported import *  # noqa: F403
from tests.support import ROOT, cli, msf, photo, python, save, shared
from tests.tiny import Tiny


def test_the_demo_learns_and_leaves_pictures(demo, tmp_path):
    report = ("--report", tmp_path / "report.html")
    done = msf("evaluate", demo / "export/model_int8.tflite", demo / "records", "--json", *report)
    assert "Worst frames" in (tmp_path / "report.html").read_text()
    scores = json.loads(done.stdout)
    assert (scores["split"], scores["frames"]) == ("test", 24)
    # Calling everything wall scores under 0.1.
    assert scores["miou"] > 0.5
    assert Image.open(demo / "comparison.png").size == (4 * 160, 6 * 120)
    assert len(list((demo / "predictions/overlays").iterdir())) == 6


def test_prepare_prints_json_alone(rooms, tmp_path):
    done = msf("prepare", rooms, "--depth-unit", "mm", "--json", cwd=tmp_path)
    test = json.loads(done.stdout)["splits"]["test"]
    labels = np.asarray(Image.open(rooms / "labels/room0011.png"))
    assert (test["frames"], test["class_pixels"]["floor"]) == (1, np.count_nonzero(labels == 1))
    assert (tmp_path / "tfrecords/rooms/manifest.json").is_file()


def test_inspect_writes_into_the_records(small_records):
    done = msf("inspect", small_records.folder)
    assert done.stdout == f"Wrote {small_records.folder / 'inspect.html'}\n"
    assert "12 RGB-D frames in 6 classes" in (small_records.folder / "inspect.html").read_text()


def test_predict_says_that_a_real_bags_depth_is_not_registered(tiny, tmp_path):
    bag = shared("data/samples/rosbag/single_depth_color_640x480.bag")
    command = ("predict", tiny / "export/model.tflite", bag, "--out", tmp_path)
    done = msf(*command)
    assert (done.returncode, "not registered" in done.stderr, "focal length 390" in done.stderr) == (2, True, True)
    assert msf(*command, "--assume-registered", "--max-gap-ms", 110, "--confidence", "--video").returncode == 0
    assert sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.*")) == [
        "confidence/000000_360.713523000.png",
        "labels/000000_360.713523000.png",
        "single_depth_color_640x480_overlay.mp4",
    ]


def test_class_names_print_on_an_ascii_terminal(rooms, tmp_path):
    (rooms / "classes.txt").write_text("café\nb\nc\nd\ne\nf", encoding="utf-8")
    done = msf("prepare", rooms, "--depth-unit", "mm", cwd=tmp_path, PYTHONIOENCODING="ascii")
    assert (done.returncode, "caf\\xe9" in done.stdout) == (0, True)


def test_predict_labels_what_it_can_and_names_the_rest(tiny, rooms, tmp_path):
    (rooms / "rgb/room0002.png").write_bytes(b"broken")
    model, depth = tiny / "export/model.tflite", ("--depth", rooms / "depth", "--depth-unit", "mm")
    done = msf("predict", model, rooms / "rgb", *depth, "--out", tmp_path / "out")
    assert done.returncode == 2
    assert "1 of 12 frames were not labelled:\n  room0002" in done.stderr
    rgb, counts = (np.asarray(Image.open(rooms / part / "room0007.png")) for part in ("rgb", "depth"))
    labels = Image.open(tmp_path / "out/labels/room0007.png")
    assert labels.mode == "L"
    np.testing.assert_array_equal(labels, keras_msf.Segmenter(model, "mm")(rgb, counts).labels)


def test_predict_never_writes_over_a_datasets_labels(tiny, rooms, tmp_path):
    truth = shutil.copy(rooms / "labels/room0000.png", tmp_path)
    depth = ("--depth", rooms / "depth", "--depth-unit", "mm")
    done = msf("predict", tiny / "export/model.tflite", rooms / "rgb", *depth, "--out", rooms)
    assert (done.returncode, "are not predictions" in done.stderr) == (2, True)
    np.testing.assert_array_equal(Image.open(rooms / "labels/room0000.png"), Image.open(truth))


def test_predict_replaces_its_own_labels_but_not_corrected_ones(tiny, rooms, tmp_path):
    depth = ("--depth", rooms / "depth", "--depth-unit", "mm")
    command = ("predict", tiny / "export/model.tflite", rooms / "rgb/room0001.png", *depth, "--out", tmp_path / "out")
    assert [msf(*command).returncode for _ in range(2)] == [0, 0]
    path = tmp_path / "out/labels/room0001.png"
    # An editor that keeps the file's notes.
    notes = PngImagePlugin.PngInfo()
    notes.add_text(*Image.open(path).text.popitem())
    corrected = save(path, np.full((36, 48), 3, "uint8"), pnginfo=notes).read_bytes()
    assert (msf(*command).returncode, path.read_bytes()) == (2, corrected)


def test_predict_asks_once_for_the_depth_unit(tiny, rooms, tmp_path):
    done = msf("predict", tiny / "export/model.tflite", rooms / "rgb", "--depth", rooms / "depth", "--out", tmp_path)
    assert (done.returncode, done.stderr.count("needs its unit")) == (2, 1)


def test_bench_reports_consistent_figures_without_tensorflow(tiny):
    done = python("-X", "importtime", "-m", "keras_msf", "bench", tiny / "export/model.tflite", "--runs", 1, "--json")
    report = json.loads(done.stdout)
    assert report["frame_size"] == {"width": 160, "height": 120}
    assert report["p50_ms"] == report["p95_ms"] == pytest.approx(1000 / report["fps"])
    # Python and its libraries take more than 30 MB. The test's own process, with TensorFlow, holds more than 600.
    assert 30 < report["peak_memory_mb"] < 600
    assert "tensorflow" not in done.stderr.split()


@pytest.mark.slow
def test_serve_answers_and_stops_cleanly(tiny, room):
    command = [sys.executable, "-m", "keras_msf", "serve", tiny / "export", "--port", "0", "--name", "rooms"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as process:
        try:
            url = process.stdout.readline().split()[-1]
            assert url.startswith("grpc://127.0.0.1:")
            served, local = (keras_msf.Segmenter(model)(room.rgb, room.depth) for model in (url, tiny / "export"))
            assert np.mean(served.labels == local.labels) >= 0.999
        finally:
            # As a supervisor may, once it has read the address.
            process.stdout.close()
            process.terminate()
    assert process.returncode == 0


def test_export_and_then_evaluate_and_predict_with_each_form(tiny, tmp_path):
    out, records = tmp_path / "export", tiny / "records"
    lines = cli("export", tiny / "run", "--out", out, "--records", records, "--size", "64x48").stdout.splitlines()
    files = [line.partition(": agrees with Keras")[0] for line in lines]
    assert files == [str(out / name) for name in ("saved_model/1", "model.tflite", "model_int8.tflite")]
    report = json.loads((out / "export.json").read_text())
    assert report["model"]["working_size"] == {"width": 64, "height": 48}
    for file, check in zip(files, report["files"].values(), strict=True):
        scores = json.loads(cli("evaluate", file, records, "--split", "val", "--json").stdout)
        assert scores["miou"] == pytest.approx(check["miou"], abs=1e-4)
    rgb, depth = (tiny / "rooms" / part / "room0000.png" for part in ("rgb", "depth"))
    for number, model in enumerate((tiny / "run", out)):
        cli("predict", model, rgb, "--depth", depth, "--depth-unit", "mm", "--out", tmp_path / str(number))
        expected = keras_msf.Segmenter(model, "mm")(np.asarray(Image.open(rgb)), np.asarray(Image.open(depth)))
        np.testing.assert_array_equal(Image.open(tmp_path / f"{number}/labels/room0000.png"), expected.labels)


def test_a_camera_loop_ends_the_status_line_after_its_first_frame(tmp_path):
    Tiny(2).save(tmp_path / "model.keras")
    with mock.patch("cv2.VideoCapture") as camera, mock.patch("keras_msf.cli.status.stop") as stop:
        camera.return_value.get.return_value = 30
        camera.return_value.read.return_value = True, photo(0)
        for frames in (1, 2):
            cli("predict", tmp_path / "model.keras", 0, "--out", tmp_path / str(frames), "--max-frames", frames)
            assert stop.call_count == frames - 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train nowhere --out run", "holds no records"),
        ("train nowhere --out run --time-limit soon", "not a length of time"),
    ],
)
def test_a_mistake_is_a_short_message_and_status_two(arguments, message, tmp_path):
    done = msf(*arguments.split(), cwd=tmp_path, MSF_STATUS="0")
    assert (done.returncode, done.stdout, list(tmp_path.iterdir())) == (2, "", [])
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("90s", 90), ("40m", 2400), ("1.5h", 5400)])
def test_time_limits(text, seconds):
    assert parse_seconds(text) == seconds


def test_each_source_has_its_own_default_records(tmp_path):
    sources = ["a", "b/msf.yaml", "a/night.yaml", "a/annotations/x.json", "b/annotations/x.json"]
    (tmp_path / "a").mkdir()
    assert [records_name(tmp_path / source) for source in sources] == ["a", "b", "a-night", "a-x", "b-x"]


def test_terminal_escapes_in_class_names_are_escaped(rooms, tmp_path):
    names = ["\x1b]0;title\x07wall", "floor\x1b[2J", "c", "d", "e", "f", "never\x9b31m"]
    (rooms / "classes.txt").write_text("\n".join(names), encoding="utf-8")
    Tiny(names).save(tmp_path / "model.keras")
    outputs = [cli("prepare", rooms, "--out", tmp_path / "records", "--depth-unit", "mm").output]
    outputs.append(cli("evaluate", tmp_path / "model.keras", tmp_path / "records").output)
    with pytest.raises(keras_msf.InputError) as refusal:
        keras_msf.evaluate(keras_msf.Segmenter(Tiny(7)), keras_msf.Records(tmp_path / "records"))
    for text in (*outputs, str(refusal.value)):
        assert (r"\x1b]0;title\x07wall" in text, set(text) & set("\x1b\x07\x9b")) == (True, set())
