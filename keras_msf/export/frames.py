"""Choosing the records that calibrate an export, and the frames that it is checked on."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_msf.core import VOID, Array, Frame, InputError, ModelInfo, Size, logger, runs
from keras_msf.data.records.store import Records
from keras_msf.data.rooms import render_room

CALIBRATION_FRAMES, CHECK_FRAMES, RENDERED_FRAMES = 32, 48, 4


def check_records(records: Records, info: ModelInfo) -> Records:
    records.check_split("val")
    return records.as_seen_by(info)


def records_of_run(model: Path, info: ModelInfo, trained_on: Array) -> Records | None:
    """Return the records that a run trained on, if its folder still holds them or some of their training frames."""
    description = runs.read_description(model if model.is_dir() else model.parent)
    if description is None:
        return None
    with suppress(InputError):
        records = Records(description["records"])
        records.check_can_train()
        records.check_fits(info)
        unchanged = records.manifest.fingerprint == description["records_fingerprint"]
        if unchanged or len(records.unseen("train", trained_on)) < records.splits["train"]:
            return records
    logger.warning(f"{description['records']} no longer holds the records that this run was trained on.")
    return None


def frames_to_check(records: Records | None, trained_on: Array, size: Size) -> tuple[list[Frame], dict[str, Any]]:
    """Return frames, and the report's `checked_on`. Rendered and training frames lose their labels, so give no mIoU."""
    if not records:
        frames = [_unlabelled(render_room(seed, size)) for seed in range(RENDERED_FRAMES)]
        return frames, {"source": "rendered rooms", "frames": len(frames)}
    unseen = records.scorable("val", trained_on)
    frames = [frame.resized(size) for frame in records.frames("val", CHECK_FRAMES, unseen or None)]
    if not unseen:
        logger.warning("The files are only checked for agreement with Keras, and get no mIoU.")
        frames = [_unlabelled(frame) for frame in frames]
    left_out = records.splits["val"] - len(unseen) if len(trained_on) else None
    return frames, {"source": "val", "frames": len(frames), "trained_frames": left_out}


def _unlabelled(frame: Frame) -> Frame:
    return replace(frame, labels=np.full_like(frame.labels, VOID))
