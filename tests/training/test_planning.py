import json
from dataclasses import asdict

import pytest

import keras_msf as msf
from keras_msf.core.frame import Size
from keras_msf.training import precision, trainer
from keras_msf.training.recipes.planning import plan_run
from tests.support import cli, python, write
from tests.tiny import small


@pytest.mark.parametrize(
    ("arguments", "network", "backbone"),
    [
        ({}, "msfnet-fast", "dinov2-small"),
        ({"weights": "someone/fine-tuned"}, "msfnet-fast", "dinov2-small"),
        ({"weights": "none"}, "msfnet-fast", "dinov2-small"),
        ({"backbone": "dinov2-large"}, "msfnet-fast", "dinov2-large"),
        ({"backbone": "resnet34"}, "msfnet", "resnet34"),
        ({"model": "msfnet"}, "msfnet", "resnet18"),
        ({"model": "msfnet", "recipe": "quick-gpu"}, "msfnet", "resnet50"),
        ({"recipe": "paper"}, "msfnet", "resnet50"),
    ],
)
def test_the_network_follows_the_backbone_and_recipe_but_not_the_weights(
    small_records, tmp_path, arguments, network, backbone
):
    recipe = plan_run(small_records, tmp_path / "run", False, **arguments)
    assert (recipe.model, recipe.backbone) == (network, backbone)


def test_a_model_to_fine_tune_brings_its_network_and_backbone(small_records, tmp_path):
    small("msfnet-large").save(tmp_path / "source.keras")
    recipe = plan_run(small_records, tmp_path / "run", False, init=str(tmp_path / "source.keras"))
    assert (recipe.model, recipe.backbone, recipe.size) == ("msfnet-large", "tiny-vit", (56, 42))


def test_only_arguments_that_contradict_the_stored_recipe_are_refused(small_records, tmp_path):
    run = tmp_path / "run"
    started = plan_run(small_records, run, True, size=Size(320, 240), seed=3)
    stored = {"format_version": 1, "recipe": asdict(started), "records_fingerprint": small_records.manifest.fingerprint}
    write(run / "run.json", json.dumps(stored))
    write(run / "checkpoint.keras", "")
    assert started.views == 0
    for arguments in (
        {},
        {"size": Size(320, 240), "seed": 3},
        {"recipe": "quick", "epochs": 40, "backbone": "dinov2-small"},
    ):
        assert plan_run(small_records, run, False, **arguments) == started
    with pytest.raises(msf.InputError, match="recipe quick-gpu, not q; views 0, not 1"):
        plan_run(small_records, run, False, recipe="q", views=1)
    for key, value in {"seed": 0, "recipe": "paper", "steps": 9, "model": "segnet", "init": "x", "views": 2}.items():
        with pytest.raises(msf.InputError, match=f"started with {key} .*, not {value}"):
            plan_run(small_records, run, False, **{key: value})


def test_weights_that_fit_only_the_gpus_recipe_are_not_refused_early(small_records, tmp_path, monkeypatch):
    monkeypatch.setattr(precision, "gpu_capability", lambda: 9.0)
    monkeypatch.setattr(trainer, "train", lambda records, folder, recipe, *_: planned.append(recipe))
    planned = []
    cli(
        "train",
        small_records.folder,
        "--out",
        tmp_path / "run",
        "--model",
        "msfnet",
        "--weights",
        "timm/resnet50.tv_in1k",
    )
    assert [recipe.backbone for recipe in planned] == ["resnet50"]


REFUSALS = """
import shlex, sys
from keras_msf.cli.main import main
for flags in sys.argv[2:]:
    sys.argv[1:] = ["train", *shlex.split(flags)]
    try:
        main()
    except SystemExit as stop:
        assert stop.code == 2 and not {"tensorflow", "keras"} & sys.modules.keys(), flags
"""


def test_the_command_refuses_mistakes_before_it_imports_tensorflow(rooms, small_records, tmp_path):
    msf.prepare(rooms, tmp_path / "colour", depth_kind="none")
    cases = {
        "missing --out run": "holds no records",
        "records --out rooms": "already holds other files",
        "colour --out run --model msfnet": "needs depth",
        "records --out run --model unet": "Unknown model 'unet'",
        "records --out run --model wrapped": "Unknown model 'wrapped'",
        "records --out run --backbone vit": "Unknown backbone 'vit'",
        "records --out run --model segnet --backbone resnet18": "cannot take the backbone",
        "records --out run --weights imagenet": "are for resnet18",
        "records --out run --weights missing.safetensors": "are not a file",
        "records --out run --init missing": "no model at missing",
        "records --out run --init msfnet-fast.nyuv2 --model segnet": "--init keeps its msfnet-fast",
        "records --out run --recipe paper --model msfnet-fast": "in neither paper",
        "records --out run --precision half": "Unknown precision",
        "records --out run --size 8x8": "sides of 32",
        "records --out run --size 2000x2000": "8,192 patches",
        "records --out run --model segnet --views 2": "Leave out --views.",
        "records --out run --model segnet --tune-encoder": "Leave out --tune-encoder.",
        "records --out run --tune-encoder --views 2": "Leave out --views.",
        "records --out run --devices 2 --accumulate 2": "Raise --batch-size instead",
    }
    done = python("-c", REFUSALS, "", *cases, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    messages = zip(cases.values(), done.stderr.splitlines(), strict=True)
    assert [line for wanted, line in messages if wanted not in line] == []
    assert not (tmp_path / "run").exists()
