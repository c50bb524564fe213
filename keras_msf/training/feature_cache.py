"""A frozen encoder's tokens on disk, so that training repeats only the part that learns."""

import hashlib
import itertools
import math
import os
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from filelock import FileLock

from keras_msf import progress, storage
from keras_msf.data.augmentation import Augmentation
from keras_msf.data.records import Records
from keras_msf.frames.errors import InputError, check_choice
from keras_msf.frames.frame import Array, resize_nearest, resize_smooth
from keras_msf.models.msfnet_dino import DinoNetwork
from keras_msf.training.frozen_encoder import make_encoder

FORMAT_VERSION = 1
DESCRIPTION = "features.json"
VIEW_AUGMENTATION = Augmentation(scale=(0.85, 1.5), colour=0.3, poor_light=0.2)
_GIGABYTE = 1e9
_MOST_WORKERS = 8
_NEEDED_FILES = ("val.npy", "train-0.npy")
_VIEW_FILES = ("val.npy", "train-[0-9]*.npy")


class CacheTooLargeError(InputError):
    """Not even one view of each frame fits."""


def _row_type(model: DinoNetwork) -> np.dtype[Any]:
    tokens, plane = tuple(model.encoder.output.shape[1:]), model.logits_size[::-1]
    return np.dtype(
        [
            ("counts", np.int8, tokens),
            ("scales", np.float32, (*tokens[:-1], 1)),
            ("rgb", np.uint8, (*model.detail_size[::-1], 3)),
            ("depth", np.float32, plane),
            ("labels", np.uint8, plane),
        ]
    )


class FeatureCache:
    """What `cache_features` returns. `views` is the number of versions of each training frame."""

    def __init__(self, folder: Path, views: int) -> None:
        self.views = views
        # Open files keep their contents, even if the folder is then filled for another model.
        self._rows = {
            "train": [np.load(folder / f"train-{view}.npy", mmap_mode="r") for view in range(views)],
            "val": [np.load(folder / "val.npy", mmap_mode="r")],
        }

    def dataset(
        self, split: str, batch_size: int = 8, seed: int | None = None, drop_remainder: bool = False
    ) -> tf.data.Dataset:
        """Return one epoch of `({"tokens", "rgb", "depth"}, labels)` batches, for "train" or "val".

        Each training epoch has every frame once, and a frame goes through all its views before one repeats.
        """
        check_choice("split", split, self._rows)
        views = self._rows[split]
        frames, random, epochs = len(views[0]), np.random.default_rng(seed), itertools.count()
        first_view = random.integers(len(views), size=frames)
        starts = range(0, frames - (batch_size - 1 if drop_remainder else 0), batch_size)
        row = views[0].dtype

        def batches() -> Iterator[dict[str, Array]]:
            view_of = (first_view + next(epochs)) % len(views)
            order = random.permutation(frames) if split == "train" else np.arange(frames)
            for start in starts:
                chosen = order[start : start + batch_size]
                yield {name: np.stack([views[view_of[i]][name][i] for i in chosen]) for name in row.names}

        def to_pair(batch: dict[str, tf.Tensor]) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
            tokens = tf.cast(batch["counts"], tf.float32) * batch["scales"]
            return {"tokens": tokens, "rgb": batch["rgb"], "depth": batch["depth"]}, batch["labels"]

        length = batch_size if drop_remainder else None
        specs = {name: tf.TensorSpec((length, *row[name].shape), row[name].base) for name in row.names}
        rows = tf.data.Dataset.from_generator(batches, output_signature=specs)
        return rows.map(to_pair).apply(tf.data.experimental.assert_cardinality(len(starts))).prefetch(2)


def _make_row(model: DinoNetwork, encode: Callable[[Array], Array], mirror: bool, batch: Any) -> Array:
    inputs, labels = batch
    planes = {name: plane[0, :, :: -1 if mirror else 1].copy() for name, plane in {**inputs, "labels": labels}.items()}
    row = np.zeros((), _row_type(model))
    tokens = encode(planes["rgb"])
    row["scales"] = np.abs(tokens).max(-1, keepdims=True).clip(min=1e-12) / 127
    row["counts"] = np.rint(tokens / row["scales"])
    row["rgb"] = resize_smooth(planes.pop("rgb"), model.detail_size)
    for name, plane in planes.items():
        row[name] = resize_nearest(plane, model.logits_size)
    return row


def _write_views(model: DinoNetwork, views: dict[Path, tuple[tf.data.Dataset, bool]], deadline: float) -> None:
    """Write each file from its frames, mirrored or not. Begin no extra view that would end after the deadline."""
    encode, workers = make_encoder(model), min(os.cpu_count() or 1, _MOST_WORKERS)
    total = sum(len(frames) for frames, _ in views.values())
    with ThreadPoolExecutor(workers) as pool, progress.bar("Caching features", total, unit="frame") as bar:
        started = time.monotonic()
        for path, (frames, mirror) in views.items():
            now = time.monotonic()
            if path.name not in _NEEDED_FILES and now + (now - started) / max(bar.n, 1) * len(frames) > deadline:
                return
            header = {"descr": _row_type(model).descr, "fortran_order": False, "shape": (len(frames),)}
            batches = frames.as_numpy_iterator()
            # Plain writes report a full disk, where a memory map would crash.
            with storage.replacing(path) as temporary, temporary.open("wb") as file:
                np.lib.format.write_array_header_1_0(file, header)
                while chunk := list(itertools.islice(batches, 8 * workers)):
                    for row in pool.map(partial(_make_row, model, encode, mirror), chunk):
                        file.write(row.tobytes())
                        bar.update()


def _describe(model: DinoNetwork, records: Records, augmentation: Augmentation, seed: int) -> dict[str, Any]:
    digest = hashlib.sha256(repr((_row_type(model), model.size, asdict(augmentation), seed, records.splits)).encode())
    for weights in model.encoder.get_weights():
        digest.update(weights.tobytes())
    return {"format_version": FORMAT_VERSION, "records": records.manifest.fingerprint, "recipe": digest.hexdigest()}


def _affordable_views(model: DinoNetwork, records: Records, folder: Path, max_gigabytes: float) -> int:
    held = sum(path.stat().st_size for pattern in _VIEW_FILES for path in folder.glob(pattern))
    # A fifth of the disk's free space is left for the run.
    room = min(max_gigabytes * _GIGABYTE, 0.8 * (shutil.disk_usage(folder).free + held))
    train, val = (records.splits[split] * _row_type(model).itemsize for split in ("train", "val"))
    if room < train + val:
        raise CacheTooLargeError(
            f"The features need {(train + val) / _GIGABYTE:.2g} GB, and {folder} may take {room / _GIGABYTE:.2g} GB."
        )
    return int((room - val) // train)


def cache_features(
    model: DinoNetwork,
    records: Records,
    folder: str | os.PathLike[str],
    views: int = 8,
    max_gigabytes: float = 8.0,
    augmentation: Augmentation = VIEW_AUGMENTATION,
    seed: int = 0,
    seconds: float = math.inf,
) -> FeatureCache:
    """Run the frozen encoder over the val split and up to `views` versions of the train split.

    The first view is the plain frame, the rest are augmented, and every second one is mirrored. There
    are fewer views where `max_gigabytes`, `seconds` or the disk requires it. The same call again reuses the folder.
    """
    deadline = time.monotonic() + seconds
    if not isinstance(model, DinoNetwork):
        raise InputError("Only MSFNetFast and MSFNetLarge have a frozen encoder whose features can be cached.")
    if views < 1 or not max_gigabytes >= 0:
        raise InputError(f"A cache needs 1 view or more, and a size of 0 or more; got {views} and {max_gigabytes}.")
    if model.encoder.trainable_weights:
        raise InputError("The encoder is trainable, so its features cannot be cached. Use records.dataset.")
    records.check_can_train()
    records.check_fits(model.info)
    cache = Path(folder)
    storage.check_output_folder(cache, DESCRIPTION)
    with FileLock(cache / ".lock"):
        affordable = _affordable_views(model, records, cache, max_gigabytes)
        views = min(views, affordable)
        description = _describe(model, records, augmentation, seed)
        same = (cache / DESCRIPTION).exists() and storage.read_json(cache / DESCRIPTION, FORMAT_VERSION) == description
        if not same and (cache / "val.npy").exists():
            progress.say(f"{cache} holds features of other records or settings. Replacing them.")
        kept = {"val.npy", *(f"train-{view}.npy" for view in range(min(affordable, 10_000)))} if same else set()
        for path in (path for pattern in _VIEW_FILES for path in cache.glob(pattern) if path.name not in kept):
            path.unlink()
        storage.remove_staging_folders(cache)
        storage.write_json(cache / DESCRIPTION, description)

        files = {"val.npy": ("val", 0)} | {f"train-{view}.npy": ("train", view) for view in range(views)}
        missing = {}
        for name, (split, view) in files.items():
            if not (cache / name).exists():
                changes = replace(augmentation, flip=False) if view else None
                frames = records.dataset(split, 1, model.size, changes, seed * 1000 + view, shuffle=False)
                missing[cache / name] = (frames, augmentation.flip and view % 2 == 1)
        if missing:
            _write_views(model, missing, deadline)
        return FeatureCache(cache, sum((cache / name).exists() for name in files) - 1)
