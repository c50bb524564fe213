import re

import numpy as np
import pytest
from PIL import Image

from keras_msf import InputError
from tests.support import ROOT, frames_of, photo, save, tiled, write

FOLDERS = "rgb: images\nlabels: masks\n"


@pytest.fixture
def describe(src, prepare):
    """Write two frames with these mask values, and prepare them by this YAML."""

    def run(text, values=(0, 1), dtype="uint8"):
        for seed in range(2):
            save(src / "images" / f"{seed}.png", photo(seed))
            save(src / "masks" / f"{seed}.png", tiled(values, dtype))
        write(src / "msf.yaml", text)
        return prepare()

    return run


def test_the_manuals_example(src, prepare):
    text = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/data.md").read_text(), re.DOTALL)[1]
    for seed, (scene, name) in enumerate([("hall [2]", "1"), ("hall [2]", "2"), ("kitchen", "1")]):
        save(src / "scenes" / scene / "color" / f"{name}.JPG", photo(seed))
        save(src / "scenes" / scene / "masks" / f"{name}_mask.png", tiled([0, 1, 2, 3]))
        save(src / "scenes" / scene / "depth" / f"{name}.png", tiled([3000 + seed], "uint16"))
    write(src / "val.txt", "scenes/hall [2]/color/1.JPG")
    records = prepare(write(src / "any name.yml", text + "val: val.txt"))
    assert list(frames_of(records, "val")) == ["hall [2]/1"]
    (frame,) = records.frames("test")
    assert (list(records.classes), frame.name, frame.labels[0, :4].tolist()) == (
        ["table", "cable"],
        "kitchen/1",
        [255, 0, 1, 1],
    )
    assert frame.depth[0, 0] == pytest.approx(0.3002)


@pytest.mark.parametrize(
    ("text", "values", "names", "labels"),
    [
        ("classes: [no, 010, 1.10]", [2, 1, 255], ["no", "010", "1.10"], [2, 1, 255]),
        ("classes: [a, b]\nvoid: [7, 255]", [0, 1, 7], ["a", "b"], [0, 1, 255]),
        ("ids: {background: 0, cable: 255}", [0, 255], ["background", "cable"], [0, 1]),
        ("classes: [b, a]\nids: {a: 1, b: 2, void: 0}", [0, 1, 2], ["b", "a"], [255, 1, 0]),
        ("colours: {a: [0, 0, 0], b: '#FFffff'}", [0, 255], ["a", "b"], [0, 1]),
        (
            "colors:\n  a: 255,0,0\n  b: [[0, 9, 0], '#000009']\nvoid: [0, 0, 0]",
            [(0, 0, 9), (0, 9, 0), (255, 0, 0), (0, 0, 0)],
            ["a", "b"],
            [1, 1, 0, 255],
        ),
    ],
)
def test_tables(describe, text, values, names, labels):
    records = describe(FOLDERS + text, values)
    assert (list(records.classes), frames_of(records)["0"].labels[0, : len(labels)].tolist()) == (names, labels)


def test_ids_beyond_eight_bits(describe):
    records = describe(FOLDERS + "ids: {a: 40000, b: 256}", [256, 40000], "uint16")
    assert frames_of(records)["0"].labels[0, :2].tolist() == [1, 0]


def test_one_flat_folder_with_renumbered_palettes(src, prepare):
    for seed, palette in enumerate([[9, 0, 0, 0, 9, 0], [0, 9, 0, 9, 0, 0]]):
        save(src / f"{seed}.png", photo(seed))
        mask = Image.fromarray(tiled([0, 1]))
        mask.putpalette(palette)
        mask.save(src / f"{seed}_m.png")
    write(src / "msf.yaml", "rgb: '*.png'\nlabels: '*_m.png'\ncolours: {red: [9, 0, 0], green: [0, 9, 0]}")
    frames = frames_of(prepare())
    assert {name: frame.labels[0, :2].tolist() for name, frame in frames.items()} == {"0": [0, 1], "1": [1, 0]}


def test_folders_named_for_splits_decide(src, prepare):
    for seed, split in enumerate(["training", "Valid", "test"]):
        save(src / "images" / split / "0.png", photo(seed))
        save(src / "masks" / split / "0.png", tiled([0, 1]))
    write(src / "msf.yaml", FOLDERS + "classes: [a, b]")
    np.testing.assert_array_equal(next(prepare().frames("val")).rgb, photo(1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must hold keys"),
        ("rgb: *.png", "line 1.*put quotes"),
        (FOLDERS, "needs one of"),
        (FOLDERS + "clases: [a, b]", "Did you mean classes"),
        (FOLDERS + "ids:\n  a: 0\n  a: 1", "line 5: found duplicate key"),
        (FOLDERS + "ids: {0: a, 1: b}", "0 needs a whole number"),
        (FOLDERS + "ids: {a: 0, b: [0, 1]}", "0 is both a and b"),
        (FOLDERS + "ids: {a: 0, b: 2}", "0.png holds ids that name no class: 1 on 24 pixels"),
        (FOLDERS + "classes: [a, b]\nvoid: 0", "0 is both a and void"),
        (FOLDERS + "colours:\n  a: #000000\n  b: #010101", "Without quotes"),
        (FOLDERS + "colours: {a: [0, 0, 256], b: [1, 1, 1]}", "is not a colour"),
        (FOLDERS + "classes: [a, b]\ndepth_unit: mm", "no `depth:`"),
        (FOLDERS + "classes: [a, b]\ntest: x*", "there is no frame 'x"),
        (FOLDERS + "classes: nope.txt", "nope.txt cannot be read"),
        ("rgb: images\nlabels: masks/*.bmp\nclasses: [a, b]", "fits no image"),
        (FOLDERS + "classes: !!python/object/apply:os.getcwd []", "2 to 255 classes"),
    ],
)
def test_mistakes_name_their_cause(describe, text, message):
    with pytest.raises(InputError, match=message):
        describe(text)


def test_depth_that_is_left_out_need_not_be_there(describe, src, prepare):
    with pytest.raises(InputError, match="does not exist"):
        describe(FOLDERS + "depth: absent\nclasses: [a, b]")
    assert not prepare(depth_kind="none").has_depth
