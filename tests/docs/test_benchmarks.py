import inspect
import sys
import tomllib

import pytest

import keras_msf as msf
from benchmarks import ablation
from keras_msf import models
from keras_msf.training.recipes import table as recipes
from tests.support import history
from tests.tiny import RECIPE


@pytest.mark.parametrize("network", ablation.VARIANTS)
def test_each_ablation_changes_arguments_from_their_defaults(network, small_records):
    arguments = inspect.signature(models.network_class(network).__init__).parameters
    for name, recipe in ablation.recipes(network, small_records, 1, None, seeds=0).items():
        assert recipe.options
        assert all(arguments[argument].default != value for argument, value in recipe.options.items()), name


@pytest.mark.slow
def test_the_ablation_resumes_and_prints_its_rows(small_records, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(recipes._TABLE, "quick-cpu", [RECIPE])
    monkeypatch.setattr(ablation, "VARIANTS", {"tiny": {"no-dropout": {"dropout": 0}}})

    def ablate(*flags):
        monkeypatch.setattr(sys, "argv", ["", "tiny", str(small_records.folder), str(tmp_path / "out"), *flags])
        ablation.main()
        return capsys.readouterr()

    assert ablate("--epochs", "2", "--only", "whole-0").out == ""
    printed = ablate("--epochs", "2", "--seeds", "2")
    assert printed.err.count("has already finished") == 1
    rows = tomllib.loads(printed.out)
    scores = {name: 100 * history(tmp_path / "out" / name, "val_miou")[-1] for name in rows}
    assert list(scores) == ["whole-0", "whole-1", "no-dropout"]
    gain = scores["no-dropout"] - (scores["whole-0"] + scores["whole-1"]) / 2
    assert (rows["no-dropout"]["miou"], rows["no-dropout"]["change"]) == (
        round(scores["no-dropout"], 1),
        f"{gain:+.1f}",
    )
    with pytest.raises(msf.InputError, match="epochs 2, not 3"):
        ablate("--epochs", "3", "--report")
