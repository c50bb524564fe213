import json

import numpy as np
import pytest

from keras_msf import InputError
from keras_msf.imaging.run_lengths import to_bit_stream
from tests.annotations import cvat_file, label_studio_task, scene
from tests.support import frames_of, save, write

HALF = '<polygon label="floor" points="0.00,24.00;64.00,24.00;64.00,48.00;0.00,48.00" z_order="1"/>'


def region(labels, class_id):
    rows, columns = np.nonzero(labels == class_id)
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


def test_cvats_shapes_in_their_z_order(src, prepare):
    shapes = [
        '<mask label="mask" rle="1, 2, 1, 2" left="5" top="30" width="3" height="2" z_order="2"/>',
        HALF,
        '<box label="box" xtl="10" ytl="16" xbr="30" ybr="24" rotation="90" z_order="0"/><tag label="day"/>',
        '<ellipse label="ellipse" cx="48" cy="12" rx="10" ry="4"/>',
    ]
    images = {"a.png": "".join(shapes), "frame_000001": HALF, "c.png": ""}
    cvat_file(src / "annotations.xml", images, ["floor", "mask", "box", "ellipse"])
    for seed, name in enumerate(["a.png", "frame_000001.PNG", "c.png"]):
        save(src / "images" / name, scene(seed))
    records = prepare()
    assert list(records.classes) == ["background", "floor", "mask", "box", "ellipse"]
    labels = frames_of(records)["a"].labels
    assert labels[30:32, 5:8].tolist() == [[1, 2, 2], [1, 2, 2]]
    assert [region(labels, i) for i in (1, 3, 4)] == [(0, 24, 64, 48), (16, 10, 24, 24), (38, 8, 58, 16)]
    assert list(frames_of(records, "unlabelled")) == ["c"]
    assert prepare(src / "annotations.xml").manifest == records.manifest


def test_a_cvat_projects_subsets_are_its_splits(src, prepare):
    subsets = ["Train", "Validation", "Test"]
    path = cvat_file(src / "annotations.xml", {f'0.png" subset="{subset}': HALF for subset in subsets})
    for seed, subset in enumerate(subsets):
        save(src / f"images/{subset}/0.png", scene(seed))
    records = prepare(path)
    for seed, split in enumerate(["train", "val", "test"]):
        np.testing.assert_array_equal(next(records.frames(split)).rgb, scene(seed))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ('<mask label="wall" rle="1, 9" left="0" top="0" width="3" height="2"/>', "b.png of .*do not add up"),
        ('<polygon label="wall" points="0,0;1e9,0;5,5"/>', "far outside"),
        ('<polygon label="wall"', r"annotations.xml is not a CVAT annotations file.*line 2"),
        ("</image><track/><image>", "CVAT for images"),
    ],
)
def test_faulty_cvat_files_are_named(src, prepare, shapes, message):
    cvat_file(src / "annotations.xml", {"a.png": HALF, "b.png": shapes})
    for seed, name in enumerate("ab"):
        save(src / f"images/{name}.png", scene(seed))
    with pytest.raises(InputError, match=message):
        prepare()


def brush(label, rows):
    mask = np.zeros((48, 64), bool)
    mask[rows] = True
    return {"format": "rle", "rle": to_bit_stream(mask), "brushlabels": [label]}


def test_label_studios_shapes_and_its_choice_of_annotation(src, prepare):
    shapes = [
        brush("floor", slice(24, 48)),
        {"points": [[0, 0], [25, 0], [25, 25], [0, 25]], "polygonlabels": ["polygon"]},
        {"x": 50, "y": 0, "width": 12.5, "height": 12.5, "rotation": 90, "rectanglelabels": ["rectangle"]},
        {"x": 75, "y": 25, "radiusX": 12.5, "radiusY": 12.5, "rotation": 0, "ellipselabels": ["round"]},
        {"choices": ["day"]},
    ]
    first = label_studio_task("/data/local-files/?d=old%5Cday+1.png", *shapes, updated_at="2026-03-02T10:00:00Z")
    for fields in ({"updated_at": "2026-03-01T10:00:00Z"}, {"was_cancelled": True}):
        first["annotations"] += label_studio_task("", brush("older", slice(48)), **fields)["annotations"]
    # A separate <Labels> tag names the shape in a second result.
    second = label_studio_task("s3://bucket/b.png?key=1", {"rle": shapes[0]["rle"]}, {"labels": ["floor"]})
    second["annotations"][0]["result"][1] |= {"id": "r0", "type": "labels"}
    write(src / "export.json", json.dumps([first, second]))
    for seed, name in enumerate(["day+1", "b"]):
        save(src / f"photos/{name}.png", scene(seed))
    frames = frames_of(records := prepare())
    assert list(records.classes) == ["background", "floor", "polygon", "rectangle", "round"]
    regions = [region(frames["day+1"].labels, class_id) for class_id in range(1, 5)]
    assert regions == [(0, 24, 64, 48), (0, 0, 16, 12), (26, 0, 32, 8), (40, 6, 56, 18)]
    assert region(frames["b"].labels, 1) == (0, 24, 64, 48)
    assert prepare(src / "export.json").manifest == records.manifest


def test_thin_brush_strokes_need_a_choice_also_in_json_min(src, prepare):
    strokes = [brush("floor", np.r_[30:32, 40:42]), brush("wall", np.r_[4:6, 10:12])]
    tasks = [{"image": f"/data/upload/3/0f0f0f0f-{name}.png", "annotation_id": 1, "tag": strokes} for name in "ab"]
    write(src / "export.json", json.dumps(tasks))
    for seed, name in enumerate("ab"):
        save(src / f"{name}.png", scene(seed))
    with pytest.raises(InputError, match="thin, as scribbles are"):
        prepare()
    assert prepare(unlabelled="void").manifest.splits["train"].class_pixels == {"floor": 256, "wall": 256}


def test_boxes_alone_are_no_segmentation(src, prepare):
    cvat_file(src / "annotations.xml", {"a.png": '<box label="wall" xtl="0" ytl="0" xbr="30" ybr="30"/>'})
    save(src / "images/a.png", scene(0))
    with pytest.raises(InputError, match="only boxes"):
        prepare()
