import shutil
import socket
from contextlib import nullcontext

import numpy as np
import pytest

import keras_msf as msf
from keras_msf.core.frame import Size, resize_nearest
from keras_msf.runtime import backends
from keras_msf.serving.server import Server
from tests.support import python


@pytest.fixture(scope="module")
def on_device(tiny):
    return msf.Segmenter(tiny / "export/model.tflite")


@pytest.fixture(scope="module")
def reference(trained):
    return msf.Segmenter(trained / "run")


@pytest.mark.parametrize("form", ["run/model.keras", "export", "export/saved_model/1", "export/model.tflite", "grpc"])
def test_every_form_of_a_model_agrees(form, trained, reference, room):
    with Server(trained / "export", port=0) if form == "grpc" else nullcontext() as server:
        segmenter = msf.Segmenter(server.url if server else trained / form)
        assert segmenter.info == reference.info
        np.testing.assert_array_equal(segmenter.trained_on(), reference.trained_on())
        assert np.mean(segmenter(room.rgb, room.depth).labels == reference(room.rgb, room.depth).labels) >= 0.999


def test_an_export_is_described_by_its_report_only_for_the_version_that_it_names(tiny, on_device, tmp_path):
    export = shutil.copytree(tiny / "export", tmp_path / "export")
    assert backends.describe(export) == backends.describe(export / "saved_model/1") == on_device.info
    shutil.copytree(export / "saved_model/1", export / "saved_model/2")
    assert backends.describe(export) is None
    (export / "export.json").write_text("damaged")
    assert backends.describe(export / "saved_model/1") is None


def test_camera_conventions_give_the_same_result(tiny, on_device, room):
    camera = msf.Segmenter(tiny / "export/model.tflite", depth_unit="mm", channel_order="bgr", threads=1)
    result = camera(room.rgb[..., ::-1], np.rint(room.depth * 1000).astype("uint16"))
    expected = on_device(room.rgb, room.depth)
    np.testing.assert_array_equal(result.labels, expected.labels)
    np.testing.assert_array_equal(result.overlay(), expected.overlay())


def test_a_tflite_file_takes_frames_of_another_size(on_device, room):
    large = room.resized(Size(333, 250))
    expected = resize_nearest(on_device(room.rgb, room.depth).labels, Size(333, 250))
    assert np.mean(on_device(large.rgb, large.depth).labels == expected) > 0.97


def test_a_frame_beyond_grpcs_default_limit_goes_through(server, room):
    large = room.resized(Size(1920, 1200))
    assert msf.Segmenter(server.url)(large.rgb, large.depth).labels.shape == (1200, 1920)


def test_invalid_frames_are_refused(on_device, room):
    for rgb, depth, message in [
        (room.rgb, None, "trained with depth"),
        (room.rgb, np.full_like(room.depth, np.nan), "all holes"),
        (room.rgb, (room.depth * 1000).astype("uint16"), "needs its unit"),
        (room.rgb, room.depth[::2, ::2], "Align depth"),
        (room.rgb / 255, room.depth, "uint8"),
        (room.rgb[None], room.depth, "uint8"),
    ]:
        with pytest.raises(msf.InputError, match=message):
            on_device(rgb, depth)


@pytest.mark.parametrize("name", ["model.tflite", "saved_model.pb", "model.keras"])
def test_damaged_models_are_named(name, tmp_path):
    (tmp_path / name).write_bytes(b"not a model")
    with pytest.raises(msf.InputError, match=r"damaged|cannot be loaded"):
        msf.Segmenter(tmp_path if name.endswith(".pb") else tmp_path / name)


def test_a_saved_model_without_its_variables_is_named(tiny, tmp_path):
    shutil.copy(tiny / "export/saved_model/1/saved_model.pb", tmp_path)
    with pytest.raises(msf.InputError, match="damaged"):
        msf.Segmenter(tmp_path)


def test_a_local_server_is_reached_past_a_proxy(server):
    with socket.socket() as dead_proxy:
        dead_proxy.bind(("127.0.0.1", 0))
        proxy = {"grpc_proxy": f"http://127.0.0.1:{dead_proxy.getsockname()[1]}", "no_grpc_proxy": "", "no_proxy": ""}
        done = python("-c", f"import keras_msf; print(keras_msf.Segmenter({server.url!r}).classes[0])", **proxy)
    assert done.stdout == "wall\n"


def test_tflite_and_help_import_no_tensorflow(tiny):
    script = f"""
import sys, numpy as np, keras_msf as msf, keras_msf.cli.main, keras_msf.runtime.prediction
msf.Segmenter({str(tiny / "export/model_int8.tflite")!r})(np.zeros((9, 9, 3), "uint8"), np.ones((9, 9))).overlay()
print(sorted({{"tensorflow", "keras", "scipy"}} & set(sys.modules)))
"""
    assert python("-c", script).stdout == "[]\n"


def test_records_with_other_classes_are_refused(on_device, rooms, tmp_path):
    (rooms / "classes.txt").write_text("floor\nwall\nceiling\npicture\ncrate\nball")
    with pytest.raises(msf.InputError, match="id 0 is wall in the model and floor in the records"):
        msf.evaluate(on_device, msf.prepare(rooms, tmp_path / "records", "mm"))
