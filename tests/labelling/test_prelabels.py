"""Pre-labels, and the way of a folder from `msf sample` through a labelling tool into `prepare`."""

import json
import shutil
import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest

from keras_msf import Classes, InputError
from keras_msf.labelling.prelabels import FORMATS, PrelabelWriter
from tests.annotations import coco_document, cvat_file, label_studio_task, labelme_file, scene
from tests.support import frames_of, save, write

CLASSES = Classes.of(["wall", 'floor <&> "ü"', "cable"])
NAMES = [f"run {number}" for number in range(6)]


def predicted(number):
    labels = np.zeros((48, 64), "uint8")
    labels[20 + number :], labels[30:40, 8:30], labels[33:36, 12:20] = 1, 2, 1
    labels[2:6, 50:60] = 255
    return labels


@pytest.fixture
def sampled(src):
    for number, name in enumerate(NAMES):
        save(src / f"rgb/{name}.png", scene(number))
        save(src / f"depth/{name}.png", np.full((48, 64), 1500, "uint16"))
    write(src / "sample.json", json.dumps({"format_version": 1, "depth_unit": "mm", "frames": {}}))
    return src


def prelabel(folder, tool, names=NAMES):
    with PrelabelWriter(folder, CLASSES, tool) as writer:
        for name in names:
            writer.add(name, folder / f"rgb/{name}.png", predicted(NAMES.index(name)))


def export(folder, tool, corrected):
    """Save every frame again as the tool would, with the first shape of these frames relabelled."""
    if tool == "labelme":
        for path in folder.glob("rgb/*.json"):
            document = json.loads(path.read_text())
            if path.stem in corrected:
                document["shapes"][0]["label"] = "cable"
            write(path, json.dumps(document, indent=2))
    elif tool == "cvat":
        tree = ElementTree.parse(folder / "prelabels/cvat.xml")
        for image in tree.iterfind("image"):
            if image.get("name")[:-4] in corrected:
                image[0].set("label", "cable")
        with zipfile.ZipFile(folder / "job_1.zip", "w") as archive:
            archive.writestr("annotations.xml", ElementTree.tostring(tree.getroot()))
    else:
        tasks = json.loads((folder / "prelabels/label-studio.json").read_text())
        for name, task in zip(NAMES, tasks, strict=True):
            task["annotations"], task["predictions"] = task["predictions"], [1]
            if name in corrected:
                task["annotations"][0]["result"][0]["value"]["brushlabels"] = ["cable"]
        write(folder / "project-1-at-2026.json", json.dumps(tasks))


@pytest.mark.parametrize("tool", FORMATS)
def test_untouched_prelabels_come_back_exactly_and_are_never_scored(sampled, prepare, tool):
    prelabel(sampled, tool)
    write(sampled / "test.txt", NAMES[0])
    for _ in ("as written", "exported again"):
        records = prepare()
        assert (records.splits, records.classes.names) == ({"train": 6}, CLASSES.names)
        for number, name in enumerate(NAMES):
            np.testing.assert_array_equal(frames_of(records)[name].labels, predicted(number))
        export(sampled, tool, [])
    assert next(records.frames("train")).depth[0, 0] == pytest.approx(1.5)


@pytest.mark.parametrize("tool", FORMATS)
@pytest.mark.parametrize("has_ledger", [True, False])
def test_only_corrected_frames_enter_val(sampled, prepare, tool, has_ledger, capsys):
    prelabel(sampled, tool)
    prepare()
    export(sampled, tool, NAMES[3:5])
    if not has_ledger:
        shutil.rmtree(sampled / "prelabels")
    records = prepare()
    assert records.splits == {"train": 5, "val": 1}
    (frame,) = records.frames("val")
    assert frame.name in NAMES[3:5]
    assert np.mean(frame.labels == records.classes.names.index("cable")) > 0.4
    assert "4 frames are model-labelled" in capsys.readouterr().err


def test_prelabels_exported_as_masks_are_recognised(sampled, prepare):
    prelabel(sampled, "cvat")
    lines = [f"{name}:{i + 1},9,0::" for i, name in enumerate(CLASSES)]
    write(sampled / "labelmap.txt", "\n".join(["background:0,0,0::", *lines]))
    for number, name in enumerate(NAMES):
        colours = np.array([(1, 9, 0), (2, 9, 0), (3, 9, 0), *[(0, 0, 0)] * 253], "uint8")
        save(sampled / f"SegmentationClass/{name}.png", colours[predicted(number)])
    assert prepare().splits == {"train": 6}


def test_prelabels_do_not_hide_an_export_in_another_format(sampled, prepare):
    prelabel(sampled, "cvat")
    write(sampled / "annotations/instances_default.json", json.dumps(coco_document()))
    with pytest.raises(InputError, match='`layout="coco"`'):
        prepare()


def test_prelabels_that_an_export_lacks_are_not_learnt(sampled, prepare):
    prelabel(sampled, "cvat")
    cvat_file(sampled / "annotations.xml", {"run 4.png": ""}, labels=())
    assert list(frames_of(prepare(), "unlabelled")) == ["run 4"]


def test_a_persons_labelme_file_is_never_replaced(sampled):
    prelabel(sampled, "labelme", NAMES[:2])
    export(sampled, "labelme", NAMES[:1])
    prelabel(sampled, "labelme", NAMES[2:3])
    files = [sampled / f"rgb/{name}.json" for name in NAMES[:3]]
    before = [path.read_bytes() for path in files]
    with PrelabelWriter(sampled, CLASSES) as writer:
        for name in NAMES[:3]:
            writer.add(name, sampled / f"rgb/{name}.png", predicted(9))
    assert [path.read_bytes() == old for path, old in zip(files, before, strict=True)] == [True, True, False]


@pytest.mark.parametrize("tool", FORMATS[1:])
def test_an_interrupted_later_round_adds_a_whole_file(sampled, prepare, tool, tmp_path):
    prelabel(sampled, tool, NAMES[:2])

    def interrupted():
        with PrelabelWriter(sampled, CLASSES, tool) as writer:
            writer.add("new", save(tmp_path / "elsewhere.png", scene(9)), predicted(0))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    records = prepare(depth_kind="none")
    assert (set(frames_of(records, "train")), records.splits["unlabelled"]) == ({"new", *NAMES[:2]}, 4)


def test_three_tools_strokes_and_parts_in_one_folder_need_no_flags(sampled, prepare):
    with pytest.raises(InputError, match="no labels yet"):
        prepare()
    shapes = [("floor", "rectangle", [[0, 40], [9, 47]], {})]
    labelme_file(sampled / "rgb/run 0.json", shapes, imageWidth=64, imageHeight=48)
    blank = dict.fromkeys((f"{name}.png" for name in NAMES), "")
    cvat_file(sampled / "annotations.xml", blank | {"run 1.png": '<polyline label="wall" points="0,10;63,10"/>'})
    square = {"points": [[0, 0], [25, 0], [25, 25], [0, 25]], "polygonlabels": ["wall"]}
    tasks = [label_studio_task("/data/upload/1/0a1b2c3d-run_2.png", square), label_studio_task("/x/run%203.png")]
    write(sampled / "project.json", json.dumps(tasks))
    records = prepare()
    assert (list(records.classes), list(frames_of(records, "unlabelled"))) == (["floor", "wall"], NAMES[3:])
    labelled = [np.count_nonzero(frames_of(records)[name].labels != 255) for name in NAMES]
    assert labelled == [80, 640, 192, 0, 0, 0]
    assert prepare(unlabelled="background").splits["unlabelled"] == 3


def test_the_later_export_wins_and_a_tie_is_refused(sampled, prepare):
    def box(label):
        return f'<box label="{label}" xtl="0" ytl="0" xbr="32" ybr="48"/>'

    cvat_file(sampled / "b.xml", {"run 0.png": box("floor"), "run 1.png": box("floor"), "run 2.png": box("wall")})
    cvat_file(sampled / "a.xml", {"run 0.png": box("wall"), "run 1.png": ""}, dumped="2026-03-02 09:00:00+00:00")
    frames = frames_of(prepare())
    assert [frames[name].labels[0, [0, 63]].tolist() for name in NAMES[:2]] == [[1, 255], [0, 255]]
    cvat_file(sampled / "a.xml", {"run 0.png": box("wall")})
    with pytest.raises(InputError, match="label one photo differently"):
        prepare()
