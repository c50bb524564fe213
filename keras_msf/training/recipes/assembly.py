"""The compiled model that a recipe describes."""

from typing import Any

import keras

from keras_msf.core import DepthUse
from keras_msf.core.catalog import NETWORKS
from keras_msf.data.records.store import Records
from keras_msf.models import SegmentationNetwork, load_model, network_class
from keras_msf.models.fine_tuning import adapt
from keras_msf.objectives.losses import SegmentationLoss
from keras_msf.objectives.metrics import MeanAccuracy, MeanIoU, PixelAccuracy
from keras_msf.objectives.ranger import Ranger
from keras_msf.training.recipes.recipe import Recipe

_SGD_MOMENTUM = 0.9


def _group_optimizer(recipe: Recipe, scale: float) -> keras.optimizers.Optimizer:
    rate = recipe.learning_rate * scale
    # Keras multiplies the decay by the rate. Every group is to decay alike.
    decay = recipe.weight_decay / scale
    accumulation: dict[str, Any] = {"gradient_accumulation_steps": recipe.accumulate if recipe.accumulate > 1 else None}
    if recipe.optimizer == "sgd":
        # The paper's decay goes through the momentum and Keras's does not; this gives the same effect.
        return keras.optimizers.SGD(
            rate, _SGD_MOMENTUM, weight_decay=decay / (1 - _SGD_MOMENTUM) or None, **accumulation
        )
    if recipe.optimizer == "adamw":
        return keras.optimizers.AdamW(rate, decay, beta_2=recipe.beta_2, **accumulation)
    return Ranger(rate, beta_2=recipe.beta_2, weight_decay=decay or None, **accumulation)


def make_optimizer(recipe: Recipe, groups: dict[str, str]) -> keras.optimizers.Optimizer:
    """`groups` are a network's `parameter_groups`."""
    backbone = 1.0 if recipe.weights == "none" else recipe.backbone_rate
    # Adaptive steps ignore a weight's size, which SGD's do not.
    norm = 1.0 if recipe.optimizer == "sgd" else recipe.norm_rate
    # Keras refuses a variable that matches two patterns.
    scales = {
        f"(?=.*({groups['backbone']}))(?!.*({groups['norm']})).*": backbone,
        f"(?!.*({groups['backbone']}))(?=.*({groups['norm']})).*": norm,
        f"(?=.*({groups['backbone']}))(?=.*({groups['norm']})).*": backbone * norm,
    }
    default = _group_optimizer(recipe, 1.0)
    others = {pattern: _group_optimizer(recipe, scale) for pattern, scale in scales.items() if scale != 1}
    return keras.optimizers.MultiOptimizer(keras.optimizers.OptimizerMap(default, others)) if others else default


def new_network(recipe: Recipe, records: Records) -> SegmentationNetwork:
    spec = NETWORKS[recipe.model]
    options: dict[str, Any] = {"use_depth": records.has_depth} if spec.depth == DepthUse.OPTIONAL else {}
    options |= recipe.options
    if recipe.init:
        return adapt(load_model(recipe.init, compile=False), records.classes, size=recipe.size, **options)
    if recipe.backbone:
        options["weights"] = None if recipe.weights == "none" else recipe.weights
    if recipe.backbone != spec.backbone:
        options["backbone"] = recipe.backbone
    if recipe.freeze_norm and recipe.weights != "none":
        options["freeze_norm"] = True
    return network_class(recipe.model)(records.classes, recipe.size, **options)


def compiled_model(recipe: Recipe, records: Records) -> SegmentationNetwork:
    model = new_network(recipe, records)
    records.check_fits(model.info)
    class_weights = [weight**recipe.class_weight_power for weight in records.class_weights]
    metrics = [metric(records.classes) for metric in (MeanIoU, PixelAccuracy, MeanAccuracy)]
    loss = SegmentationLoss(class_weights, overlap_weight=recipe.overlap_weight, label_smoothing=recipe.label_smoothing)
    optimizer = make_optimizer(recipe, model.parameter_groups)
    if model.compute_dtype == "float16":
        # Keras would add this by itself, but not save it, and a run that resumed in float32 would lose its state.
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    model.compile(optimizer, loss, metrics=metrics)
    return model
