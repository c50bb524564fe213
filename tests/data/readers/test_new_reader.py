"""A new reader is one new file and one new line. These tests add one to a copy of the package."""

import shutil

import numpy as np
import pytest
import tensorflow as tf

import keras_msf as msf
from tests.support import ROOT, frames_of, photo, python, save, tiled, write

ROW = '    Layout("toy", "Toy arrays"),\n'
READER = """
import numpy as np

from keras_msf.core.classes import Classes
from keras_msf.data.readers.helpers.pairing import file_part
from keras_msf.data.sample import Sample, Source
from keras_msf.imaging.decoding import read_photo


def recognises(root):
    return (root / "toy.txt").is_file()


def read(root, options):
    samples = []
    for photo in sorted(root.glob("*.png")):
        mask = photo.with_suffix(".npy")
        labels = file_part(mask, np.load) if mask.exists() else None
        samples.append(Sample(photo.stem, file_part(photo, read_photo), labels))
    return Source("toy", Classes.of((root / "toy.txt").read_text().split()), {"train": samples})
"""


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    """Run the copy's `msf`."""
    root = tmp_path_factory.mktemp("copy")
    readers = shutil.copytree(ROOT / "keras_msf", root / "keras_msf") / "data/readers"
    write(readers / "toy.py", READER)
    table = (readers / "__init__.py").read_text()
    write(readers / "__init__.py", table.replace("LAYOUTS = (\n", f"LAYOUTS = (\n{ROW}"))
    return lambda *arguments: python("-m", "keras_msf", *arguments, cwd=root, PYTHONPATH=str(root))


@pytest.fixture(scope="module")
def toy_records(command, tmp_path_factory):
    """Twenty frames, of which only the last four have labels."""
    folder = tmp_path_factory.mktemp("toy")
    write(folder / "src/toy.txt", "floor wall")
    for number in range(20):
        save(folder / f"src/{number}.png", photo(number))
        if number >= 16:
            np.save(folder / f"src/{number}.npy", tiled([0, 1]))
    done = command("prepare", folder / "src", "--out", folder / "records")
    assert done.returncode == 0, done.stderr
    return msf.Records(folder / "records")


def test_the_help_and_the_unknown_layout_message_list_it(command, tmp_path):
    assert "Toy arrays" in " ".join(command("prepare", "--help").stdout.split())
    assert "no known layout: Toy arrays;" in command("prepare", tmp_path, "--out", tmp_path / "records").stderr


def test_it_reads_its_layout(toy_records):
    assert (toy_records.manifest.layout, list(toy_records.classes)) == ("toy", ["floor", "wall"])
    frame = frames_of(toy_records)["17"]
    np.testing.assert_equal((frame.rgb, frame.labels), (photo(17), tiled([0, 1])))


def test_an_unlabelled_frame_is_stored_without_labels_and_reads_as_void(toy_records):
    shards = [str(toy_records.folder / name) for name in toy_records.manifest.shards]
    examples = [tf.train.Example.FromString(record.numpy()) for record in tf.data.TFRecordDataset(shards)]
    features = sorted(sorted(example.features.feature) for example in examples)
    assert features == [["labels", "name", "rgb"]] * 4 + [["name", "rgb"]] * 16
    np.testing.assert_array_equal(frames_of(toy_records)["3"].labels, tiled([255]), strict=True)
    _, labels = toy_records.batches("unlabelled", 16)[0]
    assert (labels == 255).all((1, 2)).sum() == 16


def test_unlabelled_frames_have_their_own_split_and_count_for_no_class(toy_records):
    assert toy_records.splits == {"train": 3, "val": 1, "unlabelled": 16}
    (frame,) = toy_records.frames("val")
    assert int(frame.name) >= 16
    assert toy_records.manifest.splits["train"].class_pixels == {"floor": 72, "wall": 72}
