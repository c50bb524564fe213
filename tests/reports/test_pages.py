from html.parser import HTMLParser

import numpy as np
import pytest

import keras_msf as msf
from tests.support import save, stand_in_segmenter, tiled, write

MARKUP = '"><img src=x onerror=alert(1)>{{7*7}}'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.attributes, self.rows, self.text, self.in_row = [], [], "", False
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.attributes += attributes
        if tag == "tr":
            self.rows.append([])
        self.in_row |= tag == "tr"

    def handle_endtag(self, tag):
        self.in_row &= tag != "tr"

    def handle_data(self, data):
        self.text += data
        if self.in_row and data.strip():
            self.rows[-1].append(data.strip())

    def assert_is_inert(self):
        links = [value for name, value in self.attributes if name in ("src", "href")]
        assert links
        assert all(link.startswith("data:image/jpeg;base64,") for link in links)
        assert not [name for name, _ in self.attributes if name.startswith("on")]


@pytest.fixture
def records(src, prepare):
    """Frame k has k wrong pixels in red. The last is test, and lacks the second class."""
    write(src / "classes.txt", f"floor\n{MARKUP}")
    for k in range(13):
        name = f"{k} {MARKUP}" if k == 10 else str(k)
        labels = tiled([0, 0, 0, 255] if k == 12 else [0, 0, 1, 255])
        rgb = np.dstack([labels % 255] * 3)
        rgb.reshape(-1, 3)[: 4 * k : 4] = 1
        save(src / "rgb" / f"{name}.png", rgb)
        save(src / "labels" / f"{name}.png", labels)
        save(src / "depth" / f"{name}.png", tiled([1000, 2000, 4000, 0], "uint16"))
    write(src / "val.txt", "11")
    write(src / "test.txt", "12")
    return prepare(depth_unit="mm")


def test_the_inspection_page(records):
    page = Page(msf.inspect(records))
    page.assert_is_inert()
    assert f"Absent from test, so not measured there: {MARKUP}." in page.text
    assert f"10 {MARKUP}" in page.text
    assert ["train", "11", "25.0%", "8x6"] in page.rows
    assert ["1", MARKUP, "1.50", "33.3%", "(11)", "33.3%", "(1)", "absent"] in page.rows
    depth = next(row for row in page.rows if "4 m" in row)
    assert [float(cell.removesuffix(" m")) for cell in depth[1:6]] == pytest.approx([1, 1, 2, 4, 4], rel=0.012)
    assert depth[6] == "25.0%"


def test_the_evaluation_page(records, tmp_path):
    segmenter = stand_in_segmenter(lambda rgb, _: rgb[..., 0], records.classes)
    msf.evaluate(segmenter, records, "train", report=tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    page.assert_is_inert()
    # 55 of floor's 264 pixels are wrong.
    assert ["0", "floor", "79.2%", "79.2%", "264"] in page.rows
    assert ["floor", "79", "21"] in page.rows
    assert ["floor", MARKUP, "55", "20.8%"] in page.rows
    worst = [line for line in page.text.splitlines() if line.endswith("% wrong")]
    assert (len(worst), worst[0], worst[-1]) == (10, f"10 {MARKUP} 27.8% wrong", "1 2.8% wrong")


def test_a_page_replaces_only_a_page_of_ours(records, tmp_path):
    for _ in range(2):
        msf.inspect(records, tmp_path / "page.html")
    mine = write(tmp_path / "page.html", "<p>mine")
    with pytest.raises(msf.InputError, match="not a page that msf wrote"):
        msf.inspect(records, mine)
    assert mine.read_text() == "<p>mine"


def test_preparing_again_removes_the_outdated_page(records, prepare):
    page = msf.inspect(records)
    prepare(depth_unit="tum")
    assert not page.exists()
