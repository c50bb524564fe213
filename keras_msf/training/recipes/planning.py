"""From `msf train`'s arguments, the records and what its folder already holds, to a recipe. It needs no Keras."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from keras_msf.core import InputError, Size, catalog, check_choice, runs, storage
from keras_msf.data.records.store import Records
from keras_msf.imaging import fingerprints
from keras_msf.training.recipes.recipe import Recipe
from keras_msf.training.recipes.table import RECIPES, choose_recipe, fit_size, size_multiple

_DEFAULT_NETWORK = "msfnet-fast"
_MIN_FRACTION_TO_LEARN = 0.25


def _agrees(stored: Recipe, key: str, value: Any) -> bool:
    if key == "recipe":
        # "quick" agrees with "quick-gpu", which is how a run moves to other hardware.
        return value in RECIPES and (stored.name.startswith(value) or value.startswith(stored.name))
    if key == "size":
        return stored.size == catalog.round_size(value[0], value[1], size_multiple(stored.backbone))
    if key in ("init", "weights", "teacher") and getattr(stored, key):
        return Path(getattr(stored, key)).resolve() == Path(value).resolve()
    return getattr(stored, key) == value


def stored_recipe(folder: Path, description: dict[str, Any], given: Mapping[str, Any]) -> Recipe:
    """The rule for resuming: the stored recipe decides, and only arguments that contradict it are refused."""
    if "model" not in description["recipe"]:
        raise InputError(f"{folder} was started with model.fit. Resume it that way, or choose a new folder.")
    stored = Recipe.from_json(description["recipe"])
    values = vars(stored) | {"recipe": stored.name}
    conflicts = [
        f"{key.replace('_', ' ')} {'unset' if values[key] is None else values[key]}, not {value}"
        for key, value in given.items()
        if value is not None and not _agrees(stored, key, value)
    ]
    if conflicts:
        raise InputError(
            f"{folder} was started with {'; '.join(conflicts)}.",
            "To resume it, leave that out. For a new run, choose a new folder.",
        )
    return stored


def _default_network(recipe: str, backbone: str | None, has_depth: bool) -> str:
    """Return the first in the table that takes the backbone, or the paper's network for these records."""
    if backbone:
        check_choice("backbone", backbone, catalog.BACKBONES)
        takers = (name for name, spec in catalog.NETWORKS.items() if backbone in spec.backbones())
        return next(takers, _DEFAULT_NETWORK)
    if recipe.startswith("paper"):
        return "msfnet" if has_depth else "rt-segnet"
    return _DEFAULT_NETWORK


def _from_source(records: Records, given: dict[str, Any]) -> dict[str, Any]:
    """Return what the model to fine-tune decides."""
    spec, config = catalog.read_config(given["init"])
    if given.keys() & {"backbone", "weights"} or given.get("model", spec.name) != spec.name:
        raise InputError(f"`init=` keeps its {spec.name} and weights. Leave out `model=`, `backbone=` and `weights=`.")
    size, backbone = Size(*config["size"]), config.get("backbone", spec.backbone)
    if spec.summary:
        size = fit_size(backbone, size, records.frame_size)
    else:
        # A user's own model cannot be built again for other classes, and may take only one size.
        records.check_fits(catalog.describe(given["init"]))
    return {"model": spec.name, "backbone": backbone, "size": given.get("size", size)}


def _fraction_to_learn(records: Records, source: str) -> float:
    """After frames are added to a dataset, its earlier model needs only a shorter run."""
    _, config = catalog.read_config(source)
    if tuple(config["classes"]) != records.classes.names:
        return 1.0
    new_frames = len(records.unseen("train", fingerprints.from_text(config.get("trained_on", ""))))
    return max(_MIN_FRACTION_TO_LEARN, new_frames / records.splits["train"]) if new_frames else 1.0


def plan_run(records: Records, folder: Path, has_gpu: bool, **arguments: Any) -> Recipe:
    """`arguments` are the `recipe`'s name and fields of `Recipe`, with None for those not given."""
    records.check_can_train()
    storage.check_output_folder(folder, runs.DESCRIPTION)
    given = {key: value for key, value in arguments.items() if value is not None}
    if description := runs.read_if_saved(folder):
        runs.check_same_records(folder, description, records.manifest.fingerprint)
        return stored_recipe(folder, description, given)
    name = given.pop("recipe", "quick")
    if "model" in given:
        check_choice("model", given["model"], catalog.trainable_networks())
    only_grows = "init" in given and not given.keys() & {"epochs", "tune_encoder", "teacher", "size"}
    if "init" in given:
        given |= _from_source(records, given)
    if "teacher" in given:
        records.check_fits(catalog.describe(given["teacher"]))
    model = given.pop("model", None) or _default_network(name, given.get("backbone"), records.has_depth)
    check_choice("model", model, catalog.NETWORKS)
    if catalog.NETWORKS[model].depth == "required" and not records.has_depth:
        raise InputError(f"{model} needs depth, and {records.folder} has none.")
    is_sparse = (records.with_val_in_train() if given.get("train_on_val") else records).is_sparse("train")
    recipe = choose_recipe(name, model, records.frame_size, has_gpu, records.splits["train"], is_sparse, **given)
    if only_grows and recipe.epochs:
        return replace(recipe, epochs=math.ceil(recipe.epochs * _fraction_to_learn(records, given["init"])))
    return recipe


def check_placement(recipe: Recipe, cache: Path | None, is_distributed: bool) -> None:
    """Refuse a cache folder or devices that the recipe cannot use."""
    if cache and not (recipe.views or recipe.teacher):
        raise InputError("This recipe caches no features. Leave out `cache=` or, for a frozen encoder, give `views=`.")
    if is_distributed and recipe.accumulate > 1:
        raise InputError("Keras cannot accumulate gradients on several devices. Raise `batch_size=` instead.")
