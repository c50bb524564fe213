import struct
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_msf import InputError
from keras_msf.core.frame import Size
from keras_msf.sources.ros.messages import images, rvl
from tests.support import photo, tiled

# What the RVL encoder of ROS's compressed_depth_image_transport makes of these counts.
COUNTS = [[0, 0, 1500, 1501], [1499, 65535, 0, 1], [2000, 2000, 0, 0]]
RVL = bytes.fromhex("23e58f2413f39a89ebf3ffbf000002e7")


def raw(pixels, encoding, padding=0):
    rows = np.pad(np.ascontiguousarray(pixels).reshape(len(pixels), -1).view("uint8"), ((0, 0), (0, padding)))
    fields = {"step": rows.shape[1], "data": rows.ravel(), "is_bigendian": pixels.dtype.byteorder == ">"}
    return SimpleNamespace(**Size.of(pixels)._asdict(), encoding=encoding, **fields)


def compressed(form, content):
    return SimpleNamespace(format=form, data=np.frombuffer(content, "uint8"))


def png(pixels):
    return cv2.imencode(".png", pixels)[1].tobytes()


def test_colour_in_every_order_with_padded_rows():
    rgb = photo(0)
    bgr = rgb[..., ::-1]
    for message in (
        raw(rgb, "rgb8", padding=5),
        raw(bgr, "bgr8"),
        raw(np.insert(bgr, 3, 9, -1), "bgra8"),
        compressed("rgb8; png compressed bgr8", png(bgr)),
    ):
        np.testing.assert_array_equal(images.colour(message), rgb)


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_bayer_patterns_are_named_as_ros_names_them(pattern):
    cell = np.array([{"r": 200, "g": 100, "b": 30}[letter] for letter in pattern], "uint8").reshape(2, 2)
    assert images.colour(raw(np.tile(cell, (4, 4)), f"bayer_{pattern}8"))[3, 3].tolist() == [200, 100, 30]


@pytest.mark.parametrize(
    ("encoding", "pair"), [("yuv422", [(90, 81), (240, 81)]), ("yuv422_yuy2", [(81, 90), (81, 240)])]
)
def test_yuv_red(encoding, pair):
    assert images.colour(raw(tiled(pair), encoding))[0, 0] == pytest.approx([255, 0, 0], abs=2)


def test_depth_in_every_form():
    counts, header = np.array(COUNTS, "uint16"), struct.pack("<iff", 0, np.nan, 7)
    for message in (
        raw(counts.astype(">u2"), "16UC1", padding=3),
        compressed("16UC1; compressedDepth", header + png(counts)),
        compressed("16UC1; compressedDepth png", header + png(counts)),
        compressed("16UC1; compressedDepth rvl", header + struct.pack("<II", 4, 3) + RVL),
        compressed("16UC1; png compressed ", png(counts)),
    ):
        assert images.depth(message).tolist() == COUNTS


def test_float_depth_travels_inverted():
    numerator = 100 * 101
    offset = 1 - numerator / 10
    counts = np.array([[0, numerator / 2 + offset, numerator / 0.5 + offset]], "uint16")
    message = compressed("32FC1; compressedDepth png", struct.pack("<iff", 0, numerator, offset) + png(counts))
    assert images.depth(message)[0] == pytest.approx([0, 2, 0.5])


@pytest.mark.parametrize(
    ("message", "text"),
    [
        (compressed("16UC1; jpeg compressed mono8", b""), "not /compressed"),
        (raw(tiled([5]), "mono8"), "8-bit"),
        (compressed("16UC1; compressedDepth", b""), "damaged"),
        (compressed("16UC1; compressedDepth rvl", bytes(12) + struct.pack("<II", 4, 3) + RVL[:8]), "does not fill"),
        (compressed("16UC1; compressedDepth rvl", bytes(12) + struct.pack("<II", 9999, 9999) + RVL), "over the limit"),
        (SimpleNamespace(**vars(raw(tiled([5], "uint16"), "16UC1")) | {"height": 7}), "do not fill 8x7"),
    ],
)
def test_unusable_depth_is_named(message, text):
    with pytest.raises(InputError, match=text):
        images.depth(message)


@given(st.binary(max_size=40))
def test_any_rvl_bytes_give_the_frame_or_a_value_error(code):
    try:
        shape = rvl.decode(code, Size(3, 2)).shape
    except ValueError:
        return
    assert shape == (2, 3)


def semi_planar(encoding, padding=0, extra_rows=0, **fields):
    """An 8x6 picture of BT.601's red, with its blue in the bottom right corner."""
    yuv = tiled([(81, 90, 240)]).copy()
    yuv[4:, 6:] = 41, 240, 110
    cell = 1 if encoding == "nv24" else 2
    chroma = yuv[::cell, ::cell, [2, 1] if encoding == "nv21" else [1, 2]].reshape(6 // cell, -1)
    planes = [
        np.pad(yuv[..., 0], ((0, extra_rows), (0, padding))),
        np.pad(chroma, ((0, extra_rows // cell), (0, 2 * padding // cell))),
    ]
    layout = {"width": 8, "height": 6, "step": 8 + padding} | fields
    return SimpleNamespace(encoding=encoding, data=np.concatenate(planes, axis=None), **layout)


@pytest.mark.parametrize(("encoding", "planes"), [("nv12", 1.5), ("nv21", 1.5), ("nv24", 3)])
def test_semi_planar_colour_however_a_driver_describes_it(encoding, planes):
    expected = tiled([(255, 0, 0)]).copy()
    expected[4:, 6:] = 0, 0, 255
    for options in ({}, {"padding": 2}, {"extra_rows": 10}, {"step": int(8 * planes)}, {"height": int(6 * planes)}):
        np.testing.assert_allclose(images.colour(semi_planar(encoding, **options)), expected, atol=2)
    with pytest.raises(InputError, match="do not fill 8x8"):
        images.colour(semi_planar(encoding, height=8))


def test_16_bit_colour():
    rgb = photo(0)
    wide = rgb.astype("uint16") * 257
    for message in (
        raw(wide.astype(">u2"), "rgb16", padding=2),
        raw(wide[..., ::-1] >> 4, "bgr16"),
        raw(np.insert(wide >> 6, 3, 65535, -1), "rgba16"),
        compressed("rgb16; png compressed bgr16", png(wide[..., ::-1])),
    ):
        np.testing.assert_array_equal(images.colour(message), rgb)
    mosaic = np.tile(np.array([[200, 100], [100, 30]], "uint16") << 8, (4, 4))
    for message in (raw(mosaic, "bayer_rggb16"), compressed("bayer_rggb16; png compressed ", png(mosaic))):
        assert images.colour(message)[3, 3].tolist() == [200, 100, 30]
    assert images.colour(raw(mosaic, "mono16"))[0, 0].tolist() == [200] * 3
