"""evaluate, predict, export, serve and bench refuse their input before they import TensorFlow."""

import socket

import pytest

import keras_msf as msf
from tests.exported import tiny  # noqa: F401
from tests.support import python, write

COMMAND = """
import sys
from keras_msf.cli.main import main
try:
    main()
finally:
    print(*sorted({"tensorflow", "keras"} & set(sys.modules)), end="")
"""
DEPTH = "--depth rooms/depth --depth-unit mm"


@pytest.fixture(scope="module")
def folder(tiny, tmp_path_factory):  # noqa: F811
    folder = tmp_path_factory.mktemp("refusals")
    for name in ("rooms", "records", "run", "export"):
        (folder / name).symlink_to(tiny / name)
    write(folder / "occupied/notes.txt", "mine")
    write(msf.render_rooms(folder / "others", 12, (48, 36)) / "classes.txt", "\n".join("abcdef"))
    msf.prepare(folder / "others", folder / "other_records", "mm")
    return folder


def refusal(arguments, message, folder):
    before = set(folder.iterdir())
    done = python("-c", COMMAND, *arguments.split(), cwd=folder, MSF_STATUS="0")
    assert (done.returncode, done.stdout, set(folder.iterdir())) == (2, "", before), done.stderr
    assert message in done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate nowhere records", "no model at nowhere"),
        ("evaluate run nowhere", "holds no records"),
        ("evaluate run records --split exam", "Unknown split"),
        ("evaluate run other_records", "classes differ"),
        ("evaluate export other_records", "classes differ"),
        ("evaluate export/model.tflite other_records", "classes differ"),
        ("evaluate msfnet-fast.nyuv2 records", "classes differ"),
        ("evaluate run records --scales big", "not a list of scales"),
        ("evaluate run records --scales 75", "each from 0.25 to 4"),
        ("evaluate export records --flip", "which an export does not give"),
        ("evaluate run records --report occupied/notes.txt", "already exists"),
        ("predict run nothing.png --out out", "does not exist"),
        ("predict export rooms/rgb --out out", "trained with depth"),
        ("predict run rooms/rgb --depth rooms/depth --out out", "--depth-unit"),
        (f"predict run rooms/rgb {DEPTH} --out rooms", "Choose another --out"),
        (f"predict run rooms/rgb {DEPTH} --out occupied/notes.txt", "is a file"),
        ("export nowhere --out out", "no model at nowhere"),
        ("export run --out out --frame-size 640", "not a size"),
        ("export run --out robot[1]", "as a pattern"),
        ("export run --out occupied", "already holds other files"),
        ("export run --out out --records other_records", "classes differ"),
        ("export msfnet-fast.nyuv2 --out out --npu", "Train rt-segnet or msfnet, with this model as --teacher"),
        ("predict msfnet-fast.nyuv2 rooms/rgb --out out --delegate gpu", "leave out --delegate"),
        ("serve run", "holds no SavedModel"),
        ("bench occupied", "no model at"),
        ("bench run --delegate library.so", "leave out --delegate"),
    ],
)
def test_a_mistake_is_refused_without_tensorflow(arguments, message, folder):
    assert refusal(arguments, message, folder).startswith("msf: ")


def test_a_busy_port_is_refused_without_tensorflow(folder):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        refusal(f"serve export --port {busy.getsockname()[1]}", "choose another --port", folder)
