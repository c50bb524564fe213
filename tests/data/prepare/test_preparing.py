import json
import shutil
import unicodedata

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image

import keras_msf as msf
from keras_msf.data.prepare.class_balance import ClassBalance
from keras_msf.data.readers import read_source
from keras_msf.data.sample import ReaderOptions
from tests.support import ROOT, frames_of, photo, python, save, shared, tiled


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(("unit", "metres_per_count"), [("mm", 0.001), (0.0002, 0.0002)])
def test_records_hold_the_files_exactly(rooms, tmp_path, unit, metres_per_count):
    png = rooms / "rgb" / "room0001.png"
    Image.open(png).save(png.with_suffix(".JPG"))
    png.unlink()
    save(rooms / "depth" / "room0002.png", np.arange(63807, 65535, dtype="uint16").reshape(36, 48))
    records = msf.prepare(rooms, tmp_path / "records", unit)
    assert (records.splits, records.frame_size) == ({"train": 10, "val": 1, "test": 1}, (48, 36))
    for frame in records.frames("train"):
        rgb, depth, labels = (
            np.asarray(Image.open(next((rooms / part).glob(f"{frame.name}.*")))) for part in ("rgb", "depth", "labels")
        )
        np.testing.assert_array_equal(frame.rgb, rgb)
        np.testing.assert_array_equal(frame.labels, labels)
        np.testing.assert_allclose(frame.depth, depth * metres_per_count, rtol=2e-7)


def test_float_depth_keeps_far_distances_and_marks_holes(rooms, tmp_path):
    metres = np.full((36, 48), 80.5, "float32")
    metres[0, :3] = np.nan, np.inf, -1
    metres[8:, :24], metres[8:, 24:] = 1e10, 65504  # Backgrounds, as renderers write them.
    for path in list((rooms / "depth").iterdir()):
        path.unlink()
        save(path.with_suffix(".tiff"), metres)
    depth = next(msf.prepare(rooms, tmp_path / "records", "m").frames("val")).depth
    assert depth[0, :4].tolist() == [0, 0, 0, pytest.approx(80.5)]
    assert not depth[8:].any()


def test_a_jpeg_that_only_pillow_reads_is_still_usable(rooms, tmp_path):
    jpeg = rooms / "rgb" / "room0011.jpg"
    Image.open(jpeg.with_suffix(".png")).save(jpeg)
    jpeg.with_suffix(".png").unlink()
    jpeg.write_bytes(jpeg.read_bytes()[:-2] + bytes(64))
    frame = next(msf.prepare(rooms, tmp_path / "records", "mm").frames("test"))
    np.testing.assert_array_equal(frame.rgb, Image.open(jpeg))


def test_camvid_weights_are_the_published_ones():
    source = read_source(shared("data/camvid"), ReaderOptions())
    assert {split: len(samples) for split, samples in source.splits.items()} == {"train": 367, "val": 101, "test": 233}
    balance = ClassBalance(len(source.classes))
    for sample in source.splits["train"]:
        balance.add(np.bincount(sample.labels.read().ravel(), minlength=256))
    wanted = [0.2793, 0.2017, 4.7865, 0.1490, 1.0000, 0.4217, 3.8467, 1.9736, 0.7889, 6.3747, 8.8587]
    assert balance.median_frequency_weights() == pytest.approx(wanted, abs=1e-4)


def test_weights_of_a_worked_example():
    balance = ClassBalance(4)
    balance.add(np.bincount([0, 0, 0, 1], minlength=256))
    balance.add(np.bincount([0, 2, 2, 2], minlength=256))
    assert balance.median_frequency_weights() == pytest.approx([1, 2, 2 / 3, 0])


def test_nyuv2_ids_shift_down_and_zero_is_void(rooms, tmp_path):
    (rooms / "labels").rename(rooms / "label40")
    save(rooms / "label40" / "room0011.png", np.resize(np.array([0, 1, 40], "uint8"), (36, 48)))
    records = msf.prepare(rooms, tmp_path / "records")
    assert next(records.frames("test")).labels[0, :3].tolist() == [255, 0, 39]
    assert (records.classes[0], records.classes[39]) == ("wall", "otherprop")


def test_camvid_eleven_is_void(tmp_path):
    for name in "ab":
        save(tmp_path / "CamVid" / "train" / f"{name}.png", photo(ord(name), 1, 3))
        save(tmp_path / "CamVid" / "trainannot" / f"{name}.png", np.array([[0, 10, 11]], "uint8"))
    records = msf.prepare(tmp_path / "CamVid", tmp_path / "records")
    assert next(records.frames("val")).labels.tolist() == [[0, 10, 255]]
    assert set(next(iter(records.dataset("val")))[0]) == {"rgb"}


def test_files_as_people_save_them_give_the_same_records(rooms, small_records, tmp_path):
    names = (rooms / "classes.txt").read_text().split()
    (rooms / "classes.txt").write_bytes(b"\xef\xbb\xbf" + " \r\n\r\n".join(["# rooms", *names, "", ""]).encode())
    (rooms / "test.txt").unlink()
    (rooms / "Test.TXT").write_bytes(b"\xef\xbb\xbf# held out\r\n\r\nrgb\\room0011.png\r\nroom0011\r\n")
    (rooms / "rgb" / "._room0001.png").write_bytes(b"resource fork")
    (rooms / "rgb" / "Thumbs.db").write_bytes(b"")
    Image.open(rooms / "rgb" / "room0002.png").convert("RGBA").save(rooms / "rgb" / "room0002.png")
    Image.open(rooms / "labels" / "room0003.png").convert("RGB").save(rooms / "labels" / "room0003.png")
    palette_mask = Image.open(rooms / "labels" / "room0004.png")
    palette_mask.putpalette(list(range(255, 237, -1)))
    palette_mask.save(rooms / "labels" / "room0004.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = Image.open(rooms / "rgb" / "room0005.png").transpose(Image.Transpose.ROTATE_90)
    sideways.save(rooms / "rgb" / "room0005.png", exif=exif)
    (rooms / "depth").rename(rooms / "Depth")
    assert msf.prepare(rooms, tmp_path / "again", "mm").manifest == small_records.manifest


def test_accents_pair_however_they_are_encoded(rooms, tmp_path):
    for part, form in (("rgb", "NFC"), ("depth", "NFD"), ("labels", "NFD")):
        (rooms / part / "room0011.png").rename(rooms / part / unicodedata.normalize(form, "café (1.2).png"))
    (rooms / "test.txt").write_text("café (1.2)\n", encoding="utf-8")
    assert next(msf.prepare(rooms, tmp_path / "out [1]", "mm").frames("test")).name == "café (1.2)"


def truncate(path):
    path.write_bytes(path.read_bytes()[:200])


def fill(path, value, dtype="uint8", shape=(36, 48)):
    save(path, np.full(shape, value, dtype))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda root: (root / "depth/room0003.png").unlink(), r"room0003.png has no partner in .*depth"),
        (lambda root: truncate(root / "rgb/room0003.png"), "room0003.png cannot be read"),
        (lambda root: fill(root / "labels/room0003.png", 6), "room0003.png holds ids .*: 6 on 1,728 pixels"),
        (lambda root: fill(root / "labels/room0003.png", 256, "uint16"), "no class: 256 on"),
        (lambda root: fill(root / "labels/room0003.png", (1, 2, 3), shape=(36, 48, 3)), "holds colours"),
        (lambda root: fill(root / "labels/room0003.png", 1, shape=(18, 24)), "is 24x18, but"),
        (lambda root: fill(root / "labels/room0011.png", 255), "test split is void"),
        (lambda root: [fill(path, [0, 255] * 24) for path in (root / "labels").iterdir()], "change 255 to 1"),
        (lambda root: (root / "depth").rename(root / "depths"), "no depth/ folder"),
        (lambda root: [fill(path, 0, "uint16") for path in (root / "depth").iterdir()], "is all holes"),
        (lambda root: fill(root / "depth/room0003.png", 90), "room0003.png is 8-bit"),
        (lambda root: fill(root / "depth/room0003.png", 3, "uint16"), "m is likely"),
        (lambda root: shutil.copy(root / "rgb/room0003.png", root / "rgb/room0003.jpg"), "name the same frame"),
        (lambda root: (root / "val.txt").write_text("room0011"), "room0011 is also in val"),
        (lambda root: (root / "val.txt").write_text("room0001\nhall"), "line 2: there is no frame 'hall'"),
        (lambda root: (root / "val.txt").write_text("room0001 (copy).png"), "there is no frame"),
        (lambda root: (root / "val.txt").write_text("\n"), "val.txt lists no frames"),
        (lambda root: (root / "classes.txt").write_text("a\nb\nc\nd\ne\nf\n\ng"), "line 7 is blank"),
        (lambda root: shutil.copy(root / "rgb/room0003.png", root / "rgb/room0011.png"), "same frame as .*room0003"),
        (lambda root: [fill(path, [90, 249] * 24, "uint16") for path in (root / "depth").iterdir()], "saved as 16"),
        (lambda root: [fill(path, 2) for path in (root / "labels").iterdir()], "one class only, ceiling"),
        (lambda root: [path.rename(f"{path}.png") for path in list((root / "labels").iterdir())], "in a YAML file"),
        (lambda root: (root / "classes.txt").write_text("a\nb\na"), "repeated: a"),
        (lambda root: (root / "classes.txt").write_text("a\nb", encoding="utf-16"), "not UTF-8"),
        (lambda root: (root / "classes.txt").unlink(), "no classes.txt"),
    ],
)
def test_bad_data_is_named_and_earlier_records_stay_intact(rooms, small_records, corrupt, message):
    before = contents(small_records.folder)
    corrupt(rooms)
    with pytest.raises(msf.InputError, match=message):
        msf.prepare(rooms, small_records.folder, "mm")
    assert contents(small_records.folder) == before


def test_every_offending_file_is_named_at_once_and_each_remedy_shown_once(src, prepare):
    msf.render_rooms(src, 30, (16, 12))
    for path in (src / "labels").iterdir():
        fill(path, 9, shape=(12, 16))
    (src / "depth/room0001.png").unlink()
    truncate(src / "rgb/room0002.png")
    fill(src / "depth/room0002.png", 7, shape=(12, 16))
    with pytest.raises(msf.InputError, match="33 errors") as refusal:
        prepare(depth_unit="mm")
    message = str(refusal.value)
    offenders = [
        *(src / "labels").iterdir(),
        src / "rgb/room0001.png",
        src / "rgb/room0002.png",
        src / "depth/room0002.png",
    ]
    assert [message.count(str(path)) for path in offenders] == [1] * 33
    assert message.count("Name them in") == 1


def test_a_few_masks_of_0_and_255_among_masks_of_0_and_1_are_named(rooms, prepare):
    (rooms / "classes.txt").write_text("background\ncable")
    for path in (rooms / "labels").iterdir():
        fill(path, [0, 255 if path.stem == "room0004" else 1] * 24)
    with pytest.raises(msf.InputError, match=r"1 error:\n.*room0004.png holds only 0 and 255"):
        prepare(rooms, depth_unit="mm")
    # Beside a class, 255 can only be void.
    fill(rooms / "labels/room0005.png", [0, 1, 255] * 16)
    assert frames_of(prepare(rooms, depth_unit="mm"))["room0004"].labels[0, :2].tolist() == [0, 255]


@pytest.mark.parametrize("other", [[0, 200, 0, 200, 0, 0], [200, 0, 0, 0, 0, 200]])
def test_palettes_that_an_optimiser_renumbered_are_refused(rooms, prepare, other):
    for name, palette in (("room0001", [200, 0, 0, 0, 200, 0]), ("room0002", other)):
        mask = Image.fromarray(tiled([0, 1], height=36, width=48))
        mask.putpalette(palette)
        mask.save(rooms / "labels" / f"{name}.png")
    with pytest.raises(msf.InputError, match="indices may not be ids"):
        prepare(rooms, depth_unit="mm")


def test_a_mask_of_the_unrotated_photo_gets_the_reason(rooms, prepare):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(rooms / "rgb/room0003.png", photo(0, 36, 48), exif=exif)
    with pytest.raises(msf.InputError, match="is 36x48 once its EXIF rotation is applied"):
        prepare(rooms, depth_unit="mm")


def test_a_unit_that_fits_only_outdoors_is_pointed_out(rooms, prepare, capsys):
    for path in (rooms / "depth").iterdir():
        fill(path, 12500, "uint16")
    prepare(rooms, depth_unit="mm")
    assert "median depth is 12.5 m. Indoors, that means a wrong unit: tum is likely" in capsys.readouterr().err


def test_records_without_train_are_for_evaluation_only(rooms, prepare, tmp_path):
    (rooms / "test.txt").write_text("\n".join(path.name for path in (rooms / "rgb").iterdir()))
    records = prepare(rooms, depth_kind="none")
    assert (records.splits, records.has_depth) == ({"test": 12}, False)
    with pytest.raises(msf.InputError, match="holds only test"):
        records.with_val_in_train()


KILLED = """
import os, sys, keras_msf as msf
from keras_msf.core import storage
storage.write_json = lambda *_: os._exit(9)
msf.prepare(*sys.argv[1:], "tum")
"""


def test_a_run_killed_at_its_last_step_loses_nothing_and_leaves_nothing(rooms, small_records):
    folder, before = small_records.folder, contents(small_records.folder)
    assert python("-c", KILLED, rooms, folder).returncode == 9
    assert len(contents(folder)) == len(before) + 3
    assert msf.Records(folder).manifest == small_records.manifest
    # As if it had been the first run, and another had been killed earlier on.
    (folder / "manifest.json").unlink()
    (folder / ".msf-staging-left").mkdir()
    msf.prepare(rooms, folder, "mm")
    assert contents(folder) == before


def test_a_second_writer_is_refused(rooms, small_records):
    with FileLock(small_records.folder / ".msf-records.lock"), pytest.raises(msf.InputError, match="Another process"):
        msf.prepare(rooms, small_records.folder, "mm")


def test_another_programs_manifest_is_not_replaced(rooms, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/manifest.json").write_text('{"name": "app"}')
    with pytest.raises(msf.InputError, match="not written by keras_msf"):
        msf.prepare(rooms, tmp_path / "app", "mm")
    assert contents(tmp_path / "app") == {"manifest.json": b'{"name": "app"}'}


def test_integer_depth_is_never_guessed(rooms, tmp_path):
    with pytest.raises(msf.InputError, match="needs its unit") as refusal:
        msf.prepare(rooms, tmp_path / "records")
    assert str(refusal.value).count("needs its unit") == 1


def test_preparing_again_replaces_only_our_files(rooms, small_records):
    (small_records.folder / "notes.txt").write_text("mine")
    (rooms / "test.txt").unlink()
    again = msf.prepare(rooms, small_records.folder, "mm")
    assert set(contents(again.folder)) == {
        "notes.txt",
        "manifest.json",
        ".msf-records.lock",
        ".msf-source",
        *again.manifest.shards,
    }
    with pytest.raises(msf.InputError, match="already holds other files"):
        msf.prepare(rooms, rooms, "mm")


def test_a_manifest_cannot_point_outside_its_folder(small_records):
    fields = small_records.manifest.to_json()
    fields["splits"]["val"]["shards"] = {"../other.tfrecord": 1}
    (small_records.folder / "manifest.json").write_text(json.dumps(fields))
    with pytest.raises(msf.InputError, match="not a shard in its folder"):
        msf.Records(small_records.folder)


def test_a_truncated_shard_is_named(small_records):
    truncate(small_records.folder / min(small_records.manifest.shards))
    with pytest.raises(msf.InputError, match="damaged"):
        msf.Records(small_records.folder)


def test_format_one_records_still_open():
    records = msf.Records(ROOT / "tfrecords" / "example")
    frame = next(records.frames("train"))
    assert (records.splits, records.classes[5], frame.name) == ({"train": 3, "val": 1}, "ball", "room0000")
    assert (int(frame.rgb.sum()), int(frame.labels.sum()), round(1000 * frame.depth[12, 16])) == (291030, 984, 5469)


def test_a_list_for_one_split_leaves_the_others_to_their_folders(src, prepare):
    for seed, name in enumerate(["train/a", "train/b", "test/a"]):
        save(src / "data/rgb" / f"{name}.png", photo(seed))
        save(src / "data/labels" / f"{name}.png", tiled([0, 1]))
    (src / "data/classes.txt").write_text("__ignore__\nfloor\nwall")
    (src / "data/val.txt").write_text("/old/rgb/train/b.png /old/labels/train/b.png")
    (src / "data.zip").write_bytes(b"")
    for _ in range(2):
        records = msf.prepare(src, src / "records")
    assert [list(frames_of(records, split)) for split in records.splits] == [["train/a"], ["train/b"], ["test/a"]]
    assert list(records.classes) == ["floor", "wall"]


@pytest.mark.parametrize(("images", "masks"), [("zhenyu/rgb", "zhenyu/label"), ("own/train", "own/trainannot")])
def test_own_data_is_not_taken_for_a_benchmark(src, prepare, images, masks):
    save(src / images / "a.png", photo(0))
    save(src / masks / "a.png", tiled([0, 1]))
    (src / images).with_name("classes.txt").write_text("floor\ncable")
    with pytest.raises(msf.InputError, match=r"(?i)yaml"):
        prepare()
