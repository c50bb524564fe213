"""The compiled model that a recipe describes."""

from typing import Any

import keras

from keras_msf.data.records.store import Records
from keras_msf.models import NETWORKS, SegmentationNetwork
from keras_msf.models.backbones.checkpoint import BACKBONE_PREFIX
from keras_msf.models.fine_tuning import adapt
from keras_msf.models.networks.msfnet_vit import ViTNetwork
from keras_msf.models.trained_frames import load_model
from keras_msf.objectives.losses import SegmentationLoss
from keras_msf.objectives.metrics import MeanAccuracy, MeanIoU, PixelAccuracy
from keras_msf.objectives.ranger import Ranger
from keras_msf.objectives.scaled_rates import ScaledAdamW, ScaledSGD
from keras_msf.training.recipes.table import Recipe

_SGD_MOMENTUM = 0.9


def make_optimizer(recipe: Recipe) -> keras.optimizers.Optimizer:
    shared: dict[str, Any] = {"gradient_accumulation_steps": recipe.accumulate if recipe.accumulate > 1 else None}
    scales = {} if recipe.weights == "none" else {BACKBONE_PREFIX: recipe.backbone_rate}
    if recipe.optimizer == "sgd":
        # The paper's decay goes through the momentum and Keras's does not; this gives the same pull.
        decay = recipe.weight_decay / (1 - _SGD_MOMENTUM)
        return ScaledSGD(recipe.learning_rate, _SGD_MOMENTUM, weight_decay=decay or None, rate_scales=scales, **shared)
    # Adaptive steps ignore a weight's size, which SGD's do not.
    shared |= {
        "beta_2": recipe.beta_2,
        "rate_scales": scales | dict.fromkeys(("/norm/", "classifier/"), recipe.norm_rate),
    }
    if recipe.optimizer == "adamw":
        return ScaledAdamW(recipe.learning_rate, recipe.weight_decay, **shared)
    return Ranger(recipe.learning_rate, weight_decay=recipe.weight_decay or None, **shared)


def new_network(recipe: Recipe, records: Records) -> SegmentationNetwork:
    kind = NETWORKS[recipe.model]
    options: dict[str, Any] = {"use_depth": records.has_depth} if issubclass(kind, ViTNetwork) else {}
    options |= recipe.options
    if recipe.init:
        return adapt(load_model(recipe.init, compile=False), records.classes, size=recipe.size, **options)
    options["weights"] = None if recipe.weights == "none" else recipe.weights
    if recipe.backbone:
        options |= {"backbone": recipe.backbone, "freeze_norm": recipe.freeze_norm and recipe.weights != "none"}
    return kind(records.classes, recipe.size, **options)


def compiled_model(recipe: Recipe, records: Records) -> SegmentationNetwork:
    model = new_network(recipe, records)
    records.check_fits(model.info)
    class_weights = [weight**recipe.class_weight_power for weight in records.class_weights]
    metrics = [metric(records.classes) for metric in (MeanIoU, PixelAccuracy, MeanAccuracy)]
    loss = SegmentationLoss(class_weights, overlap_weight=recipe.overlap_weight, label_smoothing=recipe.label_smoothing)
    model.compile(make_optimizer(recipe), loss, metrics=metrics)
    return model
