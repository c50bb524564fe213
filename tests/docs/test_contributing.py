"""Follow docs/contributing.md in a copy of the package: create its files, add its lines and run its commands."""

import re
import shutil

import pytest

from tests import support
from tests.support import ROOT

PAGE = (ROOT / "docs/contributing.md").read_text()
# A block of code, and the last path that the sentence before it names.
EDITS = re.findall(r"`(keras_msf/[\w./]+)`[^`]*:\n\n```(python|toml|diff)\n(.*?)```", PAGE, re.DOTALL)
COMMANDS = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).splitlines()
# One process runs every `msf` command, which saves importing TensorFlow for each.
SCRIPT = """
import shlex, subprocess, sys
import keras, numpy as np
import keras_msf as msf
from keras_msf.cli.main import app
from keras_msf.core.catalog import BACKBONES
from keras_msf.models.backbones import make_backbone

for line in sys.argv[1:]:
    program, *arguments = shlex.split(line)
    if program == "msf":
        assert not app(arguments, standalone_mode=False), line
    elif program == "python":
        exec(arguments[1])
    else:
        subprocess.run(line, shell=True, check=True)

def first_map(name):
    backbone, images = make_backbone(BACKBONES[name]), keras.Input((32, 32, 3))
    model = keras.Model(images, backbone(images)[0])
    backbone.load("imagenet")
    return model(np.random.default_rng(0).normal(size=(1, 32, 32, 3)))

np.testing.assert_array_equal(first_map("stem"), first_map("resnet18"))
assert msf.load_model("runs/try/even").backbone == "dinov2-small-even"
assert msf.load_model("runs/try/mini").get_config()["width"] == 16
flat, rooms = msf.Records("runs/try/flat-records"), msf.Records("runs/try/records")
assert (flat.manifest.layout, flat.has_depth, sum(flat.splits.values())) == ("flat", True, 60)
assert flat.classes == rooms.classes
for model in ("export/model_int8.tflite", "with-archive/model.npz"):
    assert msf.evaluate(msf.Segmenter(f"runs/try/{model}"), rooms)["pixel_accuracy"] > 0.5
"""


def apply_diff(text, diff):
    for hunk in diff.split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        before, after = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        # A contributor may have followed the page already.
        if after not in text:
            assert text.count(before) == 1, before
            text = text.replace(before, after)
    return text


def apply_edits(root):
    for name, language, code in EDITS:
        path = root / name
        if language == "python":
            path.write_text(code)
        elif language == "diff":
            path.write_text(apply_diff(path.read_text(), code))
        elif code not in path.read_text():
            path.write_text(path.read_text() + code)


def test_every_block_of_code_names_its_file():
    assert len(EDITS) == len(re.findall(r"```(?:python|toml|diff)\n", PAGE)) > 0


def test_the_tree_lists_every_package():
    listed = set(re.findall(r"^  (\w+)/ ", PAGE, re.MULTILINE))
    assert listed == {path.parent.name for path in ROOT.glob("keras_msf/*/__init__.py")}


@pytest.mark.slow
def test_the_recipes_work(tmp_path):
    for repository in ("facebook/dinov2-small", "timm/resnet18.tv_in1k"):
        support.hub_weights(repository)
    shutil.copytree(ROOT / "keras_msf", tmp_path / "keras_msf")
    apply_edits(tmp_path)
    done = support.python("-c", SCRIPT, *COMMANDS, cwd=tmp_path, PYTHONPATH=str(tmp_path))
    assert done.returncode == 0, done.stderr
