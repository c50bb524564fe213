import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import keras_msf
from keras_msf.cli.arguments import parse_seconds
from keras_msf.cli.prepare import records_name
from tests.support import ROOT, cli, msf, python, save, shared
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


def test_predict_says_that_a_real_bags_depth_is_not_registered(demo, tmp_path):
    bag = shared("data/samples/rosbag/single_depth_color_640x480.bag")
    command = ("predict", demo / "export/model.tflite", bag, "--out", tmp_path)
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


def test_predict_labels_what_it_can_and_names_the_rest(demo, rooms, tmp_path):
    (rooms / "rgb/room0002.png").write_bytes(b"broken")
    model, depth = demo / "export/model.tflite", ("--depth", rooms / "depth", "--depth-unit", "mm")
    done = msf("predict", model, rooms / "rgb", *depth, "--out", tmp_path / "out")
    assert done.returncode == 2
    assert "1 of 12 frames were not labelled:\n  room0002" in done.stderr
    rgb, counts = (np.asarray(Image.open(rooms / part / "room0007.png")) for part in ("rgb", "depth"))
    labels = Image.open(tmp_path / "out/labels/room0007.png")
    assert labels.mode == "L"
    np.testing.assert_array_equal(labels, keras_msf.Segmenter(model, "mm")(rgb, counts).labels)


def test_predict_never_writes_over_a_datasets_labels(demo, rooms, tmp_path):
    truth = shutil.copy(rooms / "labels/room0000.png", tmp_path)
    depth = ("--depth", rooms / "depth", "--depth-unit", "mm")
    done = msf("predict", demo / "export/model.tflite", rooms / "rgb", *depth, "--out", rooms)
    assert (done.returncode, "are not predictions" in done.stderr) == (2, True)
    np.testing.assert_array_equal(Image.open(rooms / "labels/room0000.png"), Image.open(truth))


def test_predict_replaces_its_own_labels_but_not_corrected_ones(demo, rooms, tmp_path):
    depth = ("--depth", rooms / "depth", "--depth-unit", "mm")
    command = ("predict", demo / "export/model.tflite", rooms / "rgb/room0001.png", *depth, "--out", tmp_path / "out")
    assert [msf(*command).returncode for _ in range(2)] == [0, 0]
    path = tmp_path / "out/labels/room0001.png"
    # An editor that keeps the file's notes.
    notes = PngImagePlugin.PngInfo()
    notes.add_text(*Image.open(path).text.popitem())
    corrected = save(path, np.full((36, 48), 3, "uint8"), pnginfo=notes).read_bytes()
    assert (msf(*command).returncode, path.read_bytes()) == (2, corrected)


def test_predict_asks_once_for_the_depth_unit(demo, rooms, tmp_path):
    done = msf("predict", demo / "export/model.tflite", rooms / "rgb", "--depth", rooms / "depth", "--out", tmp_path)
    assert (done.returncode, done.stderr.count("needs its unit")) == (2, 1)


def test_bench_reports_consistent_figures_without_tensorflow(demo):
    done = python("-X", "importtime", "-m", "keras_msf", "bench", demo / "export/model.tflite", "--runs", 1, "--json")
    report = json.loads(done.stdout)
    assert report["frame_size"] == {"width": 160, "height": 120}
    assert report["p50_ms"] == report["p95_ms"] == pytest.approx(1000 / report["fps"])
    # The weights alone take 100 MB. The process that starts it holds more than 1,000.
    assert 100 < report["peak_memory_mb"] < 600
    assert "tensorflow" not in done.stderr.split()


def test_serve_answers_and_stops_cleanly(demo, room):
    command = [sys.executable, "-m", "keras_msf", "serve", demo / "export", "--port", "0", "--name", "rooms"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as process:
        try:
            url = process.stdout.readline().split()[-1]
            assert url.startswith("grpc://127.0.0.1:")
            assert np.mean(keras_msf.Segmenter(url)(room.rgb, room.depth).labels == room.labels) > 0.7
        finally:
            # As a supervisor may, once it has read the address.
            process.stdout.close()
            process.terminate()
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train nowhere --out run", "holds no records"),
        ("train nowhere --out run --time-limit soon", "not a length of time"),
        ("export nowhere --out out --frame-size 640", "not a size"),
        ("export nowhere --out robot[1]", "as a pattern"),
        ("evaluate nowhere nothing --scales big", "not a list of scales"),
        ("predict nowhere.tflite nothing.png --out out", "does not exist"),
    ],
)
def test_a_mistake_is_a_short_message_and_status_two(arguments, message, tmp_path):
    done = msf(*arguments.split(), cwd=tmp_path)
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


def test_terminal_escapes_in_class_names_are_spelt_out(rooms, tmp_path):
    names = ["\x1b]0;title\x07wall", "floor\x1b[2J", "c", "d", "e", "f", "never\x9b31m"]
    (rooms / "classes.txt").write_text("\n".join(names), encoding="utf-8")
    Tiny(names).save(tmp_path / "model.keras")
    outputs = [cli("prepare", rooms, "--out", tmp_path / "records", "--depth-unit", "mm").output]
    outputs.append(cli("evaluate", tmp_path / "model.keras", tmp_path / "records").output)
    with pytest.raises(keras_msf.InputError) as refusal:
        keras_msf.evaluate(keras_msf.Segmenter(Tiny(7)), keras_msf.Records(tmp_path / "records"))
    for text in (*outputs, str(refusal.value)):
        assert (r"\x1b]0;title\x07wall" in text, set(text) & set("\x1b\x07\x9b")) == (True, set())
