"""The named recipes: short ones for a CPU and for a GPU, and each paper's own."""

import math
from dataclasses import replace
from typing import Any

from keras_msf.core import InputError, Size, check_choice
from keras_msf.core.catalog import BACKBONES, NETWORKS, check_size, round_size
from keras_msf.training.recipes.recipe import Recipe

_TUNED_FOR_FRAMES, _MAX_VIEWS = 700, 12
_MIN_FRAMES_TO_TUNE = 300

# Each size stands for a number of pixels: `choose_recipe` gives it the data's aspect ratio.
_QUICK: dict[str, Any] = {"beta_2": 0.99, "weight_decay": 0.01, "class_weight_power": 0.5, "overlap_weight": 1.0}
_QUICK_MSFNET: dict[str, Any] = {"learning_rate": 3e-3, "backbone_rate": 0.07, "freeze_norm": True, **_QUICK}
_QUICK_VGG: dict[str, Any] = {"learning_rate": 1.2e-3, "backbone_rate": 0.3, "norm_rate": 20.0, **_QUICK}
_PAPER_VGG: dict[str, Any] = {"steps": 40_000, "optimizer": "sgd", "weight_decay": 5e-4, "class_weight_power": 1.0}
_VIT: dict[str, Any] = {
    "learning_rate": 1.5e-3,
    "options": {"freeze_encoder": True},
    "optimizer": "adamw",
    "weight_decay": 0.05,
    "class_weight_power": 0.35,
    "overlap_weight": 2.0,
    "label_smoothing": 0.1,
    "poor_light": 0.2,
}
_TUNED_OPTIONS = {"freeze_encoder": False, "lora_rank": 16, "depth_tokens": True}
_TUNED = {"tune_encoder": True, "views": 0, "backbone_rate": 0.2, "options": _TUNED_OPTIONS}
# A trained decoder with a new classifier has few steps in which to learn it.
_FINE_TUNING = {"batch_size": 4, "learning_rate": 4e-3}
# Strokes would make it forget where edges are, so mainly its classifiers and norms learn.
_FINE_TUNING_ON_STROKES = {"learning_rate": 1.5e-4, "norm_rate": 10.0}
_TABLE = {
    "quick-cpu": [
        Recipe("msfnet-fast", Size(308, 224), 8, epochs=12, views=4, **_VIT),
        Recipe("msfnet-nano", Size(196, 140), 8, epochs=12, views=6, **_VIT),
        Recipe("msfnet-large", Size(560, 420), 8, epochs=8, views=2, **_VIT),
        Recipe("msfnet", Size(320, 240), 8, epochs=15, backbone="resnet18", **_QUICK_MSFNET),
        Recipe("rt-segnet", Size(384, 288), 4, epochs=20, **_QUICK_VGG),
        Recipe("segnet", Size(256, 192), 4, epochs=10, **_QUICK_VGG),
    ],
    "quick-gpu": [
        Recipe("msfnet-fast", Size(308, 224), 8, epochs=40, **_VIT),
        Recipe("msfnet-nano", Size(196, 140), 8, epochs=40, **_VIT),
        Recipe("msfnet-large", Size(560, 420), 8, epochs=40, **_VIT),
        Recipe("msfnet", Size(640, 480), 8, epochs=60, **_QUICK_MSFNET),
        Recipe("rt-segnet", Size(480, 360), 8, epochs=150, **_QUICK_VGG),
        Recipe("segnet", Size(480, 360), 8, epochs=150, **_QUICK_VGG),
    ],
    "paper": [
        Recipe("msfnet", Size(640, 480), 8, 5e-4, epochs=300),
        Recipe("rt-segnet", Size(480, 360), 24, 0.1, **_PAPER_VGG),
        Recipe("segnet", Size(480, 360), 24, 0.1, **_PAPER_VGG),
    ],
}
# For a network that has no row above.
_GENERAL = Recipe("", Size(320, 240), 8, 3e-3, epochs=20, backbone_rate=0.1, **_QUICK)
_HARDWARE: dict[str, Any] = {"cpu": {}, "gpu": {"memory_gigabytes": 2.0, "max_validation_interval": 2000}}
RECIPES = ("quick", "quick-cpu", "quick-gpu", "paper", "paper-cpu", "paper-gpu")


def _named_recipe(name: str, model: str, has_gpu: bool) -> Recipe:
    check_choice("recipe", name, RECIPES)
    kind, _, hardware = name.partition("-")
    hardware = hardware or ("gpu" if has_gpu else "cpu")
    rows = {recipe.model: recipe for recipe in _TABLE.get(f"{kind}-{hardware}") or _TABLE[kind]}
    if kind == "paper" and model not in rows:
        raise InputError(
            f"{model} is in neither paper. The paper recipe needs one of these as `model=`: {', '.join(rows)}."
        )
    return replace(rows.get(model, _GENERAL), name=f"{kind}-{hardware}", model=model, **_HARDWARE[hardware])


def size_multiple(backbone: str | None) -> int:
    return BACKBONES[backbone].size_multiple if backbone else 1


def fit_size(backbone: str | None, budget: Size, frame: Size) -> Size:
    """Return the frame's shape at about the budget's area, in multiples that the backbone takes."""
    zoom = math.sqrt(math.prod(budget) / math.prod(frame))
    if (patch := size_multiple(backbone)) > 1:
        # Small frames are enlarged, since patches set the resolution.
        return round_size(frame.width * zoom, frame.height * zoom, patch)
    return round_size(frame.width * min(1.0, zoom), frame.height * min(1.0, zoom), 8)


def choose_recipe(
    name: str,
    model: str,
    frame_size: Size,
    has_gpu: bool,
    frames: int | None = None,
    is_sparse: bool = False,
    **overrides: Any,
) -> Recipe:
    """Return the named recipe for a train split of `frames` frames, with each override that is not None applied."""
    recipe, network = _named_recipe(name, model, has_gpu), NETWORKS[model]
    given = {key: value for key, value in overrides.items() if value is not None}
    backbone = given.get("backbone", recipe.backbone or network.backbone)
    defaults: dict[str, Any] = {"backbone": backbone}
    if backbone:
        defaults["weights"] = network.backbone_spec(backbone).weights
    if given.get("weights", "none") != "none":
        if not backbone:
            raise InputError(f"{model} has no pretrained backbone. Leave out `weights=`.")
        BACKBONES[backbone].locate(given["weights"])
    defaults["size"] = fit_size(backbone, recipe.size, frame_size)
    if "size" in given:
        check_size(Size(*given["size"]), 1)
        given["size"] = round_size(given["size"][0], given["size"][1], size_multiple(backbone))
        check_size(given["size"], size_multiple(backbone))
    if recipe.views and recipe.epochs and frames:
        # A few frames need more epochs than many do, and can afford more copies.
        factor = math.sqrt(max(1.0, _TUNED_FOR_FRAMES / frames))
        defaults |= {"epochs": round(recipe.epochs * factor), "views": min(round(recipe.views * factor), _MAX_VIEWS)}
    if recipe.views and "init" in given and not given.get("tune_encoder"):
        defaults |= _FINE_TUNING
    if given.keys() & {"epochs", "steps", "time_limit"}:
        defaults |= {"epochs": None, "steps": None}
    if given.get("optimizer", recipe.optimizer) != recipe.optimizer:
        # One optimiser's rate and decay would ruin a run with another.
        sgd = given["optimizer"] == "sgd"
        defaults |= {"learning_rate": 0.01 if sgd else 1e-3, "weight_decay": 5e-4 if sgd else 0.01}
    freezes_encoder = recipe.options.get("freeze_encoder", False)
    if freezes_encoder and given.get("weights") == "none":
        # A random encoder has to learn too.
        defaults |= {"views": 0, "options": {"freeze_encoder": False}, "learning_rate": 3e-4}
        freezes_encoder = False
    if given.get("tune_encoder") and not freezes_encoder:
        raise InputError("Only a pretrained transformer can be tuned at low rank. Leave out `tune_encoder=`.")
    # A GPU's recipe has no cache, and runs the encoder in every step anyway. With few frames, tuning it overfits.
    is_uncached = freezes_encoder and not (recipe.views or given.get("views"))
    if given.get("tune_encoder", is_uncached and (frames or 0) >= _MIN_FRAMES_TO_TUNE):
        defaults |= _TUNED
        freezes_encoder = False
    if is_sparse and freezes_encoder and "init" in given and not given.keys() & {"learning_rate", "optimizer"}:
        defaults |= _FINE_TUNING_ON_STROKES
    if given.get("views") and not freezes_encoder:
        raise InputError("This run trains its encoder, so it cannot cache features. Leave out `views=`.")
    return replace(recipe, **defaults | given)
