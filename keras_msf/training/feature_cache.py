"""A frozen encoder's tokens on disk, so that training repeats only the part that learns."""

import hashlib
import math
import os
import shutil
import threading
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from filelock import FileLock

from keras_msf.core import (
    Array,
    Frame,
    InputError,
    Size,
    check_choice,
    logger,
    progress,
    resize_smooth,
    storage,
)
from keras_msf.core.threads import cores, map_ahead
from keras_msf.data.pipeline.augmentation import Augmentation, Window
from keras_msf.data.pipeline.batches import Batches, Pair
from keras_msf.data.pipeline.points import PointGrid, shrink_labels
from keras_msf.data.records.store import Records
from keras_msf.models.fitting.frame_model import weights_digest
from keras_msf.models.network import FrozenEncoder, SegmentationNetwork
from keras_msf.training.frozen_encoder import Encode, make_encoder
from keras_msf.training.targets import Targets, view_size
from keras_msf.training.teacher import TeacherScores

FORMAT_VERSION = 1
DESCRIPTION = "features.json"
VIEW_AUGMENTATION = Augmentation(scale=(0.85, 1.5), colour=0.3, poor_light=0.2)
_GIGABYTE = 1e9
_MAX_WORKERS = 8
_NEEDED_FILES = ("val.npy", "train-0.npy")
_OUTDATED = ".outdated"
_VIEW_FILES = [f"{stem}{suffix}" for stem in ("val", "train-[0-9]*") for suffix in (".npy", _OUTDATED)]


class CacheTooLargeError(InputError):
    """Not even one copy of each frame fits."""


def _row_type(encoder: FrozenEncoder, split: str = "train") -> np.dtype[Any]:
    """Val is stored more precisely, so that its score is the saved model's."""
    tokens, plane, is_val = tuple(encoder.model.output.shape[1:]), encoder.point_grid.pixels[::-1], split == "val"
    return np.dtype(
        [
            ("key", np.uint64),
            ("window", np.float32, (4,)),
            ("scales", np.float32, (*tokens[:-1], 1)),
            ("counts", np.int16 if is_val else np.int8, tokens),
            ("rgb", np.float32 if is_val else np.uint8, (*encoder.rgb_size[::-1], 3)),
            ("depth", np.float32 if is_val else np.float16, plane),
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

    def __init__(self, folder: Path, views: int, records: Records, grid: PointGrid) -> None:
        self.views, self._records, self._hold, self._grid = views, records, records.hold(), grid
        self.teacher: TeacherScores | None = None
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
            One epoch of `(inputs, labels)` for `model.fit`, with one label for each cell of the network's logits.
            If the training labels are strokes, they come as a dict of "labels" and "colours".
        """
        check_choice("split", split, self._rows)
        views, targets = self._rows[split], Targets(self._grid)
        if split == "train":
            targets = Targets(self._grid, self.teacher, self._records.is_sparse(split))

        def read(seed: int, epoch: int, index: int) -> Pair:
            row = views[(int(np.random.default_rng([seed, index]).integers(len(views))) + epoch) % len(views)][index]
            inputs = {"tokens": row["counts"], "token_scales": row["scales"], "rgb": row["rgb"]}
            inputs["depth"] = row["depth"].astype(np.float32)
            key = (seed, epoch, index) if split == "train" else (0, 0, index)
            return targets.pair(inputs, row["labels"], Window(*row["window"]), key)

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


class _RowMaker:
    def __init__(self, model: SegmentationNetwork, size: Size, augmentation: Augmentation, seed: int) -> None:
        self._model, self._size, self._augmentation, self._seed = model, size, augmentation, seed
        self._encoders: dict[str, Encode] = {}
        self._lock = threading.Lock()

    @cached_property
    def _folded(self) -> SegmentationNetwork:
        return self._model.folded()

    def _encode(self, split: str, inputs: dict[str, Array]) -> Array:
        # Made at first use, since it takes seconds, and a cache may hold every frame of a split already.
        with self._lock:
            if split not in self._encoders:
                self._encoders[split] = make_encoder(self._folded, split == "val")
        return self._encoders[split](inputs)

    def _view(self, frame: Frame, view: int, key: int) -> tuple[Frame, Window]:
        window = Window()
        if view:
            random = np.random.default_rng([self._seed, view, key])
            frame, window = replace(self._augmentation, flip=False).view(frame, self._size, random)
        if self._augmentation.flip and view % 2:
            depth = None if frame.depth is None else cv2.flip(frame.depth, 1)
            return Frame(frame.name, cv2.flip(frame.rgb, 1), depth, cv2.flip(frame.labels, 1)), window.mirrored()
        return frame, window

    def row(self, split: str, view: int, earlier: dict[int, Array], frame: Frame) -> Array:
        """`earlier` has rows by key, which a frame keeps for as long as its pixels and labels stay the same."""
        digest = hashlib.sha256()
        for plane in (*frame.inputs.values(), frame.labels):
            digest.update(plane.tobytes())
        if (key := int.from_bytes(digest.digest()[:8])) in earlier:
            return earlier[key]
        encoder = self._model.frozen_encoder
        assert encoder is not None
        row = np.zeros((), _row_type(encoder, split))
        frame, row["window"] = self._view(frame, view, key)
        inputs = self._model.resized_inputs(frame)
        # An encoder that takes depth must also be seen without it.
        tokens = self._encode(split, {"rgb": inputs["rgb"]} if view % 4 == 3 else inputs)
        row["scales"] = np.abs(tokens).max(-1, keepdims=True).clip(min=1e-12) / np.iinfo(row["counts"].dtype).max
        row["key"], row["counts"] = key, np.rint(tokens / row["scales"])
        rgb = resize_smooth(inputs.get("guide_rgb", inputs["rgb"]), encoder.rgb_size)
        row["rgb"] = rgb if split == "val" else np.rint(rgb)
        row["depth"], row["labels"] = inputs.get("depth", 0), shrink_labels(frame.labels, encoder.point_grid.pixels)
        return row


def _write_views(
    maker: _RowMaker, encoder: FrozenEncoder, records: Records, views: dict[Path, tuple[str, int]], deadline: float
) -> None:
    """Write each file, with what its outdated copy still has to offer. Skip optional views that would be too late."""
    total, last_view_seconds = sum(records.splits[split] for split, _ in views.values()), 0.0
    with progress.bar("Caching features", total, unit="frame") as bar:

        def counted(rows: Iterator[Array]) -> Iterator[Array]:
            for row in rows:
                bar.update()
                yield row

        for path, (split, view) in views.items():
            started, outdated = time.monotonic(), path.with_suffix(_OUTDATED)
            if path.name not in _NEEDED_FILES and started + last_view_seconds > deadline:
                return
            earlier = {int(row["key"]): row for row in np.load(outdated, mmap_mode="r")} if outdated.exists() else {}
            workers = min(cores(), _MAX_WORKERS)
            rows = map_ahead(partial(maker.row, split, view, earlier), records.frames(split), workers, 2 * workers)
            storage.write_rows(path, counted(rows), _row_type(encoder, split), (records.splits[split],))
            outdated.unlink(missing_ok=True)
            last_view_seconds = time.monotonic() - started


def _describe(
    encoder: FrozenEncoder, sizes: tuple[Size, Size], records: Records, augmentation: Augmentation, seed: int
) -> dict[str, Any]:
    digest = hashlib.sha256(repr((_row_type(encoder), sizes, asdict(augmentation), seed)).encode())
    digest.update(weights_digest(encoder.model).encode())
    frames = {"records": records.manifest.fingerprint, "splits": records.splits}
    return {"format_version": FORMAT_VERSION, **frames, "recipe": digest.hexdigest()}


def _clear_out(cache: Path, description: dict[str, Any], affordable: int) -> None:
    """Remove what other settings made. What these made from other records is marked as outdated, to be reused."""
    stored = storage.read_json(cache / DESCRIPTION, FORMAT_VERSION) if (cache / DESCRIPTION).exists() else {}
    is_usable = stored.get("recipe") == description["recipe"]
    if not is_usable and (cache / "val.npy").exists():
        logger.warning(f"{cache} holds features of another model or other settings. Replacing them.")
    for path in [path for pattern in _VIEW_FILES for path in cache.glob(pattern)]:
        if not is_usable or int(path.stem.partition("-")[2] or 0) >= affordable:
            path.unlink()
        elif stored != description and path.exists():
            path.replace(path.with_suffix(_OUTDATED))
    storage.remove_staging_folders(cache)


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
        folder: Where the features go. A later call reuses those of all frames that have not changed.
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
        size = view_size(model, records)
        description = _describe(encoder, (model.size, size), records, augmentation, seed)
        _clear_out(cache, description, affordable)
        storage.write_json(cache / DESCRIPTION, description)
        files = {"val.npy": ("val", 0)} | {f"train-{view}.npy": ("train", view) for view in range(views)}
        if missing := {cache / name: view for name, view in files.items() if not (cache / name).exists()}:
            _write_views(_RowMaker(model, size, augmentation, seed), encoder, records, missing, deadline)
        return FeatureCache(cache, sum((cache / name).exists() for name in files) - 1, records, encoder.point_grid)
