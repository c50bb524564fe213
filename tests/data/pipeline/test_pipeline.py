from unittest import mock

import numpy as np
import pytest

import keras_msf as msf
from keras_msf.data.pipeline.batches import Batches
from keras_msf.data.records import codec
from tests.support import save


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    """Frames in which red and depth both encode the label; label 0 is a hole in depth."""
    root = tmp_path_factory.mktemp("blocks")
    random = np.random.default_rng(0)
    for index in range(80):
        zoom = 16 if index % 4 else 24
        labels = np.kron(random.integers(0, 4, (3, 4)), np.ones((zoom, zoom))).astype("uint8")
        save(root / "labels" / f"{index}.png", labels)
        save(root / "rgb" / f"{index}.png", np.dstack([labels * 80] * 3))
        save(root / "depth" / f"{index}.png", labels.astype("uint16") * 1000)
    (root / "classes.txt").write_text("a\nb\nc\nd")
    (root / "val.txt").write_text("\n".join(map(str, range(72, 80))))
    return msf.prepare(root, root / "records", "mm")


def epoch(dataset):
    batches = list(dataset.as_numpy_iterator())
    planes = (np.concatenate([inputs[name] for inputs, _ in batches]) for name in ("rgb", "depth"))
    return *planes, np.concatenate([labels for _, labels in batches])


def test_geometry_is_the_same_for_rgb_depth_and_labels(blocks):
    rgb, depth, labels = epoch(blocks.dataset("train", 7, (56, 40), msf.Augmentation((0.6, 1.8), colour=0), seed=1))
    assert (rgb.shape, rgb.dtype, depth.dtype, labels.dtype) == ((72, 40, 56, 3), "uint8", "float32", "uint8")
    assert set(np.unique(labels)) == {0, 1, 2, 3, 255}
    np.testing.assert_allclose(depth, np.where(labels == 255, 0, labels), rtol=1e-6)
    # Only the blended edges of blocks may differ, and a shift of one pixel any way makes it worse.
    shifts = [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)]
    aligned, *shifted = (np.abs(np.roll(rgb[..., 0], s, (1, 2)) / 80 - labels)[labels != 255].mean() for s in shifts)
    assert aligned < min(0.04, 0.6 * min(shifted))


def test_flips_happen_about_half_the_time(blocks):
    plain = epoch(blocks.dataset("train", augmentation=None, seed=1))[2]
    flipped = epoch(blocks.dataset("train", augmentation=msf.Augmentation((1, 1), colour=0), seed=1))[2]
    kept, mirrored = ((flipped == wanted).all((1, 2)) for wanted in (plain, plain[:, :, ::-1]))
    assert (kept | mirrored).all()
    assert 20 < mirrored.sum() < 52


def test_colour_changes_touch_rgb_alone(blocks):
    plain = epoch(blocks.dataset("train", augmentation=None, seed=1))
    changed = epoch(blocks.dataset("train", augmentation=msf.Augmentation((1, 1), flip=False), seed=1))
    assert 3 < np.abs(changed[0].astype(int) - plain[0]).mean() < 40
    np.testing.assert_array_equal(changed[1:], plain[1:])


def test_a_seed_repeats_and_epochs_differ(blocks):
    dataset = blocks.dataset("train", seed=3)
    first, second = epoch(dataset)[0], epoch(dataset)[0]
    assert len(dataset) == 9
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(epoch(blocks.dataset("train", seed=3))[0], first)


def test_validation_is_in_order_and_unchanged(blocks):
    wanted = [frame.resized(blocks.frame_size).labels for frame in blocks.frames("val")]
    np.testing.assert_array_equal(epoch(blocks.dataset("val"))[2], wanted)


def test_a_sample_of_frames_spans_the_split(blocks):
    assert [frame.name for frame in blocks.frames("train", most=5)] == ["0", "14", "28", "43", "57"]


def test_poor_light_darkens_colour_alone(small_records):
    def first_batch(fraction):
        changes = msf.Augmentation(scale=(1, 1), poor_light=fraction)
        return next(small_records.dataset("train", 8, augmentation=changes, seed=1).as_numpy_iterator())

    (lit, labels), (dark, dark_labels) = first_batch(0), first_batch(1)
    ratios = dark["rgb"].mean((1, 2, 3)) / lit["rgb"].mean((1, 2, 3))
    assert 0.12 < ratios.min() < ratios.max() < 0.75
    np.testing.assert_array_equal(dark["depth"], lit["depth"])
    np.testing.assert_array_equal(dark_labels, labels)


def test_a_final_fit_trains_on_val_too_and_never_on_test(small_records):
    def names(records, *splits):
        return [frame.name for split in splits for frame in records.frames(split)]

    merged = small_records.with_val_in_train()
    assert names(merged, "train") == names(small_records, "train", "val")
    assert len(list(merged.dataset("train", 1))) == 11


@pytest.mark.parametrize(("gigabytes", "kept"), [(0, 0), (3.5 * 48 * 36 * 8 / 1e9, 3), (1, 10)])
def test_cached_frames_stay_within_their_limit_and_change_nothing(gigabytes, kept, small_records, monkeypatch):
    plain, keeping = (small_records.batches("train", 10, seed=0, keep_gigabytes=limit) for limit in (0, gigabytes))
    wanted = plain.at(10)
    keeping.at(0)
    decode = mock.Mock(wraps=codec.decode)
    monkeypatch.setattr(codec, "decode", decode)
    np.testing.assert_equal(keeping.at(10), wanted)
    assert decode.call_count == 10 - kept


def numbered_batches(records, targets):
    def read(seed, epoch, index):
        return {"rgb": np.full((2, 2, 3), index, "uint8")}, targets(np.full((2, 2), index, "uint8"))

    return Batches(records, "train", read, 4, seed=0, shuffle=False, drop_remainder=False, settings={})


@pytest.mark.parametrize("targets", [lambda labels: labels, lambda labels: {"labels": labels}])
def test_labels_alone_come_as_a_bare_array(small_records, targets):
    assert numbered_batches(small_records, targets)[1][1][:, 0, 0].tolist() == [4, 5, 6, 7]


def test_further_targets_are_stacked_beside_the_labels(small_records):
    batches = numbered_batches(
        small_records,
        lambda labels: {"labels": labels, "teacher_logits": np.full((1, 1, 6), labels[0, 0] / 2, "float32")},
    )
    *_, (_, targets) = batches.as_tf_dataset(fill=True).as_numpy_iterator()
    assert targets["labels"][:, 0, 0].tolist() == [8, 9, 255, 255]
    assert (targets["teacher_logits"].shape, targets["teacher_logits"].dtype) == ((4, 1, 1, 6), "float32")
    assert targets["teacher_logits"][:2, 0, 0, 0].tolist() == [4, 4.5]
