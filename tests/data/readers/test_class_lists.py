import numpy as np
import pytest

from keras_msf import InputError
from tests.support import frames_of, photo, save, tiled, write


@pytest.fixture
def read(src, prepare):
    """Return the name that each of these mask values gets."""

    def names(text, values=(0, 1, 2)):
        for seed in range(2):
            save(src / f"rgb/{seed}.png", photo(seed))
            save(src / f"labels/{seed}.png", tiled(values))
        write(src / "classes.txt", text)
        records = prepare()
        labels = frames_of(records)["0"].labels[0, : len(values)]
        assert set(records.classes) == {records.classes[i] for i in np.unique(labels) if i != 255}
        return [None if label == 255 else records.classes[label] for label in labels]

    return names


@pytest.mark.parametrize(
    "text",
    [
        "0: floor\n1: wall\n2: red box",
        "0 floor\n1: wall\n2 red box",
        "2\tred box\n0\tfloor\n1\twall",
        "0. floor\n1) wall\n2 - red box",
        "id,name\n0,floor\n1,wall\n2,red box,",
        "Pixel Value, Class\n0, floor\n1, wall\n2, red box",
        "0-floor\n1-wall\n2-red box",
        "0.0,floor\n1.0,wall\n2.0,red box",
        "0 \u2013 floor\n1 \u2013 wall\n2 \u2013 red box",
        '[\n"floor",\n"wall",\n"red box"\n]',
        "floor=0\nwall = 1\nred box: 2",
        "floor 0\nwall 1\nred box 2",
        'names:\n  0: "floor"\n  1: "wall"\n  2: "red box"',
        "Classes\nfloor\nwall\nred box",
        "class_name\n\nfloor\nwall\nred box",
        "Our warehouse:\n- floor\n- wall\n- red box",
        "Warehouse\n=========\nfloor\nwall\nred box",
    ],
)
def test_ids_and_headings_give_the_same_classes(read, text):
    assert read(text) == ["floor", "wall", "red box"]


def test_ids_may_start_anywhere_and_name_void(read):
    assert read("1: wall\n2 box", (1, 2, 255)) == ["wall", "box", None]
    assert read("0 unlabelled\n7 wall\n255 box", (0, 7, 255)) == [None, "wall", "box"]


@pytest.mark.parametrize(
    "text",
    [
        "shelf 1\nshelf 2\nshelf 3",
        "floor\n2 seater\nwall",
        "label\nbox\nfloor",
        "index\nring\nthumb",
        "none\ngrade 1\nstage 2",
        "0\n1\n2",
    ],
)
def test_names_that_only_look_like_ids_or_headings_stay(read, text):
    assert read(text) == text.split("\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("floor\n1: wall\n2: box", "line 1: 'floor' has no id"),
        ("0 floor\n1 wall\n1 box", "the id 1 to both"),
        ("Warehouse v2\nfloor\nwall\nbox", "may be a heading"),
        ("0,floor,0,0,0\n1,wall,255,0,0\n2,box,0,255,0", "holds a colour"),
        ("floor\tstuff\nwall\tstuff\nbox\tthing", "several columns"),
        ("0,floor,stuff\n1,wall,stuff\n2,box,thing", "several columns"),
        ("floor,0,stuff\nwall,1,stuff\nbox,2,thing", "several columns"),
        ("name\nfloor\nwall\nbox", "may be a heading"),
        ("1: floor\n2: wall\n3: box", "ids that name no class: 0"),
    ],
)
def test_an_ambiguous_list_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
