"""`msf train`: a recipe put through plain `model.fit`."""

import math
import shutil
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import keras

from keras_msf.core import progress, runs, storage
from keras_msf.core.errors import InputError, check_choice
from keras_msf.core.logs import logger
from keras_msf.data.pipeline.augmentation import Augmentation
from keras_msf.data.pipeline.batches import Batches
from keras_msf.data.records.store import Records
from keras_msf.models import SegmentationNetwork
from keras_msf.models.networks.msfnet_vit import ViTNetwork
from keras_msf.models.trained_frames import load_model
from keras_msf.training import feature_cache
from keras_msf.training.feature_cache import CacheTooLargeError, FeatureCache, cache_features
from keras_msf.training.precision import POLICIES, gpu_capability, use_mixed_precision
from keras_msf.training.recipes.assembly import compiled_model
from keras_msf.training.recipes.table import Recipe, with_tuning_of
from keras_msf.training.run import description as run_description
from keras_msf.training.run.callback import Run
from keras_msf.training.schedule import BudgetSchedule

# Cached steps are so quick that saving after every few would take most of the time.
_MIN_CACHED_STEPS = 60
# So are a GPU's, but a run should still have ten models to choose from.
_MAX_STEPS_BETWEEN_VALIDATIONS, _MIN_VALIDATIONS, _GPU_STEPS_A_SECOND = 2000, 10, 10
_GPU_KEPT_GIGABYTES = 2.0
# Of a time limit.
_CACHING_SHARE, _MAX_PREPARING_SHARE = 0.35, 0.7
# By name, since each back end has its own classes.
_PEER_FAILURES = ("UnavailableError", "AbortedError", "CancelledError", "DeadlineExceededError")


class _Progress(keras.callbacks.Callback):
    def __init__(self, run: Run, schedule: BudgetSchedule) -> None:
        super().__init__()
        self._run, self._schedule = run, schedule

    def on_train_begin(self, logs: Any = None) -> None:
        form = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
        self._bar = progress.bar("Training", 1.0, initial=self._schedule.spent, bar_format=form)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._bar.set_postfix_str(f"epoch {self._run.epoch}, loss {float(logs['loss']):.3f}", refresh=False)
        self._bar.update(max(0.0, self._schedule.spent - self._bar.n))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        row = self._run.state.history[-1]
        best = " (best)" if self._run.is_best else ""
        score = f", validation mIoU {row['val_miou']:.1%}{best}" if "val_miou" in row else ""
        logger.info(f"Epoch {row['epoch']}: loss {row['loss']:.3f}{score}")

    def on_train_end(self, logs: Any = None) -> None:
        self._bar.close()


def _set_precision(precision: str) -> str:
    check_choice("precision", precision, ("auto", *POLICIES))
    if precision == "auto":
        return use_mixed_precision()
    keras.config.set_dtype_policy(precision)
    return precision


def _cached_features(
    recipe: Recipe, model: SegmentationNetwork, records: Records, folder: Path, resuming: bool
) -> FeatureCache | None:
    if not (recipe.views and isinstance(model, ViTNetwork)):
        return None
    seconds = math.inf
    if recipe.time_limit:
        # A resumed run has spent its share already.
        seconds = 0 if resuming else _CACHING_SHARE * recipe.time_limit
    try:
        features = cache_features(
            model, records, folder, recipe.views, recipe.cache_gigabytes, seed=recipe.seed, seconds=seconds
        )
    except CacheTooLargeError as error:
        logger.info(f"{error} The encoder will run in every step instead, which is slower.")
        return None
    if features.views < recipe.views:
        loss = ", so colour frames are not augmented. --views 0 augments them, slowly" if features.views == 1 else ""
        logger.info(f"There is room and time for {features.views} of the {recipe.views} views{loss}.")
    return features


def recipe_batches(recipe: Recipe, source: FeatureCache | Records, batch_size: int) -> tuple[Batches, Batches]:
    """Return what to train on, and what to validate on."""
    options: dict[str, Any] = {}
    kept: dict[str, Any] = {}
    if isinstance(source, Records):
        options = {"size": recipe.size, "augmentation": Augmentation(poor_light=recipe.poor_light)}
        kept = {"keep_gigabytes": 0 if gpu_capability() is None else _GPU_KEPT_GIGABYTES}
    train = source.batches("train", batch_size, seed=recipe.seed, drop_remainder=True, **options, **kept)
    return train, source.batches("val", batch_size, **options)


def passes_between_validations(epoch_steps: int, schedule: BudgetSchedule, cached: bool, has_gpu: bool) -> int:
    all_steps = min(schedule.steps or math.inf, (schedule.seconds or math.inf) * _GPU_STEPS_A_SECOND)
    on_gpu = int(min(_MAX_STEPS_BETWEEN_VALIDATIONS, all_steps / _MIN_VALIDATIONS) / epoch_steps)
    return max(1, math.ceil(_MIN_CACHED_STEPS / epoch_steps) * cached, on_gpu * has_gpu)


def _fit(recipe: Recipe, run: Run, cache: Path) -> None:
    started, cluster = time.monotonic(), run.cluster
    records = run.records.with_val_in_train() if recipe.train_on_val else run.records
    policy = _set_precision(recipe.precision)
    keras.utils.set_random_seed(recipe.seed)
    if cluster.is_chief and not run.earlier:
        # This marks the folder as a run's before features go into it.
        description = run_description.describe(asdict(recipe), records, recipe.seed, policy, cluster.replicas)
        with storage.writing(run.folder):
            run_description.write(run.folder, description, records)
    with cluster.scope():
        model = load_model(run.folder / runs.CHECKPOINT) if run.state.steps else compiled_model(recipe, records)
    features = _cached_features(recipe, model, records, cache, resuming=bool(run.state.steps))
    preparation = time.monotonic() - started
    if features and not run.state.steps and preparation > _MAX_PREPARING_SHARE * (recipe.time_limit or math.inf):
        raise InputError(
            f"Caching features took {preparation:.0f} s, which leaves too little of --time-limit to train. "
            "They are kept: repeat the command, or give a longer limit."
        )
    train, validation = recipe_batches(recipe, features or records, min(recipe.batch_size, records.splits["train"]))
    limits = ((recipe.steps or 0) * recipe.accumulate, (recipe.epochs or 0) * len(train))
    schedule = BudgetSchedule(recipe.learning_rate, min(filter(None, limits), default=None), recipe.time_limit)
    schedule.continue_from(0, preparation, preparation)
    passes = passes_between_validations(len(train), schedule, bool(features), gpu_capability() is not None)
    arguments = run.resume(train, validation, [schedule], passes)
    arguments["callbacks"].append(_Progress(run, schedule))
    action = f"Resuming at step {run.state.steps}:" if run.state.steps else "Training"
    place = f" on {cluster.replicas} devices" * (cluster.replicas > 1)
    logger.info(f"{action} {recipe.model} at {recipe.size} in {policy}{place}. The first step compiles, and is slow.")
    # The schedule stops it.
    model.fit(**arguments, epochs=sys.maxsize, verbose=0)


def _has_finished(run: Run, recipe: Recipe) -> bool:
    """Refuse a run that was started otherwise."""
    if not run.earlier:
        return False
    started = run.earlier["recipe"]
    # Settings that a stored recipe does not name had their defaults.
    filled = asdict(Recipe(**started)) if "model" in started else started
    run_description.check_same(run.folder, run.earlier | {"recipe": filled}, asdict(recipe), run.records)
    return bool(run.earlier["finished"])


def train(records: Records, folder: Path, recipe: Recipe, cache: Path | None = None, strategy: Any = None) -> None:
    """Train into a run directory, or resume the same recipe there.

    Cached features go in `cache`, where they stay, or else in the run directory until it finishes.
    """
    if cache and not recipe.views:
        raise InputError("This recipe caches no features. Leave out --cache or, for a frozen encoder, give --views.")
    if strategy and recipe.accumulate > 1:
        raise InputError("Keras cannot accumulate gradients on several devices. Raise --batch-size instead.")
    previous_policy = keras.config.dtype_policy()
    try:
        with Run(folder, records, strategy) as run:
            recipe = with_tuning_of(recipe, run.earlier["recipe"]) if run.earlier else recipe
            run.recipe = asdict(recipe)
            if _has_finished(run, recipe):
                logger.info(f"{folder} has already finished.")
            else:
                _fit(recipe, run, cache or folder / runs.FEATURES)
            if run.cluster.is_chief:
                (folder / runs.CHECKPOINT).unlink(missing_ok=True)
                if cache is None and (folder / runs.FEATURES / feature_cache.DESCRIPTION).exists():
                    shutil.rmtree(folder / runs.FEATURES)
    except Exception as error:
        if type(error).__name__ == "ResourceExhaustedError" or "RESOURCE_EXHAUSTED" in str(error):
            remedy = "Lower --batch-size" + ("" if strategy else ", and raise --accumulate")
            raise InputError(f"Training ran out of memory. {remedy}.") from error
        if strategy and type(error).__name__ in _PEER_FAILURES:
            raise InputError("Another worker has stopped. Start them all again, and the run resumes.") from error
        raise
    finally:
        keras.config.set_dtype_policy(previous_policy)
