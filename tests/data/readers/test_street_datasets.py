import json
import shutil

import numpy as np
import pytest
from PIL import Image

from keras_msf import InputError
from keras_msf.data.readers import camvid
from tests.support import frames_of, photo, save, shared, tiled, write


def test_the_cityscapes_sample_gives_the_official_train_ids(prepare):
    root = shared("data/samples/cityscapes")
    (frame,) = frames_of(prepare(root), "val").values()
    stem = root / "gtFine/val/frankfurt/frankfurt_000000_000294_gtFine"
    # The sample's two masks were reduced separately, and differ along a few edges.
    label_ids, train_ids = (np.asarray(Image.open(f"{stem}_{kind}.png")) for kind in ("labelIds", "labelTrainIds"))
    for label_id in np.unique(label_ids):
        assert set(frame.labels[label_ids == label_id]) == {np.bincount(train_ids[label_ids == label_id]).argmax()}
    np.testing.assert_array_equal(frame.instances, Image.open(f"{stem}_instanceIds.png"))


@pytest.fixture
def cityscapes(src):
    """Each archive unpacked into a folder of its own name."""
    for seed, split in enumerate(["train", "val", "test"]):

        def path(kind, ending, seed=seed, split=split):
            return src / f"{kind}_trainvaltest" / kind / split / "ulm" / f"ulm_{seed:06d}_000019_{kind}{ending}"

        save(path("leftImg8bit", ".png"), photo(seed))
        save(path("gtFine", "_labelIds.png"), tiled([1, 3] if split == "test" else [0, 7, 29, 33]))
        save(path("gtFine", "_color.png"), photo(seed))
        save(path("disparity", ".png"), tiled([50 * 256 + 1, 0, 1, 257, 2 * 256 + 1], "uint16"))
        write(path("camera", ".json"), json.dumps({"extrinsic": {"baseline": 0.2}, "intrinsic": {"fx": 2250}}))
    return src


def test_cityscapes_disparity_becomes_metres_and_test_is_left_out(cityscapes, prepare):
    records = prepare()
    frame = frames_of(records, "val")["ulm/ulm_000001_000019"]
    assert (records.splits, frame.labels[0, :4].tolist()) == ({"train": 1, "val": 1}, [255, 0, 255, 18])
    assert frame.depth[0, :5] == pytest.approx([9, 0, 0, 0, 225], abs=0.002)


def test_cityscapes_names_a_missing_camera(cityscapes, prepare):
    next(cityscapes.rglob("*1_000019_camera.json")).unlink()
    with pytest.raises(InputError, match=r"no partner .*ulm_000001_000019_camera\.json"):
        prepare()
    assert not prepare(depth_kind="none").has_depth


def test_kitti_has_mixed_sizes_and_its_own_instance_ids(src, prepare):
    for seed, width in enumerate([8, 9]):
        folder, name = src / "data_semantics/training", f"00000{seed}_10.png"
        save(folder / "image_2" / name, photo(seed, width=width))
        save(folder / "semantic" / name, tiled([7, 26, 26, 4], width=width))
        save(folder / "instance" / name, tiled([7 * 256, 26 * 256 + 2, 26 * 256, 4 * 256], "uint16", width=width))
    save(src / "data_semantics/testing/image_2/000000_10.png", photo(5))
    frame = frames_of(prepare(), "val")["000001_10"]
    assert (frame.labels[0, :4].tolist(), frame.instances[0, :4].tolist()) == ([0, 13, 13, 255], [7, 26002, 26, 4])
    assert frame.rgb.shape == (6, 9, 3)


def test_the_original_camvid_frame_agrees_with_segnets(prepare):
    frame = frames_of(prepare(shared("data/samples/camvid32")), "val")["0016E5_07959"]
    theirs = np.asarray(Image.open(shared("data/camvid/valannot/0016E5_07959.png")))
    assert np.mean(frame.labels[1::2, ::2].clip(max=11) == theirs) == pytest.approx(0.9982, abs=1e-4)


def test_camvids_names_give_segnets_splits():
    for split in ("train", "val", "test"):
        assert {camvid.split_of(path.stem) for path in shared(f"data/camvid/{split}annot").iterdir()} == {split}


def test_camvids_unlisted_colours_are_void_in_one_frame_only(src, prepare):
    src.mkdir()
    shutil.copy(shared("data/samples/camvid32/label_colors.txt"), src)

    def add(seed, name, colours):
        save(src / "701_StillsRaw_full" / f"{name}.png", photo(seed))
        save(src / "LabeledApproved_full" / f"{name}_L.png", tiled(colours))

    add(0, "Seq05VD_f02610", [(128, 0, 192), (0, 0, 0), (3, 5, 7)])
    assert frames_of(prepare(), "test")["Seq05VD_f02610"].labels[0, :3].tolist() == [3, 255, 255]
    # This copy's owner added white for birds.
    add(1, "Seq05VD_f02640", [(255, 255, 255), (0, 0, 192)])
    with pytest.raises(InputError, match=r"f02640_L.png holds colours .*\(255, 255, 255\) on 24 pixels"):
        prepare()
    records = prepare(classes=32)
    assert [records.classes[i] for i in frames_of(records)["Seq05VD_f02640"].labels[0, :2]] == ["Bird", "Sidewalk"]


@pytest.mark.parametrize(
    ("option", "message"), [({"classes": 13}, "no such set"), ({"depth_kind": "raw"}, "from: none")]
)
def test_another_datasets_option_is_refused(cityscapes, prepare, option, message):
    with pytest.raises(InputError, match=message):
        prepare(**option)


def test_one_datasets_palette_does_not_affect_the_next(src, prepare):
    for shade in (1, 2):
        for seed in range(2):
            save(src / f"{shade}/image_2/{seed}.png", photo(seed))
            mask = Image.open(save(src / f"{shade}/semantic/{seed}.png", tiled([7, 26]))).convert("P")
            mask.putpalette([channel for index in range(256) for channel in (index, shade, 255)])
            mask.save(src / f"{shade}/semantic/{seed}.png")
        assert next(prepare(src / f"{shade}").frames("val")).labels[0, :2].tolist() == [0, 13]


def test_segnets_camvid_has_no_32_classes(src, prepare):
    save(src / "train/a.png", photo(0))
    save(src / "trainannot/a.png", tiled([0, 1]))
    with pytest.raises(InputError, match="needs the original download"):
        prepare(classes=32)
