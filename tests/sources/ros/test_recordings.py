"""Recordings that are split, compressed or unfinished."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from keras_msf import InputError
from keras_msf.sources import open_stream
from keras_msf.sources.stream import Request
from tests.bags import COLOUR, DEPTH, Recording, distances, read
from tests.support import case, photo, tiled, write

HEIGHT, WIDTH = 60, 80


def record(folder, numbers, kind, compression=None, height=HEIGHT):
    """Return the one file of an RGB-D recording at 25 frames a second. Frame N is N + 1 metres away."""
    bag = Recording(folder, kind, compression)
    for number in numbers:
        bag.image(DEPTH, tiled([1000 * (number + 1)], "uint16", height, WIDTH), "16UC1", 40 * number)
        bag.image(COLOUR, photo(number, height, WIDTH), "rgb8", 40 * number)
    path = bag.done()
    return path if path.is_file() else next(path.glob("run*"))


def assert_frames(path, numbers, height=HEIGHT):
    frames = read(path)
    assert distances(frames) == [number + 1 for number in numbers]
    np.testing.assert_array_equal([rgb for rgb, _ in frames.values()], [photo(n, height, WIDTH) for n in numbers])


def split(folder, kind, compression=None, name="drive_{}", parts=(0, 1, 2)):
    folder.mkdir(exist_ok=True)
    for part in parts:
        file = record(folder.parent / f"part{part}", [2 * part, 2 * part + 1], kind, compression)
        file.rename(folder / (name.format(part) + "".join(file.suffixes)))
    return sorted(folder.iterdir())


@pytest.mark.parametrize(
    ("kind", "compression", "name"),
    [
        ("sqlite3", None, "drive_{}"),
        ("sqlite3", "FILE", "drive_{}"),
        ("sqlite3", "MESSAGE", "100% #1?_{}"),
        ("mcap", "FILE", "drive_{}"),
        ("mcap", "MESSAGE", "{0}_drive_2025_03_01-10_0{0}_00"),
        ("ros1", "LZ4", "2024-03-01-10-0{0}-00_{0}"),
    ],
)
def test_a_split_recording_reads_as_a_folder_or_file_by_file(tmp_path, capsys, kind, compression, name):
    files = split(tmp_path / "drive", kind, compression, name)
    assert_frames(tmp_path / "drive", range(6))
    assert_frames(files[1], [2, 3])
    assert "unfinished" not in capsys.readouterr().err


def test_parts_go_in_number_order_and_missing_ones_are_named(tmp_path, capsys):
    split(tmp_path / "drive", "mcap", parts=(8, 10))
    (tmp_path / "drive/drive_11.mcap").touch()
    assert_frames(tmp_path / "drive", [16, 17, 20, 21])
    messages = capsys.readouterr().err
    assert "are missing: number 9" in messages
    assert "drive_11.mcap cannot be read" in messages


def test_metadata_only_tells_which_recording_a_folder_holds(tmp_path, capsys):
    files = split(tmp_path / "drive", "sqlite3")
    shutil.copy(files[0], tmp_path / "drive/other.db3")
    for torn in ("", "rosbag2_bagfile_information:\n  version: [", "\0\0\0"):
        write(tmp_path / "drive/metadata.yaml", torn)
        with pytest.raises(InputError, match=r"several recordings.*other.db3"):
            read(tmp_path / "drive")
    listed = "[drive/drive_0.db3, drive_1.db3, drive_3.db3]"
    write(tmp_path / "drive/metadata.yaml", f"rosbag2_bagfile_information:\n  relative_file_paths: {listed}")
    assert_frames(tmp_path / "drive", range(6))
    assert "are missing: drive_3" in capsys.readouterr().err


@pytest.mark.parametrize("zeros", [0, 5000])
@pytest.mark.parametrize(
    ("kind", "compression"),
    [("ros1", None), ("ros1", "LZ4"), ("mcap", None), ("mcap", "STORAGE"), ("sqlite3", None), ("sqlite3", "FILE")],
)
def test_a_file_cut_short_gives_its_whole_frames(tmp_path, capsys, kind, compression, zeros):
    file = record(tmp_path, range(10), kind, compression, height=300)
    file.write_bytes(file.read_bytes()[: int(0.75 * file.stat().st_size)] + bytes(zeros))
    count = len(read(file))
    # A decompressor needs whole blocks.
    assert (5 if compression else 7) <= count <= 7
    assert_frames(file, range(count), height=300)
    assert "is unfinished or damaged" in capsys.readouterr().err


@pytest.mark.parametrize("compression", [None, "BZ2"])
def test_a_ros1_bag_whose_last_chunk_was_never_closed(tmp_path, compression):
    content = bytearray(record(tmp_path, range(3), "ros1", compression).read_bytes())
    index_at = content.index(b"index_pos=") + 10
    content[index_at : index_at + 8] = bytes(8)
    chunk_at = 13 + 4096
    length_at = chunk_at + 4 + int.from_bytes(content[chunk_at : chunk_at + 4], "little")
    assert b"compression=" in content[chunk_at:length_at]
    end = length_at + 4 + int.from_bytes(content[length_at : length_at + 4], "little")
    content[length_at : length_at + 4] = bytes(4)
    (tmp_path / "run.bag.active").write_bytes(content[:end])
    assert_frames(tmp_path / "run.bag.active", range(3))


def test_frames_in_a_write_ahead_log_are_read_and_the_folder_is_not_changed(tmp_path):
    early, late = (record(tmp_path / str(part[0]), part, "sqlite3") for part in ([0], [1, 2]))
    with closing(sqlite3.connect(early, isolation_level=None)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("ATTACH ? AS late", [str(late)])
        database.execute("INSERT INTO messages SELECT NULL, topic_id, timestamp + 1000000000, data FROM late.messages")
        crashed = shutil.copytree(early.parent, tmp_path / "crashed", ignore=shutil.ignore_patterns("*.yaml", "*-shm"))
    before = {path: path.read_bytes() for path in crashed.iterdir()}
    assert_frames(crashed, range(3))
    assert {path: path.read_bytes() for path in crashed.iterdir()} == before


def test_a_damaged_message_ends_only_its_own_file(tmp_path, capsys):
    files = split(tmp_path / "drive", "sqlite3")
    with closing(sqlite3.connect(files[1], isolation_level=None)) as database:
        database.execute("UPDATE messages SET data = substr(data, 1, 30) WHERE id = 4")
    assert_frames(tmp_path / "drive", [0, 1, 2, 4, 5])
    assert capsys.readouterr().err.count("drive_1.db3 is damaged") == 1


@pytest.mark.parametrize(("stamps", "fps"), [([0, 40, 80, 9000, 9040, 0, 40], 25), ([5, 5, 5], 10), ([0, 500], 2)])
def test_the_rate_comes_from_the_stamps(tmp_path, stamps, fps):
    bag = Recording(tmp_path, "mcap")
    for ms in stamps:
        bag.image(COLOUR, photo(0), "rgb8", ms)
    with open_stream(str(bag.done()), Request("unused")) as stream:
        assert stream.fps == pytest.approx(fps)


@pytest.mark.parametrize("shift", [2, 4, 8])
def test_16_bit_colour_has_one_white_level_for_the_whole_bag(tmp_path, shift):
    bag, frames = Recording(tmp_path), [photo(0) // 32, photo(1)]
    for rgb in frames:
        bag.image(COLOUR, rgb.astype("uint16") << shift, "rgb16")
    np.testing.assert_array_equal([rgb for rgb, _ in read(bag.done()).values()], frames)


@pytest.mark.parametrize("name", ["phone_photos_passed_over", "bag_nv21", "bag_without_metadata"])
def test_the_shared_cases(tmp_path, name):
    source, expected = case(name, tmp_path)
    frames = [rgb for rgb, _ in read(source, "unused").values()]
    assert [list(rgb.shape[1::-1]) for rgb in frames] == [expected["size"]] * expected["frames"]
    for point in expected.get("colours_within_4", ()):
        assert frames[0][point["y"], point["x"]].tolist() == pytest.approx(point["rgb"], abs=4)
