import numpy as np
import pytest

from keras_msf import InputError
from tests.support import case, frames_of, photo, save, tiled, write

# The left half, and on top of it the first pixel.
POLYGONS = "1 0 0 0.125 0 0.125 0.1667 0 0.1667\r\n0 0 0 0.5 0 0.5 1 0 1\r\n"


def first_pixels(records, split):
    return [frame.labels[0, [0, 1, 7]].tolist() for frame in records.frames(split)]


@pytest.mark.parametrize(
    ("images", "description"),
    [
        ("{}/images", "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: ['crate', 'no']"),
        ("images/{}", "path: C:\\x\ntrain: C:\\x\\images\\train\nval: [images/valid]\ntest:\nnames: {1: no, 0: crate}"),
        ("images/{}", "train: train.txt\nvalidation: images/valid\nnames:\n- crate\n- no"),
        ("images/{}", None),
    ],
)
def test_yolos_layouts(src, prepare, images, description, capsys):
    write(*((src / "data.yaml", description) if description else (src / "classes.txt", "crate\nno")))
    write(src / "notes.json", '{"categories": []}')
    if "train.txt" in str(description):
        write(src / "train.txt", "\n".join(f"data/images/train/{name}.png" for name in "abc"))
    frames = [("train", "a", POLYGONS), ("train", "b", ""), ("train", "c", None), ("valid", "a", POLYGONS)]
    for seed, (split, name, text) in enumerate(frames):
        save(src / images.format(split) / f"{name}.png", photo(seed))
        if text is not None:
            write(src / images.format(split).replace("images", "labels") / f"{name}.txt", text)
    records = prepare()
    assert (list(records.classes), records.splits["unlabelled"]) == (["background", "crate", "no"], 1)
    assert (first_pixels(records, "train"), first_pixels(records, "val")) == ([[2, 1, 0], [0, 0, 0]], [[2, 1, 0]])
    assert "overlap on 1.39% of the pixels" in capsys.readouterr().err
    assert prepare(unlabelled="background").splits == {"train": 3, "val": 1}
    assert first_pixels(prepare(unlabelled="void"), "val") == [[1, 0, 255]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a", "0 0.5 0.5 0.2 0.2", r"a.txt line 1 is a box"),
        ("a", "0 0 0 8 0 8 6", "line 1 is not a polygon"),
        ("a", "\n5 0 0 1 0 1 1", "line 2 has the class 5"),
        ("a", "0 0,1 0 1 0 1 1", "line 1 is not a class id and numbers"),
        ("gone", POLYGONS, "gone.txt has no partner"),
    ],
)
def test_faulty_yolo_files_are_named(src, prepare, name, text, message):
    save(src / "images/a.png", photo(0))
    write(src / f"labels/{name}.txt", text)
    with pytest.raises(InputError, match=message):
        prepare(write(src / "mine.yaml", "train: images\nval: images\nnames: [crate, hose]"))


def test_yolos_semantic_masks(src, prepare):
    for seed in range(2):
        save(src / f"images/train/{seed}.png", photo(seed))
        save(src / f"ids/train/{seed}.png", tiled([7, 0, 0, 0, 0, 0, 0, 9]))
    mapping = "label_mapping: {7: 1, 9: ignore_label}"
    write(src / "data.yaml", f"train: images/train\nmasks_dir: ids\nnames: [floor, wall]\n{mapping}")
    assert first_pixels(prepare(), "train") == [[1, 0, 255]]


COLOURS = [(0, 0, 0), (200, 16, 0), (16, 0, 200)]


@pytest.mark.parametrize(
    ("table", "values"),
    [
        ("name,r,g,b\nsky,0,0,0\nroad,200,16,0\ncar,16,0,200", COLOURS),
        ("My classes;;;\r\n;;;\r\nB;G;R;Class Name\r\n0;0;0;sky\r\n0;16;200;road\r\n200;0;16;car\r\n;;;", COLOURS),
        ("\ufeffclass,hex\nsky,#000000\nroad,C81000\ncar,#1000c8", COLOURS),
        ('id,label,color\n0,sky,"(0, 0, 0)"\n1,road,"(200, 16, 0)"\n2,car,"(16, 0, 200)"', COLOURS),
        ("sky\t0\t0\t0\nroad\t200\t16\t0\ncar\t16\t0\t200", COLOURS),
        ("name, r, g, b\nsky, 9, 9, 1\nroad, 200, 16, 0\ncar, 0, 0, 0", [0, 1, 2]),
        ("Pixel Value, Class\n0, sky\n255, car\n127, road", [0, 127, 255]),
        ("class,description\n0,sky\n1,road\n2,car", [0, 1, 2]),
        ("name\nsky\nroad\ncar", [0, 1, 2]),
    ],
)
def test_class_tables_as_people_save_them(src, prepare, table, values):
    write(src / "class_dict.csv", table)
    write(src / "metadata.csv", "image_id,split\n0,train")
    for seed in range(3):
        save(src / f"images/{seed}.png", photo(seed))
    for seed in range(2):
        save(src / f"masks/{seed}.png", tiled(values))
    records = prepare()
    assert (list(records.classes), records.splits["unlabelled"]) == (["sky", "road", "car"], 1)
    assert next(records.frames("val")).labels[0, :3].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{}/face_mask_jpg.rf.{}.png", "{}/face_mask_jpg.rf.{}_mask.png"),
        ("{}/images/face_mask.png", "{}/masks/face_mask.png"),
        ("images/{}/a.png", "masks/{}/a_mask.png"),
        ("{}/a.png", "{}_labels/a_L.png"),
        ("{}/1_sat.png", "{}/1_mask.png"),
    ],
)
def test_where_masks_may_lie(src, prepare, image, mask):
    write(src / "_classes.csv", "Pixel Value, Class\n0, background\n1, cable")
    for seed, split in enumerate(["train", "valid"]):
        save(src / image.format(split, seed), photo(seed))
        save(src / mask.format(split, seed), tiled([seed, 1 - seed]))
    records = prepare()
    assert (first_pixels(records, "train"), first_pixels(records, "val")) == ([[0, 1, 1]], [[1, 0, 0]])


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({}, "no table of their classes"),
        ({"classes.csv": "name,r,g,b\nsky,0,0,300"}, "line 2: '0 0 300' is not a colour"),
        ({"classes.csv": "name,size\nsky,large"}, "no column of class names with one of ids"),
        ({"a/_classes.csv": "0,sky\n1,road", "b/_classes.csv": "0,sky\n1,car"}, "list different classes"),
    ],
)
def test_faulty_class_tables_are_named(src, prepare, tables, message):
    save(src / "images/a.png", photo(0))
    save(src / "masks/a.png", tiled([0, 1]))
    for name, text in tables.items():
        write(src / name, text)
    with pytest.raises(InputError, match=message):
        prepare()


@pytest.mark.parametrize(
    "name", ["roboflow_png_masks", "yolo_polygons", "cvat_xml", "voc_frames_without_masks", "labelme_gbk"]
)
def test_the_shared_cases(prepare, tmp_path, name):
    source, expected = case(name, tmp_path)
    records = prepare(source)
    pixels = np.sum([list(split.class_pixels.values()) for split in records.manifest.splits.values()], 0)
    assert dict(zip(records.classes, pixels.tolist(), strict=True)) == expected["pixels"]
    assert (len(frames_of(records)), records.splits) == (expected["frames"], expected.get("splits", records.splits))
