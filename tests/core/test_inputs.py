import numpy as np
import pytest
from PIL import Image

import keras_msf as msf
from keras_msf.core.depth import to_metres
from keras_msf.core.frame import Size
from keras_msf.data.readers.helpers.label_table import LabelTable
from keras_msf.imaging import decoding
from keras_msf.imaging.drawing import overlay, with_legend
from keras_msf.imaging.folders import natural_order
from tests.support import save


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
def test_doubtful_depth_is_refused(value, dtype, unit, message):
    with pytest.raises(msf.InputError, match=message):
        to_metres(np.full((4, 4), value, dtype), unit)


@pytest.mark.parametrize(("unit", "metres"), [("mm", 5), ("TUM", 1), ("d405", 0.5), ("L515", 1.25), ("0.002", 10)])
def test_named_units(unit, metres):
    assert to_metres(np.array([[5000]], "uint16"), unit).item() == pytest.approx(metres)


@pytest.mark.parametrize("text", ["640", "640x0", "-1x4", "640*480", "9000x9000"])
def test_bad_sizes_are_refused(text):
    with pytest.raises(msf.InputError):
        Size.parse(text)


def test_a_huge_image_is_refused_from_its_header(tmp_path):
    Image.new("1", (6000, 5000)).save(tmp_path / "huge.png")
    (tmp_path / "huge.png").write_bytes((tmp_path / "huge.png").read_bytes()[:100])
    with pytest.raises(msf.InputError, match="6000x5000 is over the limit"):
        decoding.read_rgb(tmp_path / "huge.png")


@pytest.mark.parametrize(("name", "options"), [("a.jpg", {}), ("a.webp", {}), ("a.tif", {"compression": "jpeg"})])
def test_lossy_masks_are_refused(name, options, tmp_path):
    with pytest.raises(msf.InputError, match="alters ids"):
        decoding.read_mask(save(tmp_path / name, np.zeros((8, 8), "uint8"), **options))


def test_a_grey_palette_is_read_only_where_it_agrees_with_its_indices(tmp_path):
    mask = Image.fromarray(np.array([[0, 1]], "uint8"))
    mask.putpalette([0, 0, 0, 1, 1, 1])
    mask.save(tmp_path / "mask.png")
    table = LabelTable({0: 0, 1: 1, 4: 1}, "")
    assert table.read(tmp_path / "mask.png").tolist() == [[0, 1]]
    mask.putpalette([0, 0, 0, 4, 4, 4])
    mask.save(tmp_path / "mask.png")
    with pytest.raises(msf.InputError, match="either could be the ids"):
        table.read(tmp_path / "mask.png")


def test_depth_given_as_colour_is_refused(tmp_path):
    with pytest.raises(msf.InputError, match="like a depth map"):
        decoding.read_rgb(save(tmp_path / "depth.png", np.full((4, 4), 9000, "uint16")))


def test_every_class_has_its_own_colour():
    assert len(set(msf.Classes.of(255).colours)) == 255


def test_the_legend_lists_the_classes_present_largest_first():
    classes = msf.Classes(("a", "b", "c"), ((200, 0, 0), (0, 200, 0), (0, 0, 200)))
    labels = np.full((120, 160), 2, "uint8")
    labels[:30] = 0
    picture = np.full((120, 160, 3), 80, "uint8")
    drawn = with_legend(picture, labels, classes)
    assert drawn[[6, 18, 30], 6].tolist() == [[0, 0, 200], [200, 0, 0], [80, 80, 80]]
    assert drawn[:12, 14:].min(-1).max() > 150
    assert (picture == 80).all()


def test_overlay_blends_class_colours():
    classes = msf.Classes(("a", "b"), ((200, 0, 0), (0, 0, 100)))
    picture = overlay(np.full((1, 2, 3), 100, "uint8"), np.array([[0, 1]], "uint8"), classes)
    assert picture.tolist() == [[[150, 50, 50], [50, 50, 100]]]


def test_classes_may_be_a_numpy_count_but_not_one_text():
    assert list(msf.Classes.of(np.int64(3))) == ["0", "1", "2"]
    with pytest.raises(msf.InputError, match="one text 'road'"):
        msf.Classes.of("road")


def test_names_that_differ_in_zeros_alone_have_one_order():
    names = ["a01", "a1", "a2", "a10"]
    assert sorted(["a10", "a1", "a2", "a01"], key=natural_order) == names
