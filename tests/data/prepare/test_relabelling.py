"""What lies outside drawn shapes, and ids as labels are added."""

import json

import numpy as np
import pytest

from keras_msf import InputError
from tests.annotations import coco_document, labelme_file
from tests.support import case, cli, frames_of, photo, save, tiled, write


def draw(src, shapes, names="ab"):
    for name in names:
        save(src / f"{name}.png", photo(ord(name), 40, 60))
        labelme_file(src / f"{name}.json", [(label, kind, points, {}) for label, kind, points in shapes])


def box(label, left, side=15):
    return label, "rectangle", [[left, 0], [left + side - 1, side - 1]]


def pixels(records):
    splits = records.manifest.splits.values()
    return {name: sum(split.class_pixels[name] for split in splits) for name in records.classes}


@pytest.mark.parametrize("are_strokes", [True, False])
def test_scribbles_never_become_background_by_default(src, prepare, are_strokes):
    if are_strokes:
        draw(src, [("floor", "linestrip", [[0, 30], [59, 30]]), ("wall", "point", [[30, 8]])])
        assert pixels(prepare()) == {"floor": 2 * 600, "wall": 2 * 97}
    else:
        draw(src, [box("floor", 0, 4), box("wall", 20, 5)])
        with pytest.raises(InputError, match=r'cover only 1\.7%.*`unlabelled="void"`'):
            prepare()
    void, background = pixels(prepare(unlabelled="void")), pixels(prepare(unlabelled="background"))
    assert list(void) == ["floor", "wall"]
    assert background == void | {"_background_": 2 * 40 * 60 - sum(void.values())}


def test_a_frame_with_a_stroke_is_partly_labelled_among_whole_ones(src, prepare):
    draw(src, [box("floor", 0), box("wall", 20)], "abc")
    draw(src, [box("floor", 0), box("wall", 20), ("wall", "point", [[50, 30]])], "d")
    frames = frames_of(prepare())
    assert [frames[name].labels[39, 0] for name in "abcd"] == [0, 0, 0, 255]


def test_background_stays_a_class_where_it_is_drawn(src, prepare, tmp_path):
    draw(src, [box("cable", 0)])
    with pytest.raises(InputError, match="cable is the only class"):
        prepare(unlabelled="void")
    draw(src, [box("cable", 0), box("background", 20, 10)])
    done = cli("prepare", src, "--out", tmp_path / "records", "--unlabelled", "void", "--json")
    assert json.loads(done.stdout)["splits"]["train"]["class_pixels"] == {"background": 100, "cable": 225}


def test_coco_images_without_annotations_are_not_background(src, prepare):
    images = 4
    document = coco_document()
    document["images"] = [document["images"][0] | {"id": i, "file_name": f"{i}.png"} for i in range(images)]
    document["annotations"] = [found | {"image_id": i} for found in document["annotations"] for i in range(1, images)]
    write(src / "instances.json", json.dumps(document))
    for seed in range(images):
        save(src / f"images/{seed}.png", photo(seed))
    assert list(frames_of(prepare(), "unlabelled")) == ["0"]
    frames = frames_of(records := prepare(unlabelled="void"), "train", "val")
    assert (list(records.classes), len(frames)) == (["wall", "plug"], images - 1)
    assert frames["1"].labels[:, 0].tolist() == [0, 1, 1, 0, 255, 255]
    assert pixels(prepare(unlabelled="background"))["background"] == 48 + 16 * (images - 1)


def test_cvats_masks_take_the_choice_and_other_masks_refuse_it(src, prepare, rooms):
    write(src / "labelmap.txt", "background:0,0,0::\nfloor:9,0,0::\nwall:0,9,0::")
    for seed in range(2):
        save(src / f"JPEGImages/{seed}.png", photo(seed))
        save(src / f"SegmentationClass/{seed}.png", tiled([(9, 0, 0), (0, 9, 0), *[(0, 0, 0)] * 46]))
    with pytest.raises(InputError, match="cover only"):
        prepare()
    records = prepare(unlabelled="void")
    assert (records.classes.colours, frames_of(records)["0"].labels[0, :3].tolist()) == (
        ((9, 0, 0), (0, 9, 0)),
        [0, 1, 255],
    )
    save(src / "JPEGImages/2.png", photo(2))
    save(src / "SegmentationClass/2.png", tiled([(0, 0, 0)]))
    save(src / "JPEGImages/3.png", photo(3))
    assert list(frames_of(prepare(unlabelled="void"), "unlabelled")) == ["2", "3"]
    assert pixels(prepare(unlabelled="background"))["background"] == 2 * 46 + 2 * 48
    with pytest.raises(InputError, match="Leave out `unlabelled=`"):
        prepare(rooms, unlabelled="void")


def test_a_new_label_takes_the_next_id(src, prepare, capsys):
    draw(src, [box("floor", 0), box("wall", 20)])
    prepare()
    draw(src, [box("cable", 0), box("wall", 20)], "c")
    records = prepare()
    assert list(records.classes) == ["_background_", "floor", "wall", "cable"]
    assert frames_of(records)["c"].labels[0, [0, 20, 50]].tolist() == [3, 2, 0]
    write(src / "labels.txt", "cable\nfloor\nwall")
    prepare()
    assert "cable was 3 and is 1, floor was 1 and is 2" in capsys.readouterr().err


def test_label_studios_portrait_photos(prepare, tmp_path):
    source, expected = case("label_studio_portrait", tmp_path)
    records = prepare(source)
    assert (pixels(records), list(records.frame_size)) == (expected["pixels"], expected["size"])
    for frame in frames_of(records).values():
        assert np.mean((frame.labels == 1) == (frame.rgb[..., 0] > 140)) > 0.995
