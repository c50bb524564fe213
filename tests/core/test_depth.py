from contextlib import nullcontext

import numpy as np
import pytest
import tensorflow as tf

import keras_msf as msf
from keras_msf.core.depth import to_metres, to_millimetres
from keras_msf.data.readers import sunrgbd
from keras_msf.data.records import codec
from keras_msf.data.sample import DecodedSample, Depth
from keras_msf.imaging import decoding
from tests.support import frames_of, photo, save, stand_in_segmenter, tiled


@pytest.mark.parametrize(
    ("unit", "dtype"), [("mm", "uint16"), ("d405", "uint16"), ("mm", "int32"), ("d405", "float32")]
)
def test_65535_from_a_sensor_is_missing(unit, dtype):
    metres = to_metres(tiled([4000, 65535, 65534], dtype), unit)
    assert (metres[0, :3] / metres[0, 0] * 4000).round().tolist() == [4000, 0, 65534]


def test_65535_is_never_written(rooms, prepare, tmp_path):
    assert to_millimetres(np.array([65.534, 65.535, 80.0])).tolist() == [65534, 0, 0]
    save(rooms / "depth/room0001.png", tiled([900, 65535], "uint16", 36, 48))
    (rooms / "depth/room0002.png").unlink()
    save(rooms / "depth/room0002.tif", tiled([900, 80_000], "float32", 36, 48))
    records = prepare(rooms, depth_unit="mm")
    frames = frames_of(records)
    assert [*frames["room0001"].depth[0, :2], *frames["room0002"].depth[0, :2]] == pytest.approx(
        [0.9, 0, 0.9, 80], abs=1e-3
    )
    assert max(decoding.read_plane(stored).max() for stored in stored_planes(records, "depth")) == 65534
    assert sunrgbd.read_depth(save(tmp_path / "sun.png", tiled([8000, 65535], "uint16")))[0, :2].tolist() == [1000, 0]


def stored_planes(records, feature):
    for record in tf.data.TFRecordDataset([str(records.folder / name) for name in records.manifest.shards]):
        yield decoding.Embedded(
            feature, tf.train.Example.FromString(record.numpy()).features.feature[feature].bytes_list.value[0]
        )


def test_65535_in_stored_records_is_still_a_distance():
    frame = DecodedSample("a", decoding.Photo(photo(0)), tiled([0]), Depth(tiled([65535], "uint16"), 1e-4, False), None)
    assert codec.decode(codec.encode(frame, False), "a").depth[0, 0] == pytest.approx(6.5535)


@pytest.mark.parametrize(
    ("values", "message"),
    [([-2.0], "negative"), ([-2.0, -3.0, -1.5, 1.0, -4.0], "negative"), ([150.0], "millimetres or metres")],
)
def test_nonsense_depth_is_refused(values, message):
    with pytest.raises(msf.InputError, match=message):
        stand_in_segmenter(lambda rgb, _: rgb[..., 0])(photo(0, 40, 56), tiled(values, "float32", 40, 56))


def test_a_stated_unit_and_a_marker_for_holes_are_trusted():
    assert [to_metres(tiled([150], "float32"), unit)[0, 0] for unit in ("mm", "m")] == pytest.approx([0.15, 150])
    assert to_metres(tiled([-1, -1, 2], "float32", 40, 56), None)[0, :3].tolist() == [0, 0, 2]


def test_a_camera_that_has_given_metres_may_look_far_or_see_nothing(rooms, prepare):
    segmenter = stand_in_segmenter(lambda _, metres: metres)
    values = [20, 45, -1, np.float32(65535) / 1000, 20]
    assert [segmenter(photo(0), tiled([value], "float32")).labels[0, 0] for value in values] == [20, 45, 0, 0, 20]
    for usual in (20, 150):
        for number, path in enumerate(sorted((rooms / "rgb").iterdir())):
            (rooms / "depth" / path.name).unlink(missing_ok=True)
            np.save(rooms / "depth" / path.stem, tiled([{0: 45, 1: -1}.get(number, usual)], "float32", 36, 48))
        with pytest.raises(msf.InputError, match="millimetres or metres") if usual == 150 else nullcontext():
            assert frames_of(prepare(rooms))["room0000"].depth[0, 0] == pytest.approx(45)


def test_depth_with_invalid_pixels_is_not_taken_for_a_photo(tmp_path):
    with pytest.raises(msf.InputError, match="like a depth map"):
        decoding.read_rgb(save(tmp_path / "depth.png", tiled([1200, 65535], "uint16")))


def test_depth_becomes_metres_with_zero_for_holes():
    assert to_metres(np.array([[1500, 0]], "uint16"), "mm").tolist() == [[pytest.approx(1.5), 0]]
    assert to_metres(np.array([[2, np.nan, np.inf, -np.inf]]), None).tolist() == [[2, 0, 0, 0]]


@pytest.mark.parametrize(
    ("value", "dtype", "unit", "message"),
    [
        (1500, "uint16", None, "needs its unit"),
        (1500, "float32", None, "mm is likely"),
        (1.5, "float32", "mm", "m is likely"),
        (20000, "uint16", "m", "tum is likely; l515 or d405 would also fit"),
        (60000, "uint16", "m", "d405 is likely"),
        (100, "uint8", "mm", "cannot hold distances"),
        (1500, "uint16", "feet", "Unknown depth unit"),
        (1500, "uint16", -1, "Unknown depth unit"),
    ],
)
def test_implausible_depth_is_refused(value, dtype, unit, message):
    with pytest.raises(msf.InputError, match=message):
        to_metres(np.full((4, 4), value, dtype), unit)


@pytest.mark.parametrize(("unit", "metres"), [("mm", 5), ("TUM", 1), ("d405", 0.5), ("L515", 1.25), ("0.002", 10)])
def test_named_units(unit, metres):
    assert to_metres(np.array([[5000]], "uint16"), unit).item() == pytest.approx(metres)
