import base64
import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from pycocotools import mask as coco_tools
from pycocotools.coco import COCO

from keras_msf import InputError
from keras_msf.core.frame import Size
from keras_msf.data.readers import voc
from keras_msf.data.readers.helpers import coco_masks
from keras_msf.imaging.encoding import encode_png
from tests.annotations import coco_document, labelme_file
from tests.support import frames_of, photo, save, shared, tiled, write


def test_labelme_agrees_with_labelmes_own_masks(src, prepare):
    theirs = shared("data/samples/voc")
    shutil.copytree(shared("data/samples/labelme"), src)
    assert list(prepare().classes) == ["_background_", "bottle", "bus", "car", "chair", "person", "sofa"]
    write(src / "labels.txt", "__ignore__\n" + (theirs / "class_names.txt").read_text())
    drawn, converted = frames_of(prepare()), frames_of(prepare(theirs))
    assert len(drawn) == 3
    for name, frame in drawn.items():
        mask = np.asarray(Image.open(theirs / "SegmentationClass" / f"{name}.png"))
        np.testing.assert_array_equal(converted[name].labels, mask)
        # Today's LabelMe differs from one of these stored masks in the same single pixel.
        assert np.count_nonzero(frame.labels != mask) <= 1


def as_text(pixels):
    return base64.b64encode(encode_png(pixels)).decode()


def test_labelmes_shapes_embedded_images_and_depth(src, prepare, capsys):
    shapes = [
        ("box", "rectangle", [[9, 4], [0, 0]], {}),
        ("disc", "circle", [[20, 20], [23, 24]], {}),
        ("line", "line", [[40, 10], [59, 10]], {}),
        ("mask", "mask", [[2, 30], [4, 30]], {"mask": as_text(np.array([[1, 0, 1]], "uint8"))}),
        ("__ignore__", "point", [[50, 32]], {}),
    ]
    labelme_file(src / "json/a.json", shapes, imagePath="..\\photos\\a.png")
    labelme_file(src / "json/1/2/3/4/moved.json", shapes)
    save(src / "photos/moved.png", photo(4, 40, 60))
    labelme_file(src / "json/b.json", shapes, imageData=as_text(photo(1, 40, 60)))
    labelme_file(src / "json/renamed.json", shapes, imagePath="../photos/a.png")
    for seed, name in ((0, "photos/a"), (2, "json/renamed"), (3, "photos/not yet")):
        save(src / f"{name}.png", photo(seed, 40, 60))
    for name in ("a", "b", "renamed", "moved"):
        save(src / "depth" / f"{name}.png", tiled([1000 + len(name)], "uint16", 40, 60))
    frames = frames_of(prepare(depth_unit="mm", unlabelled="background"))
    for seed, name in enumerate(["a", "b", "renamed"]):
        np.testing.assert_array_equal(frames[name].rgb, photo(seed, 40, 60))
    np.testing.assert_array_equal(frames["1/2/3/4/moved"].rgb, photo(4, 40, 60))
    labels = frames["a"].labels
    assert (np.count_nonzero(labels == 1), np.count_nonzero(labels == 3)) == (50, 200)
    assert (labels[20, 14:27].tolist(), labels[30, 2:5].tolist(), labels[32, 55]) == ([0, *[2] * 11, 0], [4, 0, 4], 255)
    assert frames["renamed"].depth[0, 0] == pytest.approx(1.007)
    assert "not yet.png has no partner" in capsys.readouterr().err


TRIANGLE = [[0, 0], [20, 0], [0, 20]]


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda path: labelme_file(path, [("Cup", "polygon", TRIANGLE, {})]), "differ only in letter case"),
        (lambda path: labelme_file(path, [("cup", "polygon", TRIANGLE[:2], {})]), "b.json has a polygon of 2 points"),
        (lambda path: labelme_file(path, [("cup", "polygon", [[1e9, 0], *TRIANGLE], {})]), "far outside"),
        (lambda path: labelme_file(path, [("cup", "polygon", TRIANGLE, {})], imageWidth=30), "b.json is 30x40, but"),
        (lambda path: labelme_file(path, [("cup", "polygon", TRIANGLE, {})], imageWidth=10**7), "over the limit"),
        (lambda path: path.write_text(path.read_text()[:50]), "b.json is not a LabelMe file"),
        (lambda path: path.with_suffix(".png").unlink(), "b.json has no partner"),
        (lambda path: write(path.parent / "labels.txt", "mug"), r"name no class: \['cup'\]"),
    ],
)
def test_faulty_labelme_files_are_named(src, prepare, corrupt, message):
    for seed, name in enumerate("ab"):
        save(src / f"{name}.png", photo(seed, 40, 60))
        labelme_file(src / f"{name}.json", [("cup", "polygon", TRIANGLE, {})])
    corrupt(src / "b.json")
    with pytest.raises(InputError, match=message):
        prepare()


def test_one_broken_labelme_file_is_named_even_if_it_is_the_only_one(src, prepare):
    save(src / "a.png", photo(0, 40, 60))
    write(src / "a.json", '{"version": "5.4.1", "flags": {}, "shapes": [{"label": "cu')
    with pytest.raises(InputError, match=r"a\.json is not a LabelMe file"):
        prepare()


def test_a_local_code_page_matters_only_in_a_label(src, prepare):
    def save_as(label):
        for seed, name in enumerate(["küche", "büro"]):
            save(src / f"{name}.png", photo(seed, 40, 60))
            document = {"shapes": [{"label": label, "points": TRIANGLE}], "imagePath": f"{name}.png"}
            (src / f"{name}.json").write_bytes(json.dumps(document, ensure_ascii=False).encode("cp1252"))

    save_as("cup")
    np.testing.assert_array_equal(frames_of(prepare())["büro"].rgb, photo(1, 40, 60))
    save_as("tür")
    with pytest.raises(InputError, match="a label is not UTF-8"):
        prepare()


@pytest.mark.filterwarnings("ignore:__array__")
def test_the_cvat_export_agrees_with_pycocotools(prepare, capsys):
    root = shared("data/samples/cvat_coco")
    records, theirs = prepare(root), COCO(root / "annotations/instances_default.json")
    frames = frames_of(records)
    assert (len(frames), records.classes[0], records.classes[22]) == (6, "background", "Touchscreen")
    contested = total = 0
    for image_id, image in theirs.imgs.items():
        wanted = np.zeros((image["height"], image["width"]), "uint8")
        masks = [(theirs.annToMask(found) > 0, found["category_id"]) for found in theirs.imgToAnns[image_id]]
        for mask, category in sorted(masks, key=lambda pair: -pair[0].sum()):
            wanted[mask] = category
        np.testing.assert_array_equal(frames[image["file_name"].removesuffix(".jpg")].labels, wanted)
        contested += np.any([mask & (wanted != category) for mask, category in masks], 0).sum()
        total += wanted.size
    assert f"overlap on {100 * contested / total:.3g}% of the pixels" in capsys.readouterr().err


@given(arrays("bool", st.tuples(st.integers(1, 9), st.integers(1, 9))), st.integers(1, 30))
def test_any_mask_that_pycocotools_compresses_comes_back(cells, zoom):
    mask = np.kron(cells, np.ones((zoom, zoom), "uint8"))
    packed = coco_tools.encode(np.asfortranarray(mask))
    segmentation = {"size": packed["size"], "counts": packed["counts"].decode()}
    np.testing.assert_array_equal(coco_masks.draw([(7, segmentation)], Size.of(mask)), 7 * mask)


@pytest.mark.parametrize(
    ("annotations", "images"),
    [("{}/_annotations.coco.json", "{}"), ("annotations/instances_{}2017.json", "{}2017"), ("{}.json", "images/{}")],
)
def test_coco_splits_with_the_same_file_names(src, prepare, annotations, images):
    for seed, split in enumerate(["train", "valid", "test"]):
        write(src / annotations.format(split), json.dumps(coco_document()))
        save(src / images.format(split) / "0.png", photo(seed))
        save(src / "masks" / split / "0.png", tiled([0, 1]))
    records = prepare()
    assert list(records.classes) == ["background", "wall", "plug"]
    for seed, split in enumerate(["train", "val", "test"]):
        (frame,) = records.frames(split)
        np.testing.assert_array_equal(frame.rgb, photo(seed))
        assert frame.labels[:, 0].tolist() == [1, 2, 2, 1, 0, 0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"segmentation": []}, "without a segmentation"),
        ({"segmentation": {"size": [6, 8], "counts": "23"}}, "do not add up"),
        ({"segmentation": {"size": [8, 6], "counts": [48]}}, "a mask is 6x8 and its image 8x6"),
        ({"segmentation": [[0, 0, 1e12, 0, 5, 5]]}, "far outside"),
        ({"category_id": 4}, "name no class"),
        ({"image_id": 6}, "images that it does not list"),
    ],
)
def test_faulty_coco_annotations_are_named(src, prepare, changes, message):
    save(src / "images/0.png", photo(0))
    with pytest.raises(InputError, match=message):
        prepare(write(src / "annotations/instances.json", json.dumps(coco_document(**changes))))


def test_a_cvat_mask_export(src, prepare):
    colours = [(0, 0, 0), (250, 50, 83), (128, 128, 128)]
    write(
        src / "labelmap.txt",
        "# label:color_rgb:parts:actions\nbackground:0,0,0::\nplug: EU:250,50,83::\nwall:128,128,128::\n",
    )
    for seed, name in enumerate(["day 1/a", "day 1/b", "c"]):
        save(src / "JPEGImages" / f"{name}.PNG", photo(seed))
    save(src / "SegmentationClass/day 1/a.png", tiled(colours))
    save(src / "SegmentationClass/day 1/b.png", tiled(colours[::2]))
    Image.fromarray(tiled(colours)).quantize().save(src / "SegmentationClass/c.png")
    write(src / "ImageSets/Segmentation/Train.txt", "day 1/a\nday 1/b")
    write(src / "Validation.txt", "c")
    records = prepare()
    assert (list(records.classes), list(records.classes.colours)) == (["background", "plug: EU", "wall"], colours)
    assert {name: frame.labels[0, :3].tolist() for name, frame in frames_of(records, "train", "val").items()} == {
        "day 1/a": [0, 1, 2],
        "day 1/b": [0, 2, 0],
        "c": [0, 1, 2],
    }
    shutil.rmtree(src / "JPEGImages")
    with pytest.raises(InputError, match="with the images saved"):
        prepare()


def test_official_voc_has_more_photos_than_masks_and_no_class_list(src, prepare):
    root = src / "VOCdevkit/VOC2012"
    for seed in range(3):
        save(root / "JPEGImages" / f"{seed}.jpg", photo(seed))
    for seed, split in enumerate(["train", "val"]):
        save(root / "SegmentationClass" / f"{seed}.png", tiled([(0, 0, 0), (192, 128, 128), (224, 224, 192)]))
        write(root / f"ImageSets/Segmentation/{split}.txt", str(seed))
    records = prepare()
    assert (records.classes[15], frames_of(records)["1"].labels[0, :3].tolist()) == ("person", [0, 15, 255])
    root.rename(src / "VOCdevkit/mine")
    with pytest.raises(InputError, match="names no classes"):
        prepare()


def test_vocs_palette_is_labelmes():
    palette = Image.open(shared("data/samples/voc/SegmentationClass/2011_000003.png")).getpalette()
    assert [channel for index in range(256) for channel in voc.palette_colour(index)] == palette


@pytest.mark.parametrize("line", ["wall:1;2;3::", "wall:1.0,2.0,3.0::", "wall 1 2 3"])
def test_a_malformed_line_of_a_label_map_is_not_skipped(src, prepare, line):
    save(src / "JPEGImages/a.png", photo(0))
    save(src / "SegmentationClass/a.png", tiled([0, 1]))
    write(src / "labelmap.txt", f"background:0,0,0::\nhand:::\n{line}\nperson:9,9,0:head,hand,foot:sitting")
    with pytest.raises(InputError, match="line 3"):
        prepare()


def test_other_json_files_and_a_wrapper_named_like_a_licence_are_no_obstacle(src, prepare):
    write(src / "license_plates/instances.json", json.dumps(coco_document()))
    write(src / "license_plates/meta.json", json.dumps({"file_name": "export.zip"}))
    save(src / "license_plates/images/0.png", photo(0))
    save(src / "license_plates/depth/0.png", tiled([900, 1234], "uint16"))
    assert prepare(depth_unit="mm").has_depth


def test_photos_in_a_folder_named_like_masks_are_pointed_out(src, prepare):
    write(src / "instances.json", json.dumps(coco_document()))
    save(src / "face_mask_images/0.png", photo(0))
    with pytest.raises(InputError, match=r"face_mask_images.*rename it images"):
        prepare()
