"""`msf prepare` and `msf inspect` start at once: they import no slow library until they need it."""

import json

import pytest
from PIL import Image

from tests import support
from tests.support import write

SCRIPT = """
import contextlib, io, json, sys
from keras_msf.cli.main import app
from keras_msf.core.errors import InputError

results = []
for command in sys.argv[1:]:
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            app(command.split(), standalone_mode=False)
        message = ""
    except InputError as error:
        message = str(error)
    slow = {"tensorflow", "keras", "scipy", "h5py", "matplotlib", "rosbags"} & sys.modules.keys()
    results.append([message, sorted(slow)])
print(json.dumps(results))
"""


def run_in_one_process(folder, commands):
    """Return each command's refusal, and the slow libraries that have been imported by its end."""
    done = support.python("-c", SCRIPT, *commands, cwd=folder)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def convert_to_jpeg(folder):
    for path in list(folder.iterdir()):
        Image.open(path).save(path.with_suffix(".jpg"))
        path.unlink()


def test_refusals_import_nothing_slow(rooms, small_records, tmp_path):
    convert_to_jpeg(rooms / "rgb")
    write(tmp_path / "other/notes.txt", "mine")
    refusals = {
        "--help": "",
        "prepare --help": "",
        "prepare nowhere": "does not exist",
        "prepare other": "no known layout",
        "prepare other/notes.txt": "is not a folder",
        "prepare rooms --out new": "needs its unit",
        "prepare rooms --depth-unit feet": "Unknown depth unit",
        "prepare rooms --depth-unit mm --out other": "already holds other files",
        "prepare rooms --depth-unit mm --classes 13": "no such set",
        "prepare rooms --depth-unit mm --depth-kind raw": "Unknown depth kind",
        "prepare rooms --depth-unit mm --unlabelled maybe": "Unknown meaning",
        "inspect nowhere": "holds no records",
        "inspect records --out other/notes.txt": "already exists",
    }
    for (command, wanted), (message, slow) in zip(
        refusals.items(), run_in_one_process(tmp_path, refusals), strict=True
    ):
        assert wanted in message, command
        assert slow == [], command


def test_png_files_are_prepared_and_inspected_without_tensorflow(rooms, tmp_path):
    results = run_in_one_process(tmp_path, ["prepare rooms --depth-unit mm --out records", "inspect records"])
    assert results == [["", ["scipy"]]] * 2
    assert (tmp_path / "records/inspect.html").exists()


@pytest.mark.slow
def test_tensorflow_starts_quietly_to_check_jpeg_files(rooms, tmp_path):
    convert_to_jpeg(rooms / "rgb")
    done = support.msf("prepare", rooms, "--depth-unit", "mm", "--out", tmp_path / "records", MSF_STATUS="0")
    others = [line for line in done.stderr.splitlines() if line and not line.startswith(("Comparing", "Preparing"))]
    assert (done.returncode, [line[:19] for line in others]) == (0, ["The median depth is"])
    assert (rooms / "rgb/room0011.jpg").read_bytes() in next((tmp_path / "records").glob("test-*")).read_bytes()
