"""From `msf train`'s flags, the records and what its folder already holds, to a recipe."""

from pathlib import Path
from typing import Any

from keras_msf.core import runs
from keras_msf.core.errors import InputError
from keras_msf.data.records.store import Records
from keras_msf.models.loading import read_model
from keras_msf.training.precision import gpu_capability
from keras_msf.training.recipes import table as recipes


def plan_run(records: Records, folder: Path, name: str, model: str | None, **flags: Any) -> recipes.Recipe:
    """`flags` are fields of the recipe, with None for those not given."""
    records.check_can_train()
    backbone, weights = flags["backbone"], flags["weights"]
    if flags["init"]:
        source = read_model(flags["init"], compile=False).info
        if backbone or weights or model not in (None, source.network):
            raise InputError(
                f"--init keeps its {source.network} and weights. Leave out --model, --backbone and --weights."
            )
        model = source.network
        flags["size"] = flags["size"] or recipes.fit_size(model, source.working_size, records.frame_size)
    if not model and (earlier := runs.read_if_saved(folder)):
        model = earlier["recipe"].get("model")
    model = model or recipes.default_model(name, records.has_depth, backbone, weights)
    has_gpu = gpu_capability() is not None
    return recipes.choose_recipe(name, model, records.frame_size, has_gpu, records.splits["train"], **flags)
