"""The manual's examples, run in a new folder as its reader would. test_robot.py runs those of robots.md."""

import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
import typer
from PIL import Image

import keras_msf as msf
from docs import write_reference
from keras_msf.cli.main import app
from tests import support
from tests.support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("keras_msf/models/presets/*.md")])
PAGES.append(ROOT / "tfrecords/README.md")
IN_READING_ORDER = ["README.md", *(f"docs/{name}.md" for name in ("data", "training", "runs", "deployment", "serving"))]
COMMANDS = typer.main.get_command(app).commands
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def flags_of(command):
    return {flag for parameter in COMMANDS[command].params for flag in parameter.opts} | {"--help"}


@each_page
def test_every_command_and_flag_exists(page):
    for name, rest in re.findall(r"\bmsf ([a-z]+)\b([^`\n#]*)", page.read_text()):
        assert set(re.findall(r"--[\w-]+", rest)) <= flags_of(name), f"msf {name}{rest}"
    for script, rest in re.findall(r"python ([\w/]+\.py)([^`\n#]*)", page.read_text()):
        source = (ROOT / script).read_text()
        known = set(re.findall(r'"(--[\w-]+)"', source)) | (flags_of("train") if "TRAIN OPTIONS" in source else set())
        assert set(re.findall(r"--[\w-]+", rest)) <= known, script


@pytest.mark.parametrize("page", [*PAGES, *sorted(ROOT.glob("notebooks/*.ipynb"))], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_reference_is_current_and_whole():
    assert write_reference.PAGE.read_text() == write_reference.text(), "run: make reference"
    assert sorted(" ".join(write_reference.GROUPS.values()).split()) == sorted(set(msf.__all__) - {"layers"})


def test_no_python_example_is_left_out():
    with_python = {str(page.relative_to(ROOT)) for page in PAGES if blocks(page, "python")}
    assert with_python == {*IN_READING_ORDER, "docs/robots.md"}


def run_commands(page, folder, held):
    """Run the lines that have no PLACEHOLDER, with the least training. Return the address of a server among them."""
    address = None
    for line in "".join(blocks(page, "sh")).splitlines():
        words = shlex.split(line, comments=True)
        if words[0] != "msf" or re.search("[A-Z]{3}", " ".join(words)):
            continue
        if words[1] == "serve":
            command = [sys.executable, "-m", "keras_msf", *words[1:], "--port", "0"]
            server = held.enter_context(subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True))
            held.callback(server.terminate)
            address = server.stdout.readline().split("/")[-2]
        else:
            shorter = {"train": ["--steps", "2", "--views", "1"], "export": ["--max-int8-loss", "100"]}
            done = support.msf(*words[1:], *shorter.get(words[1], ()), cwd=folder)
            assert done.returncode == 0, f"{line}\n{done.stderr}"
    return address


def test_the_examples_run(tmp_path, monkeypatch, capsys):
    support.hub_weights("facebook/dinov2-small")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    frames = msf.render_rooms("frames", 10, (128, 96))
    Image.open(frames / "rgb/room0009.png").save("photo.jpg")
    shutil.copy(frames / "depth/room0009.png", "depth.png")
    rgb, depth = np.asarray(Image.open("photo.jpg")), np.asarray(Image.open("depth.png"))
    scope, address = {"rgb": rgb, "depth": depth, "frame": rgb[..., ::-1], "frames": [rgb, rgb]}, None
    with ExitStack() as held:
        for page in (ROOT / name for name in IN_READING_ORDER):
            address = run_commands(page, tmp_path, held) or address
            for code in blocks(page, "python"):
                shorter = re.sub(r"\b(epochs|views)=\d+", r"\1=1", code)
                exec(shorter.replace("127.0.0.1:8500", address), scope)
    on_the_robot = np.asarray(Image.open("predictions/labels/photo.png"))
    assert np.mean(on_the_robot == msf.Segmenter("runs/first", "mm")(rgb, depth).labels) > 0.9
    assert scope["labels"].shape == scope["result"].labels.shape == (96, 128)
    assert set(capsys.readouterr().out.splitlines()[-2:]) <= set(scope["data"].classes)
    assert support.history(tmp_path / "runs/notebook", "steps") == [1]
