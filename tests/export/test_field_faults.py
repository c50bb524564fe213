"""Exports in the field: phones' photos, damaged and replaced files, full disks, killed processes and huge frames."""

import io
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import keras_msf as msf
from keras_msf.core import storage
from keras_msf.export.targets.saved_model.backend import SavedModelBackend
from keras_msf.imaging import decoding
from keras_msf.imaging.encoding import encode_png
from keras_msf.models import network
from tests.support import perturb, python
from tests.tiny import Tiny


@pytest.fixture(scope="module")
def saved_model(tiny):
    return SavedModelBackend(tiny / "export/saved_model/1")


def from_files(saved_model, rgb, depth=b""):
    (mask,) = saved_model.call("encoded", {"rgb_bytes": [rgb], "depth_bytes": [depth]})["labels_bytes"]
    return np.asarray(Image.open(io.BytesIO(mask)))


@pytest.mark.parametrize(("form", "order"), [("JPEG", ">"), ("JPEG", "<"), ("PNG", ">")])
def test_encoded_rotates_a_photo_as_pillow_does(saved_model, room, form, order):
    for orientation in range(10):
        exif, file = Image.Exif(), io.BytesIO()
        exif.endian, exif[0x010F], exif[0x0112] = order, "a phone", orientation
        Image.fromarray(room.rgb).save(file, form, exif=exif)
        upright = decoding.read_rgb(decoding.Embedded("photo", file.getvalue()))
        np.testing.assert_array_equal(
            from_files(saved_model, file.getvalue()), from_files(saved_model, encode_png(upright))
        )


@pytest.mark.parametrize("xmp", [b'<a tiff:Orientation="6"/>', b"<tiff:Orientation>8</tiff:Orientation>"])
def test_encoded_also_takes_the_orientation_from_xmp(saved_model, room, xmp):
    Image.fromarray(room.rgb).save(file := io.BytesIO(), "JPEG", xmp=xmp)
    upright = decoding.read_rgb(decoding.Embedded("photo", file.getvalue()))
    assert upright.shape == (160, 120, 3)
    np.testing.assert_array_equal(
        from_files(saved_model, file.getvalue()), from_files(saved_model, encode_png(upright))
    )


def test_encoded_takes_65535_as_missing_and_no_depth_map_as_colour(saved_model, room):
    counts, rgb = np.rint(room.depth * 1000).astype("uint16"), encode_png(room.rgb)
    files = [encode_png(np.where(room.labels == 1, hole, counts).astype("uint16")) for hole in (0, 65535)]
    np.testing.assert_array_equal(*(from_files(saved_model, rgb, depth) for depth in files))
    with pytest.raises(tf.errors.InvalidArgumentError, match="must be colour"):
        from_files(saved_model, files[1], files[1])


@pytest.mark.parametrize(("factor", "message"), [(1000, "in metres"), (-1, "negative")])
def test_the_default_signature_refuses_millimetres_and_negative_depth(saved_model, room, factor, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        saved_model.run({"rgb": room.rgb[None], "depth": room.depth[None] * factor})


IN_USE = """
import sys, numpy as np, keras_msf as msf
segmenter, frame = msf.Segmenter(sys.argv[1]), (np.full((9, 9, 3), 99, "uint8"), np.ones((9, 9)))
before = segmenter(*frame).confidence
open(sys.argv[1], "wb").close()
assert (segmenter(*frame).confidence == before).all()
"""


def test_a_tflite_file_may_be_overwritten_while_it_is_in_use(tiny, tmp_path):
    assert python("-c", IN_USE, shutil.copy(tiny / "export/model_int8.tflite", tmp_path)).returncode == 0


@pytest.mark.parametrize("name", ["export/model_int8.tflite", "run/model.keras"])
def test_a_zeroed_block_is_noticed(tiny, tmp_path, name):
    content = bytearray((tiny / name).read_bytes())
    content[len(content) // 2 : len(content) // 2 + 4096] = bytes(4096)
    (path := tmp_path / (tiny / name).name).write_bytes(content)
    with pytest.raises(msf.InputError, match="is damaged"):
        msf.Segmenter(path)


@pytest.mark.slow
def test_another_model_keeps_the_earlier_tflite_files(tmp_path):
    first, second = Tiny(2), Tiny(3)
    for model in (first, first, second):
        before = (tmp_path / "model.tflite").read_bytes() if model is second else None
        msf.export_model(model, tmp_path)
    assert (tmp_path / "earlier/2/model.tflite").read_bytes() == before
    reports = [json.loads((folder / "export.json").read_text()) for folder in (tmp_path / "earlier/2", tmp_path)]
    assert [(len(report["model"]["classes"]), next(iter(report["files"]))) for report in reports] == [
        (2, "saved_model/2"),
        (3, "saved_model/3"),
    ]


EXPORT = """
import os, resource, signal, sys, keras_msf as msf
from keras_msf.export import exporter
from tests.tiny import Tiny
if sys.argv[2] == "kill":
    exporter._verify = lambda *_: os._exit(9)
else:
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
try:
    msf.export_model(Tiny(2), sys.argv[1])
except msf.InputError as error:
    sys.exit(str(error))
"""


@pytest.mark.slow
def test_what_a_killed_export_left_is_removed_and_a_running_ones_is_not(tmp_path):
    assert python("-c", EXPORT, tmp_path, "kill").returncode == 9
    assert list(tmp_path.glob(".msf-staging*/model.tflite"))
    with storage.staging_folder(tmp_path) as running:
        msf.export_model(Tiny(2), tmp_path)
        assert [path for path in tmp_path.glob(".msf-staging*") if path.is_dir()] == [running]
    assert not list(tmp_path.glob(".msf-staging*"))


@pytest.mark.slow
def test_a_failed_write_is_a_message_and_leaves_nothing(tmp_path):
    done = python("-c", EXPORT, tmp_path, "limit")
    assert done.stderr.splitlines()[-1].startswith(f"{tmp_path} cannot be written: File too large.")
    assert not list(tmp_path.iterdir())


HUGE = """
import numpy as np, keras_msf as msf
from keras_msf.evaluation.bench import peak_megabytes
segmenter, frame = msf.Segmenter(msf.RTSegNet(40, (64, 48), weights=None)), np.zeros((4000, 6000, 3), "uint8")
assert segmenter(frame).labels.shape == segmenter.averaged(True, [1])(frame).labels.shape == (4000, 6000)
print(peak_megabytes())
"""


@pytest.mark.slow
def test_memory_does_not_grow_as_pixels_times_classes():
    # One copy of the logits at the frame's size would take 3,840 MB.
    assert float(python("-c", HUGE).stdout) < 3000


def test_a_frame_over_the_limit_gets_nearly_the_same_labels(room, tmp_path, monkeypatch):
    perturb(model := Tiny(6))
    rgb = room.resized(network.Size(960, 720)).rgb
    expected = msf.Segmenter(model)(rgb).labels
    monkeypatch.setattr(network, "MAX_LOGITS", 6 * 480 * 360)
    msf.export_model(model, tmp_path / "export", frame_size=(960, 720))
    for form in (model, tmp_path / "export", tmp_path / "export/model.tflite"):
        assert 0.95 < np.mean(msf.Segmenter(form)(rgb).labels == expected) < 1
