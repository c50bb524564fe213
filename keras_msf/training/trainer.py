"""`msf train`: a recipe put through plain `model.fit`."""

import json
import math
import shutil
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from filelock import FileLock, Timeout

from keras_msf import progress, runs, storage
from keras_msf.data.augmentation import Augmentation
from keras_msf.data.records import Records
from keras_msf.frames.errors import InputError, check_choice
from keras_msf.models import NETWORKS, SegmentationNetwork
from keras_msf.models.fine_tuning import adapt
from keras_msf.models.loading import load_model
from keras_msf.models.msfnet_dino import DinoNetwork
from keras_msf.models.pretrained import BACKBONE_PREFIX
from keras_msf.training import feature_cache
from keras_msf.training.feature_cache import CacheTooLargeError, FeatureCache, cache_features
from keras_msf.training.losses import SegmentationLoss
from keras_msf.training.metrics import MeanAccuracy, MeanIoU, PixelAccuracy
from keras_msf.training.precision import POLICIES, use_mixed_precision
from keras_msf.training.ranger import Ranger
from keras_msf.training.recipes import Recipe
from keras_msf.training.run_keeper import RunKeeper, RunState
from keras_msf.training.schedule import BudgetSchedule

_SGD_MOMENTUM = 0.9
# Cached steps are so quick that saving after every few would take most of the time.
_LEAST_CACHED_STEPS = 60
# Of a time limit.
_CACHING_SHARE, _MOST_PREPARING_SHARE = 0.35, 0.7


def make_optimizer(recipe: Recipe) -> keras.optimizers.Optimizer:
    if recipe.optimizer == "sgd":
        # The paper's decay goes through the momentum and Keras's does not; this gives the same pull.
        decay = recipe.weight_decay / (1 - _SGD_MOMENTUM)
        return keras.optimizers.SGD(recipe.learning_rate, _SGD_MOMENTUM, weight_decay=decay or None)
    if recipe.optimizer == "adamw":
        return keras.optimizers.AdamW(recipe.learning_rate, recipe.weight_decay, beta_2=recipe.beta_2)
    scales = dict.fromkeys(("/norm/", "classifier/"), recipe.norm_rate)
    if recipe.weights != "none":
        scales[BACKBONE_PREFIX] = recipe.backbone_rate
    return Ranger(
        recipe.learning_rate,
        beta_2=recipe.beta_2,
        weight_decay=recipe.weight_decay or None,
        rate_scales=scales,
    )


def _new_network(recipe: Recipe, records: Records) -> SegmentationNetwork:
    kind = NETWORKS[recipe.model]
    options: dict[str, Any] = {"use_depth": records.has_depth} if issubclass(kind, DinoNetwork) else {}
    options |= recipe.options
    if recipe.init:
        return adapt(load_model(recipe.init, compile=False), records.classes, size=recipe.size, **options)
    options["weights"] = None if recipe.weights == "none" else recipe.weights
    if recipe.backbone:
        options |= {"backbone": recipe.backbone, "freeze_norm": recipe.freeze_norm and recipe.weights != "none"}
    return kind(records.classes, recipe.size, **options)


def _new_model(recipe: Recipe, records: Records) -> SegmentationNetwork:
    model = _new_network(recipe, records)
    records.check_fits(model.info)
    class_weights = [weight**recipe.class_weight_power for weight in records.class_weights]
    metrics = [metric(records.classes) for metric in (MeanIoU, PixelAccuracy, MeanAccuracy)]
    loss = SegmentationLoss(class_weights, overlap_weight=recipe.overlap_weight, label_smoothing=recipe.label_smoothing)
    model.compile(make_optimizer(recipe), loss, metrics=metrics)
    return model


def _describe(recipe: Recipe, records: Records) -> dict[str, Any]:
    return {
        "format_version": runs.FORMAT_VERSION,
        "recipe": json.loads(json.dumps(asdict(recipe))),
        "records": str(records.folder.resolve()),
        "records_fingerprint": records.manifest.fingerprint,
        "finished": False,
    }


def _check_same_run(run: Path, earlier: dict[str, Any], wanted: dict[str, Any]) -> None:
    # Settings that the stored recipe does not name had their defaults.
    started = asdict(Recipe(**earlier["recipe"]))
    changes = [f"{key} {started[key]}, not {value}" for key, value in wanted["recipe"].items() if started[key] != value]
    if earlier["records_fingerprint"] != wanted["records_fingerprint"]:
        changes.append("other records")
    if changes:
        raise InputError(f"{run} was started with {'; '.join(changes)}. Repeat its command, or choose a new --out.")


def _set_precision(precision: str) -> str:
    check_choice("precision", precision, ("auto", *POLICIES))
    if precision == "auto":
        return use_mixed_precision()
    keras.config.set_dtype_policy(precision)
    return precision


def _cached_features(
    recipe: Recipe, model: SegmentationNetwork, records: Records, folder: Path, resuming: bool
) -> FeatureCache | None:
    if not (recipe.views and isinstance(model, DinoNetwork)):
        return None
    seconds = math.inf
    if recipe.time_limit:
        # A resumed run has spent its share already.
        seconds = 0 if resuming else _CACHING_SHARE * recipe.time_limit
    try:
        features = cache_features(model, records, folder, recipe.views, seed=recipe.seed, seconds=seconds)
    except CacheTooLargeError as error:
        progress.say(f"{error} The encoder will run in every step instead, which is slower.")
        return None
    if features.views < recipe.views:
        loss = ", so colour frames are not augmented. --views 0 augments them, slowly" if features.views == 1 else ""
        progress.say(f"There is room and time for {features.views} of the {recipe.views} views{loss}.")
    return features


def _datasets(
    recipe: Recipe, source: FeatureCache | Records, batch_size: int, seed: int
) -> tuple[tf.data.Dataset, tf.data.Dataset]:
    """Return what to train on between validations, and what to validate on."""
    if isinstance(source, FeatureCache):
        epoch = source.dataset("train", batch_size, seed, drop_remainder=True)
        return epoch.repeat(math.ceil(_LEAST_CACHED_STEPS / len(epoch))), source.dataset("val", batch_size)
    augmentation = Augmentation(poor_light=recipe.poor_light)
    return (
        source.dataset("train", batch_size, recipe.size, augmentation, seed, drop_remainder=True),
        source.dataset("val", batch_size, recipe.size),
    )


def _fit(recipe: Recipe, records: Records, run: Path, cache: Path, description: dict[str, Any]) -> None:
    started = time.monotonic()
    records = records.with_val_in_train() if recipe.train_on_val else records
    checkpoint = run / runs.CHECKPOINT
    state = RunState.read(checkpoint) if checkpoint.exists() else RunState()
    policy = _set_precision(recipe.precision)
    # A resumed run must not replay the first epochs' order and augmentation.
    seed = recipe.seed + len(state.history)
    keras.utils.set_random_seed(seed)
    model = load_model(checkpoint) if state.history else _new_model(recipe, records)
    storage.write_json(run / runs.DESCRIPTION, description)
    features = _cached_features(recipe, model, records, cache, resuming=bool(state.history))
    if not state.history:
        state.seconds = state.preparation = time.monotonic() - started
        if features and state.preparation > _MOST_PREPARING_SHARE * (recipe.time_limit or math.inf):
            raise InputError(
                f"Caching features took {state.preparation:.0f} s, which leaves too little of --time-limit to train. "
                "They are kept: repeat the command, or give a longer limit."
            )
    batch_size = min(recipe.batch_size, records.splits["train"])
    epoch_steps = records.splits["train"] // batch_size
    steps = min((limit for limit in (recipe.steps, (recipe.epochs or 0) * epoch_steps) if limit), default=None)
    schedule = BudgetSchedule(
        recipe.learning_rate, steps, recipe.time_limit, state.steps, state.seconds, preparation=state.preparation
    )
    training, validation = _datasets(recipe, features or records, batch_size, seed)
    action = f"Resuming after epoch {state.history[-1]['epoch']}:" if state.history else "Training"
    progress.say(f"{action} {recipe.model} at {recipe.size} in {policy}. The first step compiles, and is slow.")
    model.fit(
        training,
        validation_data=validation,
        initial_epoch=len(state.history),
        epochs=sys.maxsize,  # The schedule stops it.
        callbacks=[schedule, RunKeeper(run, schedule, state.history, epoch_steps, keep_last=recipe.train_on_val)],
        shuffle=False,
        verbose=0,
    )


def train(records: Records, run: Path, recipe: Recipe, cache: Path | None = None) -> None:
    """Train into a run directory, or resume the same recipe there from its last whole epoch.

    Cached features go in `cache`, where they stay, or else in the run directory until it finishes.
    """
    if cache and not recipe.views:
        raise InputError("This recipe caches no features. Leave out --cache or, for a frozen encoder, give --views.")
    records.check_can_train()
    storage.check_output_folder(run, runs.DESCRIPTION)
    description = _describe(recipe, records)
    previous_policy = keras.config.dtype_policy()
    try:
        with FileLock(run / ".lock", timeout=0):
            earlier = runs.read_description(run)
            # A start that failed before its first epoch left nothing to protect.
            if earlier and (run / runs.HISTORY).exists():
                _check_same_run(run, earlier, description)
                if not (run / runs.MODEL).exists():
                    raise InputError(f"{run} has lost its {runs.MODEL}. Put it back, or choose a new --out.")
                if earlier["finished"]:
                    progress.say(f"{run} has already finished.")
                    return
            _fit(recipe, records, run, cache or run / runs.FEATURES, description)
            storage.write_json(run / runs.DESCRIPTION, description | {"finished": True})
            (run / runs.CHECKPOINT).unlink(missing_ok=True)
            if cache is None and (run / runs.FEATURES / feature_cache.DESCRIPTION).exists():
                shutil.rmtree(run / runs.FEATURES)
    except Timeout as error:
        raise InputError(f"Another process is training in {run}.") from error
    except tf.errors.DataLossError as error:
        raise InputError(f"A shard in {records.folder} is damaged. Copy or prepare it again.") from error
    except tf.errors.ResourceExhaustedError as error:
        raise InputError("Training ran out of memory. Lower --batch-size or --size.") from error
    finally:
        keras.config.set_dtype_policy(previous_policy)
