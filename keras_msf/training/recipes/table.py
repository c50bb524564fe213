"""Training recipes: short ones that suit the hardware, and each paper's own."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from keras_msf.core.errors import InputError, check_choice
from keras_msf.core.frame import Size
from keras_msf.models.backbones.vit import whole_patches
from keras_msf.models.network import MIN_SIDE

RECIPES = ("quick", "paper")
OPTIMIZERS = ("ranger", "sgd", "adamw")
_WITHOUT_FLAGS = (
    "beta_2",
    "backbone_rate",
    "norm_rate",
    "freeze_norm",
    "overlap_weight",
    "label_smoothing",
    "poor_light",
)
_DINO_MODELS = ("msfnet-fast", "msfnet-large")
_TUNED_FOR_FRAMES, _MAX_VIEWS = 700, 12


@dataclass(frozen=True)
class Recipe:
    """Everything that decides a run. It ends at the first of `epochs`, `steps` and `time_limit` (seconds).

    Class weights are the median-frequency weights to the power `class_weight_power`. Pretrained
    layers learn at `backbone_rate` times the rate of the rest. That and `freeze_norm` apply
    only where there are pretrained weights. Except with SGD, norms and the classifier learn at `norm_rate` times
    the rate, which suits networks whose kernels start a hundred times smaller than those.

    `views` is how many versions of each frame have their features cached; 0 runs the encoder in every
    step. `init` names a model to fine-tune. `options` are further arguments of the network. The
    gradients of `accumulate` batches make one of the `steps`.
    """

    model: str
    size: Size
    batch_size: int
    learning_rate: float
    epochs: int | None = None
    steps: int | None = None
    time_limit: float | None = None
    backbone: str | None = None
    weights: str = "imagenet"
    optimizer: str = "ranger"
    beta_2: float = 0.999
    weight_decay: float = 0.0
    backbone_rate: float = 1.0
    norm_rate: float = 1.0
    freeze_norm: bool = False
    class_weight_power: float = 0.0
    precision: str = "auto"
    seed: int = 0
    overlap_weight: float = 0.0
    label_smoothing: float = 0.0
    poor_light: float = 0.0
    views: int = 0
    cache_gigabytes: float = 8.0
    accumulate: int = 1
    train_on_val: bool = False
    init: str | None = None
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_choice("optimizer", self.optimizer, OPTIMIZERS)
        for name in ("batch_size", "learning_rate", "epochs", "steps", "time_limit", "accumulate", "cache_gigabytes"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"The {name.replace('_', ' ')} must be above 0; got {value}.")
        for name in ("weight_decay", "class_weight_power", "seed", "views"):
            if not 0 <= (value := getattr(self, name)) < 2**31:
                raise InputError(f"The {name.replace('_', ' ')} must be from 0 to 2^31; got {value}.")
        if self.backbone and self.model != "msfnet":
            raise InputError(f"Only msfnet has a choice of backbone; {self.model} has not.")
        if self.views and (self.model not in _DINO_MODELS or self.weights == "none"):
            raise InputError("This run trains its encoder, so it cannot cache views. Leave out --views.")


# Sizes stand for a number of pixels: `choose_recipe` gives them the data's aspect ratio.
_QUICK = {"beta_2": 0.99, "weight_decay": 0.01, "class_weight_power": 0.5, "overlap_weight": 1.0}
_QUICK_MSFNET: dict[str, Any] = {"learning_rate": 3e-3, "backbone_rate": 0.07, "freeze_norm": True, **_QUICK}
_QUICK_VGG: dict[str, Any] = {"learning_rate": 1.2e-3, "backbone_rate": 0.3, "norm_rate": 20.0, **_QUICK}
_PAPER_VGG: dict[str, Any] = {"steps": 40_000, "optimizer": "sgd", "weight_decay": 5e-4, "class_weight_power": 1.0}
_DINO: dict[str, Any] = {
    "learning_rate": 1.5e-3,
    "weights": "dinov2",
    "optimizer": "adamw",
    "weight_decay": 0.05,
    "class_weight_power": 0.35,
    "overlap_weight": 2.0,
    "label_smoothing": 0.1,
    "poor_light": 0.2,
}
_TABLE = {
    "cpu": [
        Recipe("msfnet-fast", Size(308, 224), 8, epochs=12, views=4, **_DINO),
        Recipe("msfnet-large", Size(560, 420), 8, epochs=8, views=2, **_DINO),
        Recipe("msfnet", Size(320, 240), 8, epochs=15, backbone="resnet18", **_QUICK_MSFNET),
        Recipe("rt-segnet", Size(384, 288), 4, epochs=20, **_QUICK_VGG),
        Recipe("segnet", Size(256, 192), 4, epochs=10, **_QUICK_VGG),
    ],
    "gpu": [
        Recipe("msfnet-fast", Size(308, 224), 8, epochs=40, **_DINO),
        Recipe("msfnet-large", Size(560, 420), 8, epochs=40, **_DINO),
        Recipe("msfnet", Size(640, 480), 8, epochs=60, backbone="resnet50", **_QUICK_MSFNET),
        Recipe("rt-segnet", Size(480, 360), 8, epochs=150, **_QUICK_VGG),
        Recipe("segnet", Size(480, 360), 8, epochs=150, **_QUICK_VGG),
    ],
    "paper": [
        Recipe("msfnet", Size(640, 480), 8, 5e-4, epochs=300, backbone="resnet50"),
        Recipe("rt-segnet", Size(480, 360), 24, 0.1, **_PAPER_VGG),
        Recipe("segnet", Size(480, 360), 24, 0.1, **_PAPER_VGG),
    ],
}


def fit_size(model: str, budget: Size, frame: Size) -> Size:
    """Return the frame's shape at about the budget's area, in steps that the network takes."""
    zoom = math.sqrt(math.prod(budget) / math.prod(frame))
    if model in _DINO_MODELS:
        # Small frames are enlarged, since patches set the resolution.
        return whole_patches(frame.width * zoom, frame.height * zoom)
    return Size(*(max(MIN_SIDE, 8 * round(side * min(1.0, zoom) / 8)) for side in frame))


def default_model(recipe: str, has_depth: bool, backbone: str | None, weights: str | None) -> str:
    """Return msfnet-fast, unless the settings belong to the papers' networks."""
    if recipe == "paper" or backbone or (weights and "dinov2" not in weights.lower()):
        return "msfnet" if has_depth else "rt-segnet"
    return "msfnet-fast"


def choose_recipe(
    name: str, model: str, frame_size: Size, has_gpu: bool, frames: int | None = None, **overrides: Any
) -> Recipe:
    """Return the named recipe for a train split of `frames` frames, with each override that is not None applied."""
    check_choice("recipe", name, RECIPES)
    check_choice("model", model, [recipe.model for recipe in _TABLE["cpu"]])
    by_model = {recipe.model: recipe for recipe in _TABLE[name if name == "paper" else ("cpu", "gpu")[has_gpu]]}
    if model not in by_model:
        raise InputError(f"{model} is in neither paper. For the paper recipe, give --model {' or '.join(by_model)}.")
    given = {key: value for key, value in overrides.items() if value is not None}
    recipe = by_model[model]
    defaults: dict[str, Any] = {"size": fit_size(model, recipe.size, frame_size)}
    if recipe.views and recipe.epochs and frames:
        # A few frames need more passes than many do, and can afford more views.
        more = math.sqrt(max(1.0, _TUNED_FOR_FRAMES / frames))
        defaults |= {"epochs": round(recipe.epochs * more), "views": min(round(recipe.views * more), _MAX_VIEWS)}
    if given.keys() & {"epochs", "steps", "time_limit"}:
        defaults |= {"epochs": None, "steps": None}
    if given.get("optimizer", recipe.optimizer) != recipe.optimizer:
        # One optimiser's rate and decay would ruin a run with another.
        sgd = given["optimizer"] == "sgd"
        defaults |= {"learning_rate": 0.01 if sgd else 1e-3, "weight_decay": 5e-4 if sgd else 0.01}
    if model in _DINO_MODELS:
        given |= {"size": whole_patches(*given["size"])} if "size" in given else {}
        if given.get("weights") == "none":
            # A random encoder has to learn too.
            defaults |= {"views": 0, "options": {"freeze_encoder": False}, "learning_rate": 3e-4}
        elif "init" in given:
            # These rates would ruin a pretrained encoder, even one that its source trained.
            defaults |= {"options": {"freeze_encoder": True}}
    return replace(recipe, **defaults | given)


def with_tuning_of(recipe: Recipe, started: dict[str, Any]) -> Recipe:
    """Return the recipe with a run's own values for the settings that no flag could give back to it."""
    return replace(recipe, **{name: started.get(name, getattr(Recipe, name)) for name in _WITHOUT_FLAGS})
