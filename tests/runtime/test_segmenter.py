import shutil
import socket

import numpy as np
import pytest

import keras_msf as msf
from keras_msf.core.frame import Size, resize_nearest
from tests.support import python


@pytest.fixture(scope="module")
def on_device(demo):
    return msf.Segmenter(demo / "export/model.tflite")


@pytest.mark.parametrize("form", ["run/model.keras", "export", "export/saved_model/1", "export/model.tflite", "grpc"])
def test_every_form_of_a_model_agrees(form, demo, server, keras_segmenter, room):
    segmenter = msf.Segmenter(server.url if form == "grpc" else demo / form)
    assert segmenter.info == keras_segmenter.info
    assert np.mean(segmenter(room.rgb, room.depth).labels == keras_segmenter(room.rgb, room.depth).labels) >= 0.999


def test_camera_conventions_give_the_same_result(demo, on_device, room):
    camera = msf.Segmenter(demo / "export/model.tflite", depth_unit="mm", channel_order="bgr", threads=1)
    result = camera(room.rgb[..., ::-1], np.rint(room.depth * 1000).astype("uint16"))
    wanted = on_device(room.rgb, room.depth)
    np.testing.assert_array_equal(result.labels, wanted.labels)
    np.testing.assert_array_equal(result.overlay(), wanted.overlay())


def test_a_tflite_file_takes_frames_of_another_size(on_device, room):
    large = room.resized(Size(333, 250))
    wanted = resize_nearest(on_device(room.rgb, room.depth).labels, Size(333, 250))
    assert np.mean(on_device(large.rgb, large.depth).labels == wanted) > 0.97


def test_a_frame_beyond_grpcs_default_limit_goes_through(server, room):
    large = room.resized(Size(1920, 1200))
    assert msf.Segmenter(server.url)(large.rgb, large.depth).labels.shape == (1200, 1920)


def test_doubtful_frames_are_refused(on_device, room):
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


def test_a_saved_model_without_its_variables_is_named(demo, tmp_path):
    shutil.copy(demo / "export/saved_model/1/saved_model.pb", tmp_path)
    with pytest.raises(msf.InputError, match="damaged"):
        msf.Segmenter(tmp_path)


def test_a_local_server_is_reached_past_a_proxy(server):
    with socket.socket() as deaf_proxy:
        deaf_proxy.bind(("127.0.0.1", 0))
        proxy = {"grpc_proxy": f"http://127.0.0.1:{deaf_proxy.getsockname()[1]}", "no_grpc_proxy": "", "no_proxy": ""}
        done = python("-c", f"import keras_msf; print(keras_msf.Segmenter({server.url!r}).classes[0])", **proxy)
    assert done.stdout == "wall\n"


def test_tflite_and_help_import_no_tensorflow(demo):
    script = f"""
import sys, numpy as np, keras_msf as msf, keras_msf.cli.main, keras_msf.runtime.prediction
msf.Segmenter({str(demo / "export/model_int8.tflite")!r})(np.zeros((9, 9, 3), "uint8"), np.ones((9, 9))).overlay()
print(sorted({{"tensorflow", "keras"}} & set(sys.modules)))
"""
    assert python("-c", script).stdout == "[]\n"


def test_records_with_other_classes_are_refused(on_device, rooms, tmp_path):
    (rooms / "classes.txt").write_text("floor\nwall\nceiling\npicture\ncrate\nball")
    with pytest.raises(msf.InputError, match="id 0 is wall in the model and floor in the records"):
        msf.evaluate(on_device, msf.prepare(rooms, tmp_path / "records", "mm"))
