import shutil

import h5py
import numpy as np
import pytest
import scipy.io
from PIL import Image

from keras_msf import InputError
from keras_msf.data.readers import nyuv2, read_source
from keras_msf.data.sample import ReaderOptions
from tests.support import frames_of, photo, save, shared, tiled


@pytest.fixture
def official(src):
    """Nine frames as MATLAB stores them, beside the real split and mapping."""
    shutil.copytree(shared("data/samples/nyuv2_meta"), src)
    with h5py.File(src / "nyu_depth_v2_labeled.mat", "w", userblock_size=512) as file:
        file["images"] = np.stack([photo(seed).T for seed in range(9)])
        file["labels"] = np.stack([tiled([0, 1, 3, 4, 5, 21], "uint16").T] * 9)
        file["rawDepths"] = np.stack([tiled([0, 2.5], "float32").T] * 9)
        file["depths"] = np.stack([tiled([2.4, 2.5], "float32").T] * 9)
    return src


@pytest.mark.parametrize(
    ("options", "names", "depth"),
    [
        ({}, ["otherprop", "cabinet", "ceiling", "chair", "wall"], [0, 2.5]),
        ({"classes": 13, "depth_kind": "filled"}, ["objects", "furniture", "ceiling", "chair", "wall"], [2.4, 2.5]),
    ],
)
def test_the_official_mat(official, prepare, options, names, depth):
    records = prepare(**options)
    frames = frames_of(records, "test")
    assert (list(frames), records.splits) == (["0001", "0002", "0009"], {"train": 5, "val": 1, "test": 3})
    np.testing.assert_array_equal(frames["0009"].rgb, photo(8))
    void, *labels = frames["0009"].labels[0, :6]
    assert (void, [records.classes[i] for i in labels]) == (255, names)
    assert frames["0009"].depth[0, :2] == pytest.approx(depth)


def test_the_mat_needs_its_companions_and_to_be_complete(official, prepare):
    mat = official / "nyu_depth_v2_labeled.mat"
    (official / "splits.mat").unlink()
    with pytest.raises(InputError, match=r"needs splits\.mat"):
        prepare(mat)
    mat.write_bytes(mat.read_bytes()[:3000])
    with pytest.raises(InputError, match=r"labeled\.mat is damaged"):
        prepare()


def test_our_13_classes_are_the_official_ones():
    mapping = scipy.io.loadmat(shared("data/samples/nyuv2_meta/class13Mapping.mat"), simplify_cells=True)
    assert list(nyuv2.COARSE_IDS) == list(mapping["classMapping13"]["labels13"] - 1)
    assert list(nyuv2.CLASSES_13) == list(mapping["classMapping13"]["classNames"])


@pytest.mark.parametrize(
    ("masks", "options", "labels", "metres"),
    [
        ("labels_40", {}, [255, 0, 12], 1.5),
        ("semantic_40", {"classes": 13, "depth_kind": "filled"}, [255, 11, 12], 2),
        ("labels_13", {"classes": 13}, [255, 0, 12], 1.5),
    ],
)
def test_nyuv2_in_folders_by_split(src, prepare, masks, options, labels, metres):
    for seed, split in enumerate(["train", "train", "test"]):
        save(src / split / "rgb" / f"{seed}.png", photo(seed))
        save(src / split / masks / f"{seed}.png", tiled([0, 1, 13]))
        save(src / split / "depth_raw" / f"{seed}.png", tiled([1500], "uint16"))
        save(src / split / "depth" / f"{seed}.png", tiled([2000], "uint16"))
    frame = frames_of(prepare(**options), "test")["2"]
    assert (frame.labels[0, :3].tolist(), frame.depth[0, 0]) == (labels, pytest.approx(metres))


def test_dformers_picture_of_depth_is_refused_and_can_be_left_out(src, prepare):
    root = src / "NYUDepthv2"
    for seed in range(3):
        save(root / "RGB" / f"{seed}.jpg", photo(seed))
        save(root / "Label" / f"{seed}.png", tiled([0, 1, 40]))
        save(root / "Depth" / f"{seed}.png", photo(seed))
    (root / "test.txt").write_text("RGB/1.jpg\tLabel/1.png\n")
    with pytest.raises(InputError, match="8-bit"):
        prepare()
    assert frames_of(prepare(depth_kind="none"), "test")["1"].labels[0, :3].tolist() == [255, 0, 39]


def write_toolbox(root, scenes):
    """`scenes` gives each scene's colour name, depth name and labels."""
    (folder := root / "SUNRGBDtoolbox/Metadata").mkdir(parents=True)
    rows = [(f"/n/fs/sun3d/data/SUNRGBD/{scene}//image/{rgb}", rgb, depth) for scene, (rgb, depth, _) in scenes.items()]
    fields = [("rgbpath", object), ("rgbname", object), ("depthname", object)]
    scipy.io.savemat(folder / "SUNRGBDMeta.mat", {"SUNRGBDMeta": np.array(rows, fields)})
    with h5py.File(folder / "SUNRGBD2Dseg.mat", "w") as file:
        references = file.create_dataset("SUNRGBD2Dseg/seglabel", (len(scenes), 1), h5py.ref_dtype)
        for index, (_, _, labels) in enumerate(scenes.values()):
            references[index, 0] = file.create_dataset(f"#refs#/{index}", data=labels.T).ref
    (root / "SUNRGBDtoolbox/traintestSUNRGBD").mkdir()
    shutil.copy(shared("data/samples/sunrgbd/allsplit.mat"), root / "SUNRGBDtoolbox/traintestSUNRGBD")


def test_sunrgbd_with_a_real_scene_and_the_real_split(src, prepare, capsys):
    real, made = "kv1/b3dodata/img_0063", "realsense/sa/2014_10_21-18_18_35-1311000073"
    shutil.copytree(shared("data/samples/sunrgbd/img_0063"), src / "SUNRGBD" / real)
    save(src / "SUNRGBD" / made / "image/a.jpg", photo(0))
    # 1.5 m; a hole; and 8.192 m, whose top bit has come round to the bottom.
    save(src / "SUNRGBD" / made / "depth/b.png", tiled([1500 << 3, 0, 1], "uint16"))
    with pytest.raises(InputError, match="in its toolbox"):
        prepare()
    labels = tiled([0, 1, 37], "float64", 427, 561)
    scenes = {real: ("img_0063.jpg", "img_0063_abs.png", labels), made: ("a.jpg", "b.png", labels[:6, :8])}
    write_toolbox(src, scenes | {"kv2/absent": ("a.jpg", "b.png", labels)})
    records = prepare()
    frames = frames_of(records)
    assert (len(records.classes), records.classes[36], frames[real].labels[0, :3].tolist()) == (37, "bag", [255, 0, 36])
    assert frames[made].depth[0, :3] == pytest.approx([1.5, 0, 8])
    stored = np.asarray(Image.open(src / "SUNRGBD" / real / "depth/img_0063_abs.png"))
    np.testing.assert_allclose(frames[real].depth, stored / 8000, rtol=1e-6)
    assert "1 scenes are not in" in capsys.readouterr().err


@pytest.mark.slow
def test_the_real_sunrgbd_split_has_the_published_sizes(src):
    split = scipy.io.loadmat(shared("data/samples/sunrgbd/allsplit.mat"), squeeze_me=True)
    scenes = [path.removeprefix("/data1/SUNRGBD/").rstrip("/") for path in (*split["alltest"], *split["alltrain"])]
    for scene in scenes:
        (src / "SUNRGBD" / scene).mkdir(parents=True)
    write_toolbox(src, dict.fromkeys(scenes, ("a.jpg", "b.png", tiled([1]))))
    assert {name: len(samples) for name, samples in read_source(src, ReaderOptions()).splits.items()} == {
        "train": 5285,
        "test": 5050,
    }
