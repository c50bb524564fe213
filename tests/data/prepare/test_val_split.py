"""The automatic val split: it stays as a dataset grows, and has no copy or neighbour in train."""

import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

import keras_msf as msf
from tests.support import case, frames_of, photo, save, shared, tiled, write


def add(src, name, rgb, suffix=".png", **options):
    save(src / "rgb" / f"{name}{suffix}", rgb, **options)
    save(src / "labels" / f"{name}.png", tiled([0, 1], height=len(rgb), width=rgb.shape[1]))
    write(src / "classes.txt", "floor\nwall")


def scene(seed, width=128):
    return cv2.resize(photo(seed, 12, width // 8), (width, 96), interpolation=cv2.INTER_CUBIC)


def split_of(records):
    return {name: split for split in records.splits for name in frames_of(records, split)}


@pytest.mark.parametrize(
    ("first", "more"),
    [
        ([f"frame_{i:04d}" for i in range(100)], [f"frame_{i:04d}" for i in range(100, 120)]),
        ([f"{i}" for i in range(0, 200, 2)], [f"{i}" for i in range(1, 41, 2)]),
        ([f"hall/{i}" for i in range(100)], [f"attic/{i}" for i in range(20)]),
        ([f"IMG_{i}" for i in range(4312, 4392)], [f"IMG_{i}" for i in range(4392, 4412)]),
        ([f"room{i}" for i in range(20)], [f"room{i}" for i in range(20, 25)]),
    ],
)
def test_a_frame_keeps_its_split_even_in_new_records(src, tmp_path, first, more):
    splits = []
    for names in (first, first + more):
        for seed, name in enumerate(names):
            add(src, name, scene(seed))
        splits.append(split_of(msf.prepare(src, tmp_path / str(len(names)))))
        assert 0.05 <= list(splits[-1].values()).count("val") / len(names) <= 0.2
    assert splits[0].items() <= splits[1].items()


def test_earlier_records_keep_the_split_of_frames_that_were_renamed(src, prepare):
    for seed in range(40):
        add(src, f"IMG_{4021 + seed}", scene(seed))
    before = {frame.rgb.tobytes() for frame in prepare().frames("val")}
    shutil.rmtree(src)
    for seed in range(50):
        add(src, f"{seed * 7 % 50}", scene(seed))
    after = {frame.rgb.tobytes() for frame in prepare().frames("val")}
    assert after & {scene(seed).tobytes() for seed in range(40)} == before


def test_val_comes_in_blocks_of_consecutive_frames(src, prepare):
    for seed in range(80, 320):
        add(src, f"{seed}", scene(seed))
    val = np.array(list(map(int, frames_of(prepare(), "val"))))
    assert (len(val), len(set(val // 8))) == (24, 3)


@pytest.mark.parametrize(
    ("suffix", "change", "options"),
    [
        (".png", np.copy, {"compress_level": 0}),
        (".jpg", np.copy, {"quality": 80}),
        (".png", lambda rgb: cv2.resize(rgb, (256, 192)), {}),
    ],
)
def test_copies_stay_together(src, prepare, suffix, change, options):
    for seed in range(30):
        add(src, f"a{seed}", scene(seed))
        add(src, f"b{seed * 7 % 30}", change(scene(seed)), suffix, **options)
    splits = split_of(prepare())
    assert [splits[f"a{seed}"] for seed in range(30)] == [splits[f"b{seed * 7 % 30}"] for seed in range(30)]
    assert set(splits.values()) == {"train", "val"}


def test_roboflows_augmented_copies_stay_together(prepare, tmp_path):
    source, expected = case("roboflow_copies_leak", tmp_path)
    records = prepare(source)
    train, val = ({name.split(".rf.")[0] for name in frames_of(records, split)} for split in ("train", "val"))
    assert (train & val, sum(records.splits.values())) == (set(), expected["frames"])


@pytest.mark.parametrize(
    ("name", "change"),
    [("img{:03d}_rot90", np.rot90), ("img{:03d}-aug1", lambda rgb: rgb[20:, 30:]), ("other{}", np.fliplr)],
)
def test_augmented_copies_stay_with_their_photo(src, prepare, name, change):
    for seed in range(35):
        add(src, f"img{seed:03d}", scene(seed))
        add(src, name.format(seed), change(scene(seed)).copy())
    splits = split_of(prepare())
    assert [splits[f"img{seed:03d}"] for seed in range(35)] == [splits[name.format(seed)] for seed in range(35)]


def test_one_odd_frame_does_not_become_all_of_val(src, prepare):
    for number in range(100):
        add(src, f"{number}", cv2.circle(scene(0), (8 + number % 10 * 12, 8 + number // 10 * 9), 4, (255, 0, 0), -1))
    before = set(frames_of(prepare(), "val"))
    add(src, "odd", scene(1))
    assert len(before) >= 5
    assert before <= set(frames_of(prepare(), "val"))


def test_val_grows_with_a_video(src, prepare):
    panorama, trained = scene(0, 8 * 100), set()
    for frames in (10, 100):
        for number in range(frames):
            add(src, f"frame{number}", panorama[:, 5 * number : 5 * number + 128])
        records = prepare()
        assert not trained & set(frames_of(records, "val"))
        trained = set(frames_of(records, "train"))
    assert records.splits["val"] >= 8


def test_the_only_frame_of_a_class_is_trained_on(src, prepare, tmp_path):
    for seed in range(20):
        add(src, f"{seed}", scene(seed))
    name = next(iter(frames_of(msf.prepare(src, tmp_path / "first"), "val")))
    save(src / f"labels/{name}.png", tiled([0, 2], height=96, width=128))
    write(src / "classes.txt", "floor\nwall\ncable")
    assert split_of(prepare())[name] == "train"


def test_short_clips_are_held_out_whole(src, prepare):
    for number in range(19 * 7):
        clip, step = divmod(number, 7)
        add(src, f"frame{number}", scene(clip, 160)[:, 5 * step : 5 * step + 128])
    splits = split_of(prepare())
    assert {len({splits[f"frame{7 * clip + step}"] for step in range(7)}) for clip in range(19)} == {1}
    assert "val" in splits.values()


@pytest.mark.parametrize("frames", [40, 260])
def test_a_gap_separates_val_from_train_in_one_long_video(src, prepare, frames):
    panorama = scene(0, 8 * 180)
    for number in range(frames):
        add(src, f"frame{number}", panorama[:, 5 * number : 5 * number + 128])
    records = prepare()
    train, val = (np.array([int(name[5:]) for name in frames_of(records, split)]) for split in ("train", "val"))
    assert np.abs(train[:, None] - val).min() > 3
    assert (len(train) > 0.75 * frames, len(val) >= 0.1 * frames) == (True, True)
    assert records.with_val_in_train().splits["train"] == sum(records.splits.values()) == frames
    assert prepare().manifest == records.manifest


@pytest.mark.slow
def test_camvids_video_at_15_frames_a_second_gets_a_gap(src, prepare):
    for path in sorted(shared("data/camvid/val").iterdir()):
        add(src, path.stem, np.asarray(Image.open(path).reduce(2)))
    splits = list(split_of(prepare()).items())
    in_order = [split for _, split in sorted(splits)]
    assert in_order[:8] == ["val"] * 8
    assert in_order.index("train") > 8 + 3


def test_frames_that_are_all_alike_still_get_a_val_split(src, prepare):
    for number in range(5):
        add(src, f"{number}", scene(0))
    assert [prepare().splits for _ in range(2)] == [{"train": 4, "val": 1}] * 2
