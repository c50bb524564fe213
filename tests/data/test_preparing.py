import json
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image

import keras_msf as msf
from keras_msf.data.class_balance import ClassBalance
from keras_msf.data.readers import read_source
from keras_msf.data.splitting import carve_validation
from keras_msf.frames import decoding
from tests.support import ROOT, save, shared


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(("unit", "metres_per_count"), [("mm", 0.001), (0.0002, 0.0002)])
def test_records_hold_the_files_exactly(rooms, tmp_path, unit, metres_per_count):
    photo = rooms / "rgb" / "room0001.png"
    Image.open(photo).save(photo.with_suffix(".JPG"))
    photo.unlink()
    save(rooms / "depth" / "room0002.png", np.arange(63808, 65536, dtype="uint16").reshape(36, 48))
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
    depth = next(msf.prepare(rooms, tmp_path / "records").frames("val")).depth
    assert depth[0, :4].tolist() == [0, 0, 0, pytest.approx(80.5)]
    assert not depth[8:].any()


def test_a_jpeg_that_only_pillow_reads_is_still_usable(rooms, tmp_path):
    photo = rooms / "rgb" / "room0011.jpg"
    Image.open(photo.with_suffix(".png")).save(photo)
    photo.with_suffix(".png").unlink()
    photo.write_bytes(photo.read_bytes()[:-2] + bytes(64))
    frame = next(msf.prepare(rooms, tmp_path / "records", "mm").frames("test"))
    np.testing.assert_array_equal(frame.rgb, Image.open(photo))


def test_camvid_weights_are_the_published_ones():
    source = read_source(shared("data/camvid"))
    assert {split: len(samples) for split, samples in source.splits.items()} == {"train": 367, "val": 101, "test": 233}
    balance = ClassBalance(len(source.classes))
    for sample in source.splits["train"]:
        balance.add(np.bincount(decoding.read_mask(sample.labels).ravel(), minlength=256))
    wanted = [0.2793, 0.2017, 4.7865, 0.1490, 1.0000, 0.4217, 3.8467, 1.9736, 0.7889, 6.3747, 8.8587]
    assert balance.median_frequency_weights() == pytest.approx(wanted, abs=1e-4)


def test_weights_worked_by_hand():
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
        save(tmp_path / "CamVid" / "train" / f"{name}.png", np.zeros((1, 3, 3), "uint8"))
        save(tmp_path / "CamVid" / "trainannot" / f"{name}.png", np.array([[0, 10, 11]], "uint8"))
    records = msf.prepare(tmp_path / "CamVid", tmp_path / "records")
    assert next(records.frames("val")).labels.tolist() == [[0, 10, 255]]
    assert set(next(iter(records.dataset("val")))[0]) == {"rgb"}


@pytest.mark.parametrize(("frames", "held_out", "blocks"), [(2, 1, 1), (50, 5, 1), (795, 80, 10), (1234, 123, 16)])
def test_validation_is_a_tenth_in_blocks(frames, held_out, blocks):
    train, val = carve_validation(list(range(frames)))
    assert sorted(train + val) == list(range(frames))
    assert (len(val), 1 + np.count_nonzero(np.diff(val) > 1)) == (held_out, blocks)


def test_files_as_people_save_them_give_the_same_records(rooms, small_records, tmp_path):
    names = (rooms / "classes.txt").read_text().split()
    (rooms / "classes.txt").write_bytes(b"\xef\xbb\xbf" + " \r\n".join([*names, "", ""]).encode())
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


def test_accents_pair_however_they_are_spelt(rooms, tmp_path):
    for part, form in (("rgb", "NFC"), ("depth", "NFD"), ("labels", "NFD")):
        (rooms / part / "room0011.png").rename(rooms / part / unicodedata.normalize(form, "café (1.2).png"))
    (rooms / "test.txt").write_text("café (1.2)\n", encoding="utf-8")
    assert next(msf.prepare(rooms, tmp_path / "out [1]", "mm").frames("test")).name == "café (1.2)"


def truncate(path):
    path.write_bytes(path.read_bytes()[:200])


def fill(path, value, dtype="uint8", shape=(36, 48)):
    save(path, np.full(shape, value, dtype))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: (root / "depth/room0003.png").unlink(), r"room0003.png has no partner in .*depth"),
        (lambda root: truncate(root / "rgb/room0003.png"), "room0003.png cannot be read"),
        (lambda root: fill(root / "labels/room0003.png", 6), r"room0003.png holds the ids \[6\]"),
        (lambda root: fill(root / "labels/room0003.png", 256, "uint16"), r"holds the ids \[256\]"),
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
        (lambda root: (root / "val.txt").write_text("\n"), "val.txt lists no frames"),
        (lambda root: (root / "classes.txt").write_text("a\n\nb\nc\nd\ne\nf"), "line 2 is blank"),
        (lambda root: (root / "classes.txt").write_text("a\nb\na"), "repeated: a"),
        (lambda root: (root / "classes.txt").write_text("a\nb", encoding="utf-16"), "not UTF-8"),
        (lambda root: (root / "classes.txt").unlink(), "no classes.txt"),
    ],
)
def test_bad_data_is_named_and_earlier_records_stay_whole(rooms, small_records, spoil, message):
    before = contents(small_records.folder)
    spoil(rooms)
    with pytest.raises(msf.InputError, match=message):
        msf.prepare(rooms, small_records.folder, "mm")
    assert contents(small_records.folder) == before


def test_integer_depth_is_never_guessed(rooms, tmp_path):
    with pytest.raises(msf.InputError, match="needs its unit") as refusal:
        msf.prepare(rooms, tmp_path / "records")
    assert str(refusal.value).count("needs its unit") == 1


def test_preparing_again_replaces_only_our_files(rooms, small_records):
    (small_records.folder / "notes.txt").write_text("mine")
    (rooms / "test.txt").unlink()
    again = msf.prepare(rooms, small_records.folder, "mm")
    assert set(contents(again.folder)) == {"notes.txt", "manifest.json", *again.manifest.shards}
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
