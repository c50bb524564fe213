"""Properties of the decoders. Files are written by OpenCV where it can, so that Pillow does not check itself."""

import struct
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from keras_msf import InputError
from keras_msf.core.depth import to_metres
from keras_msf.imaging import decoding
from keras_msf.imaging.decoding import Embedded
from keras_msf.imaging.encoding import encode_png
from tests.support import photo, save, tiled

sides = st.integers(1, 12)
planes = st.tuples(sides, sides)
pictures = arrays("uint8", st.tuples(sides, sides, st.just(3)))


def encoded(pixels, suffix=".png"):
    return Embedded("the file", cv2.imencode(suffix, pixels)[1].tobytes())


@given(pictures, st.sampled_from([".png", ".tiff", ".bmp"]))
def test_colour_comes_back_red_first(rgb, suffix):
    np.testing.assert_array_equal(decoding.read_rgb(encoded(rgb[..., ::-1], suffix)), rgb)


@given(pictures, st.integers(0, 255), st.sampled_from([".png", ".tiff"]))
def test_alpha_grey_and_16_bits_change_nothing(rgb, alpha, suffix):
    rgb[0, 0] = 254
    bgr, grey = rgb[..., ::-1], rgb[..., :1].repeat(3, -1)
    np.testing.assert_array_equal(decoding.read_rgb(encoded(np.insert(bgr, 3, alpha, -1))), rgb)
    for stored, wanted in ((bgr * np.uint16(257), rgb), (grey[..., 0], grey), (grey[..., 0] * np.uint16(257), grey)):
        np.testing.assert_array_equal(decoding.read_rgb(encoded(stored, suffix)), wanted)


@given(pictures, st.integers(1, 8))
def test_exif_orientation_is_applied_as_opencv_applies_it(rgb, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    file = Embedded("the file", encode_png(rgb, exif=exif))
    wanted = cv2.imdecode(np.frombuffer(file.content, "uint8"), cv2.IMREAD_COLOR_RGB)
    read = decoding.read_photo(file)
    np.testing.assert_array_equal(read.rgb, wanted)
    assert read.rotated == (orientation > 1)


@given(arrays(st.sampled_from(["uint8", "uint16"]), planes), st.sampled_from([".png", ".tiff"]))
def test_ids_come_back_exactly(ids, suffix):
    np.testing.assert_array_equal(decoding.read_mask(encoded(ids, suffix)).values, ids)


@given(
    arrays(
        "float32", planes, elements=st.floats(0.5, 50, width=32) | st.sampled_from([0, -1, np.nan, np.inf, -np.inf])
    ),
    st.sampled_from(["<f4", "<f8", ">f4"]),
)
def test_float_depth_is_the_same_from_tiff_and_npy(depth, kind):
    depth[0, 0] = 1
    wanted = np.where(np.isfinite(depth) & (depth > 0), depth, 0)
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "depth.NPY").open("wb") as file:
            np.save(file, np.asfortranarray(depth.astype(kind)))
        for source in (Path(folder, "depth.NPY"), encoded(depth.astype(kind[1:]), ".tiff")):
            np.testing.assert_array_equal(to_metres(decoding.read_depth(source), "m"), wanted)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.sampled_from([".png", ".jpg", ".bmp", ".tiff", ".webp"]), st.floats(0, 1))
def test_a_truncated_file_is_refused_or_read_exactly(suffix, fraction):
    whole = encoded(photo(0, 16, 16), suffix)
    try:
        rgb = decoding.read_rgb(Embedded("the file", whole.content[: int(fraction * len(whole.content))]))
    except InputError:
        assert fraction < 1
    else:
        np.testing.assert_array_equal(rgb, decoding.read_rgb(whole))


@pytest.mark.parametrize(
    ("read", "pixels", "message"),
    [
        (decoding.read_rgb, tiled([(4095, 100, 7)], "uint16"), "no clear white level"),
        (decoding.read_mask, tiled([(1, 1, 1), (2, 2, 2)], "uint16"), "neither grey nor 8-bit"),
        (decoding.read_mask, tiled([(0, 0, 0, 0), (0, 0, 255, 0), (0, 0, 255, 255)]), "in its transparency"),
        (decoding.read_mask, tiled([(0, 0, 255, 0), (0, 0, 255, 255)]), "in its transparency"),
        (decoding.read_depth, tiled(range(20, 68), "uint16", width=24) << 8, "made from such a picture"),
        (decoding.read_depth, cv2.applyColorMap(tiled(range(48)), cv2.COLORMAP_JET), "8-bit or coloured"),
        (decoding.read_depth, tiled(range(20, 68), "uint16", width=24) * 257, "made from such a picture"),
    ],
)
def test_what_would_be_misread_is_refused(read, pixels, message):
    with pytest.raises(InputError, match=message):
        read(encoded(pixels))


def test_a_mask_on_a_transparent_background_is_read(tmp_path):
    mask = decoding.read_mask(save(tmp_path / "mask.png", tiled([(0, 0, 0, 0), (255, 0, 0, 255)])))
    assert mask.values[0, :2].tolist() == [[0, 0, 0], [255, 0, 0]]


def test_an_array_of_objects_is_not_unpickled(tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    np.save(tmp_path / "depth.npy", np.array([[Touches()]]))
    with pytest.raises(InputError, match="array of numbers"):
        decoding.read_depth(tmp_path / "depth.npy")
    assert not (tmp_path / "ran").exists()


def test_a_huge_array_is_refused(tmp_path):
    np.lib.format.open_memmap(tmp_path / "depth.npy", "w+", "uint16", (5000, 6000))
    with pytest.raises(InputError, match="6000x5000 is over the limit"):
        decoding.read_depth(tmp_path / "depth.npy")


def test_a_malformed_tag_beside_the_orientation_does_no_harm():
    # Upside down, and a resolution stored as text.
    tags = struct.pack("<HHHII", 2, 0x0112, 3, 1, 3) + struct.pack("<HHI4sI", 0x011A, 2, 3, b"72", 0)
    file = Embedded("the file", encode_png(photo(0), exif=b"Exif\0\0II*\0\x08\0\0\0" + tags))
    np.testing.assert_array_equal(decoding.read_rgb(file), photo(0)[::-1, ::-1])


def test_floats_are_ids_only_if_whole(tmp_path):
    np.save(tmp_path / "mask.npy", np.array([[0.0, 3.0]]))
    assert decoding.read_mask(tmp_path / "mask.npy").values.tolist() == [[0, 3]]
    np.save(tmp_path / "mask.npy", np.array([[0.0, 0.5]]))
    with pytest.raises(InputError, match="not ids"):
        decoding.read_mask(tmp_path / "mask.npy")


def test_a_huge_image_is_refused_from_its_header(tmp_path):
    Image.new("1", (6000, 5000)).save(tmp_path / "huge.png")
    (tmp_path / "huge.png").write_bytes((tmp_path / "huge.png").read_bytes()[:100])
    with pytest.raises(InputError, match="6000x5000 is over the limit"):
        decoding.read_rgb(tmp_path / "huge.png")


@pytest.mark.parametrize(("name", "options"), [("a.jpg", {}), ("a.webp", {}), ("a.tif", {"compression": "jpeg"})])
def test_lossy_masks_are_refused(name, options, tmp_path):
    with pytest.raises(InputError, match="alters ids"):
        decoding.read_mask(save(tmp_path / name, np.zeros((8, 8), "uint8"), **options))


def test_depth_given_as_colour_is_refused(tmp_path):
    with pytest.raises(InputError, match="like a depth map"):
        decoding.read_rgb(save(tmp_path / "depth.png", np.full((4, 4), 9000, "uint16")))
