"""What SRC may be: a zip, a folder in a chosen layout, a recording, or photos of any size."""

import json
import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image

from keras_msf import InputError
from keras_msf.data.readers import LAYOUT_NAMES
from keras_msf.imaging.decoding import read_photo
from tests.annotations import coco_document, labelme_file
from tests.support import cli, frames_of, photo, save, tiled, write


def test_a_zip_gives_its_folders_records_and_messages_name_the_zip(rooms, small_records, prepare, tmp_path, capsys):
    def prepare_zip():
        return prepare(shutil.make_archive(tmp_path / "export", "zip", rooms.parent, rooms.name), depth_unit="mm")

    records = prepare_zip()
    assert records.manifest == small_records.manifest
    assert not [path for path in records.folder.iterdir() if path.is_dir()]
    (rooms / "labels/room0011.png").unlink()
    prepare_zip()
    assert f"{tmp_path}/export.zip/rooms/rgb/room0011.png" in capsys.readouterr().err
    (rooms / "depth/room0003.png").unlink()
    with pytest.raises(InputError, match=r"export\.zip/rooms/rgb/room0003\.png has no partner in .*zip/rooms/depth"):
        prepare_zip()


@pytest.mark.parametrize("name", ["../../../out.txt", "a\\..\\..\\..\\..\\out.txt", "{}/out.txt", "C:out.txt"])
def test_a_zip_cannot_write_outside_its_folder(prepare, tmp_path, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(name.format(tmp_path), "x")
    with pytest.raises(InputError, match="outside its folder"):
        prepare(tmp_path / "a.zip")
    assert not list(tmp_path.rglob("out.txt"))


def test_a_link_in_a_zip_is_not_followed(prepare, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        link = zipfile.ZipInfo("link")
        link.external_attr = 0o120777 << 16
        archive.writestr(link, str(tmp_path))
        archive.writestr("link/out.txt", "x")
    with pytest.raises(InputError, match="cannot be written"):
        prepare(tmp_path / "a.zip")
    assert not list(tmp_path.rglob("out.txt"))


@pytest.mark.parametrize(
    ("method", "stated_size", "message"),
    [
        (zipfile.ZIP_DEFLATED, 10**9, "over 200 times its size"),
        (zipfile.ZIP_DEFLATED, 10, "cannot be read as a zip"),
        (zipfile.ZIP_BZIP2, 10**5, "another method"),
    ],
)
def test_a_zip_cannot_fill_the_disk(prepare, tmp_path, method, stated_size, message):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", method) as archive:
        archive.writestr("zeros", bytes(10**5))
        archive.getinfo("zeros").file_size = stated_size
    with pytest.raises(InputError, match=message):
        prepare(tmp_path / "a.zip")


def test_layout_overrides_recognition(src, prepare, tmp_path):
    save(src / "images/0.png", photo(0))
    write(src / "instances.json", json.dumps(coco_document()))
    write(src / "labels/0.txt", "0 0 0 1 0 1 1")
    write(src / "data.yaml", "train: images\nnames: [crate]")
    assert prepare().manifest.layout == "coco"
    done = cli("prepare", src, "--out", tmp_path / "other", "--layout", "yolo", "--json")
    assert json.loads(done.stdout)["classes"] == ["background", "crate"]


@pytest.mark.parametrize("layout", [*LAYOUT_NAMES, "darknet"])
def test_a_wrong_layout_is_a_message(src, prepare, layout):
    save(src / "a.png", photo(0))
    with pytest.raises(InputError, match=f"{src}|Unknown layout"):
        prepare(layout=layout)


@pytest.mark.parametrize("name", ["drive.MP4", "run.bag", "run/run_0.mcap"])
def test_a_recording_points_to_sample(src, prepare, name):
    path = write(src / name, "")
    for given in (path, src):
        with pytest.raises(InputError, match=f"msf sample {src}"):
            prepare(given)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_100_megapixel_photo_is_reduced_upright(tmp_path):
    image, exif = Image.new("L", (11648, 8736)), Image.Exif()
    image.paste(255, (0, 0, 11648, 4368))
    exif[0x0112] = 6
    image.save(tmp_path / "large.jpg", exif=exif)
    found = read_photo(tmp_path / "large.jpg")
    assert (found.rgb.shape, found.full_size) == ((2912, 2184, 3), (8736, 11648))
    assert found.rgb[0, [0, -1], 0].tolist() == [0, 255]


@pytest.mark.slow
def test_shapes_and_masks_are_reduced_with_their_photo(src, prepare, tmp_path):
    mask = np.zeros((4201, 6001), "uint8")
    mask[:2100, :3000] = 1
    save(src / "rgb/a.png", mask * 200, compress_level=1)
    labelme_file(src / "rgb/a.json", [("a", "rectangle", [[0, 0], [2999, 2099]], {})], imageWidth=0)
    drawn = frames_of(prepare())["a"]
    assert drawn.labels.shape == (2101, 3001)
    assert np.mean(drawn.labels == (drawn.rgb[..., 0] > 100)) > 0.999
    save(src / "labels/a.png", mask, compress_level=1)
    write(src / "classes.txt", "rest\na")
    assert np.mean(frames_of(prepare())["a"].labels == drawn.labels) > 0.999
    save(src / "rgb/a.png", tiled([0, 1]))
    with pytest.raises(InputError, match=r"a.png is 6001x4201, but .* is 8x6"):
        prepare()
