"""Photos without labels, copies across splits, and growing a dataset."""

import numpy as np
import pytest

import keras_msf as msf
from tests.annotations import scene
from tests.support import frames_of, save, tiled, write


def add(src, name, rgb, ids=(0, 1)):
    save(src / f"rgb/{name}.png", rgb)
    if ids:
        save(src / f"labels/{name}.png", tiled(ids, height=48, width=64))
    write(src / "classes.txt", "floor\nwall")


def test_unlabelled_photos_never_resemble_val_or_test(src, prepare):
    panorama = scene(2, 96)
    for name, rgb in {"a": scene(0), "held": scene(1), "video5": panorama[:, :64]}.items():
        add(src, name, rgb)
    extras = {"copy": scene(1), "mirror": scene(1)[:, ::-1], "video6": panorama[:, 6:70], "other": scene(3)}
    for name, rgb in (extras | {"listed": scene(4), "a again": scene(0)}).items():
        add(src, name, rgb, ids=None)
    write(src / "rgb/broken.png", "")
    for split, names in {"train": "a", "val": "held\nlisted", "test": "video5"}.items():
        write(src / f"{split}.txt", names)
    records = prepare()
    assert records.splits == {"train": 1, "val": 1, "test": 1, "unlabelled": 2}
    frames = frames_of(records, "unlabelled")
    assert (list(frames), np.unique(frames["other"].labels).tolist()) == (["a again", "other"], [255])
    assert "Absent from" not in msf.inspect(records).read_text()
    (src / "rgb/other.png").unlink()
    assert {path.name for path in records.folder.glob("*.tfrecord")} != set(prepare().manifest.shards)
    assert len(list(records.folder.glob("unlabelled-*"))) == 1


def test_masks_that_are_all_void_count_as_none(src, prepare):
    for seed in range(12):
        add(src, f"{seed}", scene(seed), (0, 1, 255) if seed in (4, 7) else [255])
    assert prepare().splits == {"train": 1, "val": 1, "unlabelled": 10}


def test_roboflows_copies_of_held_out_photos_leave_train(src, prepare):
    photos = [("train", "a"), ("train", "b"), ("train", "c"), ("valid", "b"), ("test", "c")]
    for seed, (split, name) in enumerate(photos):
        add(src, f"{split}/{name}_jpg.rf.{seed:032x}", scene(seed))
    records = prepare()
    assert records.splits == {"train": 1, "val": 1, "test": 1, "gap": 1}
    assert next(records.frames("train")).name.startswith("train/a_")


@pytest.mark.parametrize("are_alike", [False, True])
def test_val_stays_exactly_as_frames_are_labelled_and_added(src, prepare, are_alike):
    def view(number):
        rgb = scene(0 if are_alike else number)
        rgb[number // 8 * 8 : number // 8 * 8 + 8, number % 8 * 8 : number % 8 * 8 + 8] //= 2
        return rgb

    for number in range(30):
        add(src, f"frame{number}", view(number), (0, 1) if number < 20 else None)
    before = prepare()
    val, train = set(frames_of(before, "val")), set(frames_of(before, "train"))
    for number in range(20, 35):
        add(src, f"frame{number}", view(number))
    add(src, "flipped", next(before.frames("val")).rgb[:, ::-1])
    after = prepare()
    assert (set(frames_of(after, "val")), "unlabelled" in after.splits) == (val, False)
    assert after.manifest.splits["val"] == before.manifest.splits["val"]
    assert train < set(frames_of(after, "train"))
    assert are_alike or "flipped" in frames_of(after, "gap")
