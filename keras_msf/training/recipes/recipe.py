"""Everything that decides a run of `msf train`."""

import math
from dataclasses import dataclass, field
from typing import Any

from keras_msf.core import InputError, Size, check_choice
from keras_msf.core.catalog import NETWORKS

OPTIMIZERS = ("ranger", "sgd", "adamw")
POLICIES = ("float32", "mixed_bfloat16", "mixed_float16")


@dataclass(frozen=True)
class Recipe:
    """A run resumes by this on any hardware. It ends at the first of `epochs`, `steps` and `time_limit`."""

    model: str
    size: Size
    batch_size: int
    learning_rate: float
    name: str = "quick-cpu"
    epochs: int | None = None
    steps: int | None = None
    """Of the optimiser. The gradients of `accumulate` batches make one."""
    time_limit: float | None = None
    """In seconds."""
    accumulate: int = 1
    backbone: str | None = None
    weights: str = "none"
    init: str | None = None
    """A model to fine-tune."""
    teacher: str | None = None
    """A model whose scores are learnt beside the labels."""
    options: dict[str, Any] = field(default_factory=dict)
    """Further arguments of the network."""
    tune_encoder: bool = False
    """Whether a frozen transformer gets low-rank updates."""
    freeze_norm: bool = False
    optimizer: str = "ranger"
    beta_2: float = 0.999
    weight_decay: float = 0.0
    backbone_rate: float = 1.0
    """Multiplies the learning rate of pretrained layers."""
    norm_rate: float = 1.0
    """Multiplies that of norms and the classifier, except with SGD. It suits kernels that start very small."""
    class_weight_power: float = 0.0
    """Class weights are the median-frequency weights to this power."""
    overlap_weight: float = 0.0
    label_smoothing: float = 0.0
    poor_light: float = 0.0
    precision: str = "auto"
    seed: int = 0
    train_on_val: bool = False
    views: int = 0
    """The number of augmented copies of each frame whose features are cached. 0 runs the encoder in every step."""
    cache_gigabytes: float = 8.0
    memory_gigabytes: float = 0.0
    """For frames that stay decoded, so that a few cores can feed a GPU."""
    max_validation_interval: int = 0
    """Where steps are quick, several epochs share a validation, up to this many steps."""

    def __post_init__(self) -> None:
        check_choice("optimizer", self.optimizer, OPTIMIZERS)
        check_choice("precision", self.precision, ("auto", *POLICIES))
        for name in ("batch_size", "learning_rate", "epochs", "steps", "time_limit", "accumulate", "cache_gigabytes"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"The {name.replace('_', ' ')} must be above 0; got {value}.")
        for name in ("weight_decay", "class_weight_power", "seed", "views"):
            if not 0 <= (value := getattr(self, name)) < 2**31:
                raise InputError(f"The {name.replace('_', ' ')} must be from 0 to 2^31; got {value}.")

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Recipe":
        # Runs of 0.4.0 name neither their recipe nor a default backbone. Only the papers' recipes lack soft IoU.
        name = fields.get("name", "quick" if fields.get("overlap_weight") else "paper")
        backbone = fields["backbone"] or getattr(NETWORKS.get(fields["model"]), "backbone", None)
        completed: dict[str, Any] = {"name": name, "backbone": backbone, "size": Size(*fields["size"])}
        return cls(**fields | completed)
