"""`msf train`: a recipe put through plain `model.fit`."""

import math
import shutil
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import keras

from keras_msf.core import InputError, logger, progress, runs, storage
from keras_msf.data.pipeline.augmentation import Augmentation
from keras_msf.data.pipeline.batches import Batches, Pair
from keras_msf.data.records.store import Records
from keras_msf.imaging import fingerprints
from keras_msf.models import SegmentationNetwork, float32_policy, load_model
from keras_msf.training import feature_cache
from keras_msf.training.feature_cache import CacheTooLargeError, FeatureCache, cache_features
from keras_msf.training.precision import set_policy, use_mixed_precision
from keras_msf.training.recipes.assembly import compiled_model
from keras_msf.training.recipes.planning import stored_recipe
from keras_msf.training.recipes.recipe import Recipe
from keras_msf.training.run import description as run_description
from keras_msf.training.run.callback import Run
from keras_msf.training.schedule import BudgetSchedule
from keras_msf.training.targets import Targets, view_size
from keras_msf.training.teacher import TeacherScores, cache_teacher

# Cached steps are so quick that saving after every few would take most of the time.
_MIN_CACHED_STEPS = 60
# Where epochs share a validation, a run should still have ten models to choose from. The speed is a GPU's.
_MIN_VALIDATIONS, _ASSUMED_STEPS_PER_SECOND = 10, 10
# Of a time limit.
_CACHING_FRACTION, _MAX_PREPARATION_FRACTION = 0.35, 0.7
# Hidden, so that a cache folder which holds nothing else still counts as empty.
_TEACHER_FOLDER = ".teacher"
# By name, since each back end has its own classes.
_WORKER_FAILURES = ("UnavailableError", "AbortedError", "CancelledError", "DeadlineExceededError")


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


def _set_precision(recipe: Recipe, earlier: dict[str, Any] | None) -> str:
    policy = use_mixed_precision() if recipe.precision == "auto" else recipe.precision
    if policy == "mixed_float16" and earlier and earlier.get("starts", [earlier])[0].get("precision") != policy:
        # It needs loss scaling, which the checkpoint's optimiser lacks.
        policy = "float32"
    set_policy(policy)
    return policy


def _cached_features(
    recipe: Recipe, model: SegmentationNetwork, records: Records, folder: Path, run: Run
) -> FeatureCache | None:
    if not (recipe.views and model.frozen_encoder):
        return None
    views, seconds = recipe.views, _CACHING_FRACTION * (recipe.time_limit or math.inf)
    if recipe.time_limit and run.state.steps and run.earlier:
        # The time decided the views once. If they have to be made again, so must all of them.
        views, seconds = run.earlier.get("views") or views, math.inf
    try:
        features = cache_features(
            model, records, folder, views, recipe.cache_gigabytes, seed=recipe.seed, seconds=seconds
        )
    except CacheTooLargeError as error:
        logger.warning(f"{error} The encoder will run in every step instead, which is slower.")
        return None
    if features.views < recipe.views:
        advice = " So the images are not augmented; `views=0` augments them, slowly." if features.views == 1 else ""
        logger.warning(
            f"Cached {features.views} of {recipe.views} copies of each image, to fit the time and disk limits.{advice}"
        )
    return features


def _teacher_scores(recipe: Recipe, model: SegmentationNetwork, records: Records, folder: Path) -> TeacherScores | None:
    if not recipe.teacher:
        return None
    with float32_policy():
        teacher = load_model(recipe.teacher, compile=False)
    model.teacher_trained_on = fingerprints.union(model.teacher_trained_on, teacher.known_frames)
    if not recipe.train_on_val and len(records.unseen("val", teacher.known_frames)) < records.splits["val"]:
        logger.warning(
            "The teacher trained on val frames. They still choose the epoch and calibrate the confidence, but their "
            "score may be a little high, and msf evaluate will leave them out."
        )
    return cache_teacher(teacher, records, folder)


def recipe_batches(
    recipe: Recipe,
    model: SegmentationNetwork,
    source: FeatureCache | Records,
    batch_size: int,
    teacher: TeacherScores | None = None,
) -> tuple[Batches, Batches]:
    """Return what to train on, and what to validate on."""
    if isinstance(source, FeatureCache):
        source.teacher = teacher
        return source.batches("train", batch_size, recipe.seed, drop_remainder=True), source.batches("val", batch_size)

    def batches(split: str, augmentation: Augmentation | None, targets: Targets, gigabytes: float = 0) -> Batches:
        view, is_train = source.views(split, view_size(model, source), augmentation, gigabytes), split == "train"

        def read(seed: int, epoch: int, index: int) -> Pair:
            frame, window = view(seed, epoch, index)
            return targets.pair(frame.inputs, frame.labels, window, (seed, epoch if is_train else 0, index))

        return Batches(source, split, read, batch_size, recipe.seed, is_train, is_train, {"split": split})

    changes = Augmentation(poor_light=recipe.poor_light)
    targets = Targets(model.point_grid, teacher, source.is_sparse("train"))
    train = batches("train", changes, targets, recipe.memory_gigabytes)
    return train, batches("val", None, Targets(model.point_grid))


def passes_between_validations(recipe: Recipe, epoch_steps: int, schedule: BudgetSchedule, cached: bool) -> int:
    all_steps = min(schedule.steps or math.inf, (schedule.seconds or math.inf) * _ASSUMED_STEPS_PER_SECOND)
    shared = int(min(recipe.max_validation_interval, all_steps / _MIN_VALIDATIONS) / epoch_steps)
    return max(math.ceil(_MIN_CACHED_STEPS / epoch_steps) if cached else 1, shared)


def _fit(recipe: Recipe, run: Run, cache: Path) -> None:
    started, cluster = time.monotonic(), run.cluster
    records = run.records.with_val_in_train() if recipe.train_on_val else run.records
    policy = _set_precision(recipe, run.earlier)
    keras.utils.set_random_seed(recipe.seed)
    if cluster.is_chief and not run.earlier:
        # This marks the folder as a run's before features go into it.
        description = run_description.describe(asdict(recipe), records, recipe.seed)
        with storage.writing(run.folder):
            run_description.write(run.folder, description, records)
    with cluster.scope():
        model = load_model(run.folder / runs.CHECKPOINT) if run.state.steps else compiled_model(recipe, records)
    # A checkpoint says whether its own hardware used XLA. None decides again for this one.
    model.jit_compile = None
    features = _cached_features(recipe, model, records, cache, run)
    teacher = _teacher_scores(recipe, model, records, cache / _TEACHER_FOLDER)
    preparation = time.monotonic() - started
    if features and not run.state.steps and preparation > _MAX_PREPARATION_FRACTION * (recipe.time_limit or math.inf):
        raise InputError(
            f"Caching features took {preparation:.0f} s, which leaves too little of `time_limit=` to train. "
            "They are kept: repeat the command, or give a longer limit."
        )
    batch_size = min(recipe.batch_size, records.splits["train"])
    train, validation = recipe_batches(recipe, model, features or records, batch_size, teacher)
    limits = ((recipe.steps or 0) * recipe.accumulate, (recipe.epochs or 0) * len(train))
    schedule = BudgetSchedule(recipe.learning_rate, min(filter(None, limits), default=None), recipe.time_limit)
    schedule.continue_from(0, preparation, preparation)
    passes = passes_between_validations(recipe, len(train), schedule, bool(features))
    run.notes = {"views": features.views if features else 0}
    arguments = run.resume(train, validation, [schedule], passes)
    arguments["callbacks"].append(_Progress(run, schedule))
    action = f"Resuming at step {run.state.steps}:" if run.state.steps else "Training"
    place = f" on {cluster.replicas} devices" if cluster.replicas > 1 else ""
    logger.info(
        f"{action} {recipe.model} at {recipe.size} in {policy}{place}, by the recipe {recipe.name}. "
        "The first step compiles, and is slow."
    )
    # The schedule stops it.
    model.fit(**arguments, epochs=sys.maxsize, verbose=0)


def train(records: Records, folder: Path, recipe: Recipe, cache: Path | None = None, strategy: Any = None) -> None:
    """Train into a run directory, or resume there. The recipe is from `plan_run`.

    Cached features and a teacher's scores go in `cache`, where they stay, or else in the run until it finishes.
    """
    previous_policy = keras.config.dtype_policy()
    try:
        with Run(folder, records, strategy) as run:
            if run.earlier:
                # Another process may have started a run here since this one was planned.
                stored_recipe(folder, run.earlier, asdict(recipe))
            run.recipe = asdict(recipe)
            if run.earlier and run.earlier["finished"]:
                logger.info(f"{folder} has already finished.")
            else:
                _fit(recipe, run, cache or folder / runs.FEATURES)
            if run.cluster.is_chief:
                (folder / runs.CHECKPOINT).unlink(missing_ok=True)
                ours = (folder / runs.FEATURES / name for name in (feature_cache.DESCRIPTION, _TEACHER_FOLDER))
                if cache is None and any(map(Path.exists, ours)):
                    shutil.rmtree(folder / runs.FEATURES)
    except Exception as error:
        if type(error).__name__ == "ResourceExhaustedError" or "RESOURCE_EXHAUSTED" in str(error):
            remedy = "Lower `batch_size=`" if strategy else "Lower `batch_size=`, and raise `accumulate=`"
            raise InputError(f"Training ran out of memory. {remedy}.") from error
        if strategy and type(error).__name__ in _WORKER_FAILURES:
            raise InputError("Another worker has stopped. Start them all again, and the run resumes.") from error
        raise
    finally:
        keras.config.set_dtype_policy(previous_policy)
