"""The manual's commands, links and examples. test_robot.py and test_contributing.py run those two pages' examples."""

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

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("keras_msf/models/presets/*.md")])
PAGES.append(ROOT / "tfrecords/README.md")
GUIDES = ("first-prediction", "train-on-your-data", "poor-results", "use-from-keras")
IN_READING_ORDER = [ROOT / "README.md", *(ROOT / f"docs/guides/{name}.md" for name in GUIDES)]
IN_READING_ORDER += [ROOT / f"docs/{name}.md" for name in ("data", "runs", "prediction", "serving")]
COMMANDS = typer.main.get_command(app).commands
# Only the length is changed. The export has to pass its checks with their documented defaults.
SHORTER = {"train": ["--steps", "20", "--views", "1"], "bench": ["--runs", "2"]}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def anchors(page):
    return {write_reference.anchor(heading) for heading in re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)}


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
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https:)([\w./-]*)#?([\w-]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_links_to_every_page():
    linked = {ROOT / path for path in re.findall(r"\]\(([\w./-]+)", (ROOT / "README.md").read_text())}
    assert {*PAGES, *ROOT.glob("notebooks/*.ipynb")} - linked == {ROOT / "README.md"}


def test_the_reference_is_up_to_date():
    assert write_reference.PAGE.read_text() == write_reference.text(), "run: make reference"


def test_a_docstring_becomes_markdown():
    docstring = """Add two numbers.

    Args:
        first: A number, such as `2 * 3`, or 2 * 3,
            with a second line: this one.
        **options: Ignored.

    Returns:
        The sum.

    Example:
        >>> add(1, 2)

        >>> add(3, 4)
        7
    """
    assert write_reference.markdown(docstring).split("\n\n", 6) == [
        "Add two numbers.",
        "**Arguments**",
        "- `first`: A number, such as `2 * 3`, or 2 \\* 3, with a second line: this one.\n- `**options`: Ignored.",
        "**Returns**",
        "The sum.",
        "**Example**",
        "```pycon\n>>> add(1, 2)\n\n>>> add(3, 4)\n7\n```",
    ]


def test_every_python_example_is_run():
    run_elsewhere = {ROOT / "docs/robots.md", ROOT / "docs/contributing.md"}
    assert {page for page in PAGES if blocks(page, "python")} <= {*IN_READING_ORDER, *run_elsewhere}


def run_commands(page, stack):
    """Run the `msf` lines that have no PLACEHOLDER. Return the address of any server among them."""
    address = None
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if program != "msf" or re.search("[A-Z]{3}", " ".join(arguments)):
            continue
        if arguments[0] == "serve":
            command = [sys.executable, "-m", "keras_msf", *arguments, "--port", "0"]
            server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            stack.callback(server.terminate)
            address = server.stdout.readline().split("/")[-2]
        else:
            support.cli(*arguments, *SHORTER.get(arguments[0], ()))
    return address


@pytest.mark.slow
def test_the_examples_run(tmp_path, monkeypatch, capsys):
    support.hub_weights("facebook/dinov2-small")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    frames = msf.render_rooms("frames", 10, (128, 96))
    Image.open(frames / "rgb/room0009.png").save("photo.jpg")
    shutil.copy(frames / "depth/room0009.png", "depth.png")
    scope, address = {"frames": [np.asarray(Image.open("photo.jpg"))] * 2}, ""
    with ExitStack() as stack:
        for page in IN_READING_ORDER:
            address = run_commands(page, stack) or address
            for code in blocks(page, "python"):
                shorter = re.sub(r"\b(epochs|views)=\d+", r"\1=1", code)
                exec(shorter.replace("127.0.0.1:8500", address), scope)
    int8_labels = np.asarray(Image.open("predictions/labels/photo.png"))
    assert np.mean(int8_labels == msf.Segmenter("runs/first", "mm")(scope["rgb"], scope["depth"]).labels) > 0.9
    assert 0.05 < scope["is_floor"].mean() < 0.7
    assert scope["labels"].shape == (2, 96, 128)
    assert scope["result"].labels.shape == (96, 128)
    assert set(capsys.readouterr().out.splitlines()[-2:]) <= set(scope["data"].classes)
    assert support.history(tmp_path / "runs/notebook", "steps") == [1]
