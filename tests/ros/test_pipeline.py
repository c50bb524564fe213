import struct
from unittest import mock

import cv2
import numpy as np
import pytest
from hypothesis import given, strategies

import keras_msf as msf
from keras_msf.imaging.encoding import encode_png
from keras_msf.ros.parameters import Parameters, with_parameter_names
from keras_msf.ros.pipeline import OUTPUTS, Pipeline
from tests import support
from tests.ros.fakes import camera_info, compressed, image

RGB = support.photo(0, 48, 64)
COUNTS = np.random.default_rng(0).integers(1000, 3000, (48, 64)).astype(np.uint16)
COUNTS[:2] = 0
COLOUR, DEPTH = image(RGB, "rgb8"), image(COUNTS, "16UC1")
POINT = [("xyz", "<f4", 3), ("label", "<u4")]


def label(rgb, metres):
    return rgb[..., 0] % 2 if metres is None else np.where(metres > 2, 2, rgb[..., 0] % 2)


LABELS, LABELS_WITHOUT_DEPTH = label(RGB, COUNTS / 1000), label(RGB, None)


def pipeline(depth="optional", topic="/color/image_raw", label=label, clock=lambda: 0, **options):
    backend, settings = support.stand_in_segmenter(label, depth=depth).backend, Parameters("stand-in", **options)
    with mock.patch("keras_msf.runtime.segmenter.open_backend", return_value=backend):
        made = Pipeline(settings.open_segmenter(), settings, topic, clock)
    made.camera_info = camera_info()
    return made


def run(pipeline, colour=COLOUR, depth=DEPTH, outputs=OUTPUTS):
    arrays = {}
    for name, fields in pipeline.process(colour, depth, outputs):
        assert len(fields["data"]) == fields["height"] * fields.get("step", fields.get("row_step"))
        kind = POINT if name == "points" else {"mono8": "u1", "rgb8": "3u1"}[fields["encoding"]]
        values = np.frombuffer(fields["data"], kind)
        arrays[name] = values.reshape(fields["height"], fields["width"], *values.shape[1:])
    return arrays


@pytest.mark.parametrize(
    ("colour", "depth", "options"),
    [
        (COLOUR, DEPTH, {}),
        (image(RGB[..., ::-1], "bgr8"), image(np.float32(np.where(COUNTS, COUNTS / 1000, np.nan)), "32FC1"), {}),
        (COLOUR, image(COUNTS * 10, "16UC1"), {"depth_unit": 0.0001}),
        (COLOUR, image(COUNTS, "16UC1", "other"), {"assume_registered": True}),
        (COLOUR, DEPTH, {"rotate": 90}),
        (
            compressed(encode_png(RGB), "rgb8; png compressed bgr8"),
            compressed(struct.pack("<iff", 0, 0, 0) + encode_png(COUNTS), "16UC1; compressedDepth png"),
            {},
        ),
    ],
)
def test_every_output(colour, depth, options, capsys):
    found = run(pipeline(**options), colour, depth)
    np.testing.assert_array_equal(found["mask"], LABELS)
    np.testing.assert_array_equal(found["confidence"], RGB[..., 1])
    np.testing.assert_array_equal(found["points"]["label"], LABELS)
    colours = np.array(msf.Classes.of(3).colours)[LABELS]
    np.testing.assert_allclose(found["overlay"], (colours + RGB) / 2, atol=0.5)
    assert np.isnan(found["points"]["xyz"][:2]).all()
    np.testing.assert_allclose(found["points"]["xyz"][2:, :, 2], COUNTS[2:] / 1000, rtol=1e-6)
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("topic", "model", "d"),
    [
        ("/color/image_raw", "plumb_bob", (0, 0, 0, 0, 0)),
        ("/color/image_raw", "", ()),
        ("/corrected/image_raw", "plumb_bob", (-0.15, 0.05, 0.002, -0.001, 0)),
        ("/rgb/image_raw", "rational_polynomial", (0.5, -2.6, 0.001, 0, 1.5, 0.4, -2.4, 1.4)),
        ("/fisheye/image_raw", "equidistant", (-0.01, 0.04, -0.04, 0.007)),
        ("/color/image_rect_color", "plumb_bob", (-0.15, 0.05, 0.002, -0.001, 0)),
    ],
)
def test_points_project_back_to_their_pixels(topic, model, d):
    made = pipeline(topic=topic)
    made.camera_info = info = camera_info(model=model, d=d)
    points = run(made)["points"]["xyz"][2:].reshape(-1, 1, 3).astype(float)
    lens = (info.p.reshape(3, 4)[:, :3], None) if "_rect" in topic else (info.k.reshape(3, 3), np.array(d or [0.0] * 4))
    project = cv2.fisheye.projectPoints if model == "equidistant" else cv2.projectPoints
    pixels = project(points, np.zeros(3), np.zeros(3), *lens)[0].reshape(46, 64, 2)
    np.testing.assert_allclose(pixels, np.stack(np.meshgrid(range(64), range(2, 48)), -1), atol=0.01)


@pytest.mark.parametrize(
    ("info", "cause"),
    [
        (None, "need camera_info"),
        (camera_info(128, 96), "is for 128x96"),
        (camera_info(model="other", d=(0.1,)), "not supported"),
        (mock.Mock(width=64, height=48, k=np.zeros(9), d=()), "cannot be fx"),
    ],
)
def test_without_a_usable_lens_only_the_points_are_missing(info, cause, capsys):
    made = pipeline()
    made.camera_info = info
    assert set(run(made)) == {"mask", "confidence", "overlay"}
    assert cause in capsys.readouterr().err


def test_void_is_in_every_output_and_keeps_its_points():
    found = run(pipeline(min_confidence=0.5))
    expected = np.where(RGB[..., 1] >= 128, LABELS, 255)
    np.testing.assert_array_equal(found["mask"], expected)
    np.testing.assert_array_equal(found["points"]["label"], expected)
    np.testing.assert_allclose(found["overlay"][expected == 255], RGB[expected == 255] / 2, atol=0.5)
    assert np.isfinite(found["points"]["xyz"][2:]).all()


@pytest.mark.parametrize(
    ("colour", "live", "is_void"), [(0 * RGB, False, True), (RGB, True, True), (RGB, False, False)]
)
def test_a_black_or_frozen_camera_gives_void(colour, live, is_void):
    made = pipeline(live=live)
    *_, found = (run(made, image(colour, "rgb8")) for _ in range(10))
    assert ((found["mask"] == 255).all(), not found["confidence"].any()) == (is_void, is_void)


def test_a_dark_16_bit_frame_is_not_brightened():
    made, wide = pipeline(), RGB.astype(np.uint16)
    bright, dark = (run(made, image(pixels, "rgb16"))["confidence"] for pixels in (wide << 4, wide << 2))
    np.testing.assert_array_equal([bright, dark], [RGB[..., 1], RGB[..., 1] // 4])


def test_only_what_has_subscribers_is_computed():
    model = mock.Mock(side_effect=label)
    made = pipeline(label=model)
    assert (run(made, None, None, []), model.call_count, made.wants_depth([])) == ({}, 0, False)
    with mock.patch("keras_msf.ros.messages.point_cloud") as cloud, mock.patch("cv2.addWeighted") as blend:
        assert list(run(made, outputs=["mask"])) == ["mask"]
    assert not cloud.called
    assert not blend.called


def test_a_colour_model_takes_depth_for_the_points_alone(capsys, recwarn):
    made = pipeline("unused")
    assert (made.wants_depth(["mask"]), made.wants_depth(["points"])) == (False, True)
    assert list(run(made, depth=None, outputs=["mask"])) == ["mask"]
    np.testing.assert_array_equal(run(made)["points"]["label"], LABELS_WITHOUT_DEPTH)
    assert (capsys.readouterr().err, len(recwarn)) == ("", 0)


@pytest.mark.parametrize(
    ("depth", "cause"),
    [
        (None, "Depth has stopped"),
        (image(COUNTS, "16UC1", "depth_optical"), "frame is depth_optical"),
        (image(COUNTS[::2, ::2], "16UC1"), "Align depth"),
        (image(RGB[..., 0], "mono8"), "8-bit"),
        (image(np.float32(COUNTS), "32FC1"), "mm is likely"),
        (compressed(b"", "16UC1; compressedDepth png"), "damaged"),
    ],
)
def test_without_usable_depth_it_goes_on_from_colour_and_says_so(depth, cause, capsys):
    found = run(pipeline(), depth=depth)
    np.testing.assert_array_equal(found["mask"], LABELS_WITHOUT_DEPTH)
    assert "points" not in found
    warning = capsys.readouterr().err.splitlines()[0]
    assert warning.startswith("Using colour alone.")
    assert cause in warning
    assert run(pipeline("required"), depth=depth) == {}
    assert "this model needs depth" in capsys.readouterr().err


def test_a_warning_is_repeated_every_ten_seconds_until_depth_is_back(capsys):
    now = 0
    made = pipeline(clock=lambda: now)
    for now in range(30):
        run(made, depth=None if now < 25 else DEPTH, outputs=["mask"])
    said = [line[:14] for line in capsys.readouterr().err.splitlines() if "frozen" not in line]
    assert said == ["Using colour a"] * 3 + ["Depth is back."]


def test_a_servers_failure_costs_one_frame(capsys):
    made = pipeline(label=mock.Mock(side_effect=[ConnectionError("It is down."), LABELS]))
    assert (run(made), len(run(made))) == ({}, 4)
    assert capsys.readouterr().err == "A frame was skipped. Cause: It is down.\n"


@given(strategies.data())
def test_bad_messages_never_stop_it(data):
    def bad(good):
        encoding = data.draw(strategies.sampled_from(["", "rgb8", "yuyv", "bayer_rggb8", "16UC1", "32FC1", "png"]))
        if data.draw(strategies.booleans()):
            content = (bytes(12) + encode_png(good))[data.draw(strategies.sampled_from([0, 12])) :]
            suffix = data.draw(strategies.sampled_from(["", "; compressedDepth png", "; compressedDepth rvl"]))
            return compressed(content[: data.draw(strategies.sampled_from([0, 5, 40, None]))], encoding + suffix)
        message = image(good, encoding)
        field = data.draw(strategies.sampled_from(["width", "height", "step"]))
        setattr(message, field, data.draw(strategies.sampled_from([0, 1, 3, 2**32 - 1])))
        return message

    made = pipeline()
    run(made, bad(RGB))
    assert "mask" in run(made, depth=bad(COUNTS))
    np.testing.assert_array_equal(run(made)["mask"], LABELS)


def test_parameters_take_numbers_as_users_spell_them():
    found = Parameters("file", min_confidence=1, rotate=90.0, depth_unit=0.001)
    assert repr((found.min_confidence, found.rotate, found.depth_unit)) == "(1.0, 90, '0.001')"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": ""}, "Give model:=FILE"),
        ({"live": "maybe"}, "live:= must be true or false"),
        ({"rotate": 0.5}, "rotate:= must be a whole number"),
        ({"rotate": 45}, "rotate:= must be 0, 90"),
        ({"min_confidence": 50}, "from 0 to 1"),
        ({"color_transport": "theora"}, "raw, compressed"),
        ({"depth_unit": "feet"}, "Unknown depth unit"),
        ({"depth_timeout": 0}, "more than 0"),
    ],
)
def test_bad_parameters_are_refused(options, message):
    with pytest.raises(msf.InputError) as refusal:
        Parameters(**{"model": "file"} | options).open_segmenter()
    assert message in with_parameter_names(str(refusal.value))


def test_a_model_that_needs_depth_is_refused_without_a_depth_topic():
    with pytest.raises(msf.InputError, match="needs depth"):
        pipeline("required", depth_transport="none")


def test_the_launch_file_and_the_manual_have_every_parameter():
    launch = (support.ROOT / "serving/ros2/launch/segmentation.launch.py").read_text()
    manual = (support.ROOT / "docs/ros2.md").read_text()
    for name in Parameters.__annotations__:
        assert f'"{name}"' in launch
        assert f"| `{name}` |" in manual
