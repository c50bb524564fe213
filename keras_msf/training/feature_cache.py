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
from filelock import FileLock

from keras_msf.core import (
    Array,
    InputError,
    Size,
    check_choice,
    logger,
    progress,
    resize_nearest,
    resize_smooth,
    storage,
)
from keras_msf.core.threads import cores
from keras_msf.data.pipeline.augmentation import Augmentation
from keras_msf.data.pipeline.batches import Batches, Pair
from keras_msf.data.records.store import Records
from keras_msf.models.network import FrozenEncoder, SegmentationNetwork
from keras_msf.training.frozen_encoder import make_encoder

FORMAT_VERSION = 1
DESCRIPTION = "features.json"
VIEW_AUGMENTATION = Augmentation(scale=(0.85, 1.5), colour=0.3, poor_light=0.2)
_GIGABYTE = 1e9
_MAX_WORKERS = 8
_NEEDED_FILES = ("val.npy", "train-0.npy")
_VIEW_FILES = ("val.npy", "train-[0-9]*.npy")


class CacheTooLargeError(InputError):
    """Not even one copy of each frame fits."""


def _row_type(encoder: FrozenEncoder, split: str = "train") -> np.dtype[Any]:
    """Val is stored more precisely, so that its score is the saved model's."""
    tokens, plane = tuple(encoder.model.output.shape[1:]), encoder.logits_size[::-1]
    return np.dtype(
        [
            ("counts", np.int16 if split == "val" else np.int8, tokens),
            ("scales", np.float32, (*tokens[:-1], 1)),
            ("rgb", np.float32 if split == "val" else np.uint8, (*encoder.rgb_size[::-1], 3)),
            ("depth", np.float32, plane),
            ("labels", np.uint8, plane),
        ]
    )


class FeatureCache:
    """A frozen encoder's features on disk, as `cache_features` returns them. Train on them in place of the records.

    Attributes:
        views: The number of copies of each training frame.

    Example:
        >>> network = msf.MSFNetFast(records.classes, (56, 42))
        >>> inputs, labels = msf.cache_features(network, records, "features", views=1).batches("train", 4)[0]
        >>> labels.shape
        (4, 12, 16)
    """

    def __init__(self, folder: Path, views: int, records: Records) -> None:
        self.views, self._records, self._hold = views, records, records.hold()
        # Open files keep their contents, even if the folder is then filled for another model.
        self._rows = {
            "train": [np.load(folder / f"train-{view}.npy", mmap_mode="r") for view in range(views)],
            "val": [np.load(folder / "val.npy", mmap_mode="r")],
        }

    def batches(
        self, split: str, batch_size: int = 8, seed: int | None = None, drop_remainder: bool = False
    ) -> Batches:
        """Make batches of cached features. Each epoch has every frame once, and takes that frame's next copy.

        Args:
            split: "train" or "val".
            batch_size: Frames in a batch.
            seed: Decides the order. By default, Keras's global seed does.
            drop_remainder: Leave out a last batch that is not full.

        Returns:
            One epoch of `(inputs, labels)` for `model.fit`, with the labels at the size of the network's logits.
        """
        check_choice("split", split, self._rows)
        views = self._rows[split]

        def read(seed: int, epoch: int, index: int) -> Pair:
            row = views[(int(np.random.default_rng([seed, index]).integers(len(views))) + epoch) % len(views)][index]
            inputs = {"tokens": row["counts"], "token_scales": row["scales"], "rgb": row["rgb"], "depth": row["depth"]}
            return inputs, row["labels"]

        settings = {"cached split": split}
        return Batches(self._records, split, read, batch_size, seed, split == "train", drop_remainder, settings)

    def dataset(self, split: str, *arguments: Any, **options: Any) -> Any:
        """Make the same batches as `batches`, for TensorFlow.

        Args:
            split: "train" or "val".
            *arguments: As for `batches`.
            **options: As for `batches`.

        Returns:
            A `tf.data.Dataset`.
        """
        return self.batches(split, *arguments, **options).as_tf_dataset()


def _make_row(encoder: FrozenEncoder, encode: Callable[[Array], Array], split: str, mirror: bool, batch: Pair) -> Array:
    inputs, labels = batch
    planes = {name: plane[0, :, :: -1 if mirror else 1].copy() for name, plane in {**inputs, "labels": labels}.items()}
    row = np.zeros((), _row_type(encoder, split))
    tokens = encode(planes["rgb"])
    row["scales"] = np.abs(tokens).max(-1, keepdims=True).clip(min=1e-12) / np.iinfo(row["counts"].dtype).max
    row["counts"] = np.rint(tokens / row["scales"])
    row["rgb"] = resize_smooth(planes.pop("rgb"), encoder.rgb_size)
    for name, plane in planes.items():
        row[name] = resize_nearest(plane, encoder.logits_size)
    return row


def _view(model: SegmentationNetwork, frames: Batches) -> Iterator[Pair]:
    if frames.split == "train":
        return map(frames.at, range(len(frames)))
    resized = ((model.resized_inputs(frame), frame.labels) for frame in frames.records.frames(frames.split))
    return (({name: plane[None] for name, plane in inputs.items()}, labels[None]) for inputs, labels in resized)


def _write_views(
    model: SegmentationNetwork, encoder: FrozenEncoder, views: dict[Path, tuple[Batches, bool]], deadline: float
) -> None:
    """Write each file from its frames, mirrored or not. Skip optional views that would miss the deadline."""
    functions = {split: make_encoder(model, split == "val") for split in sorted({b.split for b, _ in views.values()})}
    total, workers = sum(len(frames) for frames, _ in views.values()), min(cores(), _MAX_WORKERS)
    with ThreadPoolExecutor(workers) as pool, progress.bar("Caching features", total, unit="frame") as bar:
        last_view_seconds = 0.0
        for path, (frames, mirror) in views.items():
            started, split = time.monotonic(), frames.split
            if path.name not in _NEEDED_FILES and started + last_view_seconds > deadline:
                return
            header = {"descr": _row_type(encoder, split).descr, "fortran_order": False, "shape": (len(frames),)}
            batches = _view(model, frames)
            # Plain writes report a full disk, where a memory map would crash.
            with storage.writing(path.parent), storage.replacing(path) as temporary, temporary.open("wb") as file:
                np.lib.format.write_array_header_1_0(file, header)
                while chunk := list(itertools.islice(batches, 8 * workers)):
                    for row in pool.map(partial(_make_row, encoder, functions[split], split, mirror), chunk):
                        file.write(row.tobytes())
                        bar.update()
            last_view_seconds = time.monotonic() - started


def _describe(
    encoder: FrozenEncoder, size: Size, records: Records, augmentation: Augmentation, seed: int
) -> dict[str, Any]:
    digest = hashlib.sha256(repr((_row_type(encoder), size, asdict(augmentation), seed, records.splits)).encode())
    for weights in encoder.model.get_weights():
        digest.update(weights.tobytes())
    return {"format_version": FORMAT_VERSION, "records": records.manifest.fingerprint, "recipe": digest.hexdigest()}


def _affordable_views(encoder: FrozenEncoder, records: Records, folder: Path, max_gigabytes: float) -> int:
    used = sum(path.stat().st_size for pattern in _VIEW_FILES for path in folder.glob(pattern))
    # A fifth of the disk's free space is left for the run.
    available = min(max_gigabytes * _GIGABYTE, 0.8 * (shutil.disk_usage(folder).free + used))
    train, val = (records.splits[split] * _row_type(encoder, split).itemsize for split in ("train", "val"))
    if available < train + val:
        raise CacheTooLargeError(
            f"The features need {(train + val) / _GIGABYTE:.2g} GB, "
            f"and {folder} may take {available / _GIGABYTE:.2g} GB."
        )
    return int((available - val) // train)


def cache_features(
    model: SegmentationNetwork,
    records: Records,
    folder: str | os.PathLike[str],
    views: int = 8,
    max_gigabytes: float = 8.0,
    augmentation: Augmentation = VIEW_AUGMENTATION,
    seed: int = 0,
    seconds: float = math.inf,
) -> FeatureCache:
    """Run a network's frozen encoder over the records once, so that training repeats only the rest.

    The first copy of each training frame is plain, the rest are augmented, and every second one is mirrored.

    Args:
        model: A network with a frozen encoder, such as `MSFNetFast`.
        records: Records with a train and a val split.
        folder: Where the features go. The same call again reuses them.
        views: The number of copies of each training frame. A limit or the free disk space may allow fewer.
        max_gigabytes: The limit on disk space.
        augmentation: How the copies differ.
        seed: Decides the augmentation.
        seconds: The limit on time. The first copy is always made.

    Returns:
        A `FeatureCache`.

    Example:
        >>> network = msf.MSFNetFast(records.classes, (56, 42))
        >>> features = msf.cache_features(network, records, "features", views=2)
        >>> network.compile("adamw", msf.SegmentationLoss())
        >>> history = network.fit(features.dataset("train"), verbose=0)
    """
    deadline = time.monotonic() + seconds
    if (encoder := getattr(model, "frozen_encoder", None)) is None:
        raise InputError("This network has no frozen encoder, so its features cannot be cached. Use records.dataset.")
    if views < 1 or not max_gigabytes >= 0:
        raise InputError(f"A cache needs 1 view or more, and a size of 0 or more; got {views} and {max_gigabytes}.")
    records.check_can_train()
    records.check_fits(model.info)
    cache = Path(folder)
    storage.check_output_folder(cache, DESCRIPTION)
    with FileLock(cache / ".lock"):
        affordable = _affordable_views(encoder, records, cache, max_gigabytes)
        views = min(views, affordable)
        description = _describe(encoder, model.size, records, augmentation, seed)
        same = (cache / DESCRIPTION).exists() and storage.read_json(cache / DESCRIPTION, FORMAT_VERSION) == description
        if not same and (cache / "val.npy").exists():
            logger.warning(f"{cache} holds features of other records or settings. Replacing them.")
        kept = {"val.npy", *(f"train-{view}.npy" for view in range(min(affordable, 10_000)))} if same else set()
        if (cache / "val.npy").exists() and np.load(cache / "val.npy", mmap_mode="r").dtype != _row_type(
            encoder, "val"
        ):
            kept.discard("val.npy")
        for path in (path for pattern in _VIEW_FILES for path in cache.glob(pattern) if path.name not in kept):
            path.unlink()
        storage.remove_staging_folders(cache)
        storage.write_json(cache / DESCRIPTION, description)

        files = {"val.npy": ("val", 0)} | {f"train-{view}.npy": ("train", view) for view in range(views)}
        missing = {}
        for name, (split, view) in files.items():
            if not (cache / name).exists():
                changes = replace(augmentation, flip=False) if view else None
                frames = records.batches(split, 1, model.size, changes, seed * 1000 + view, shuffle=False)
                missing[cache / name] = (frames, augmentation.flip and view % 2 == 1)
        if missing:
            _write_views(model, encoder, missing, deadline)
        return FeatureCache(cache, sum((cache / name).exists() for name in files) - 1, records)
