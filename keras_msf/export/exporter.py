"""`msf export`: write everything to one side, check it, then put it in place."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_msf.core import presets, runs, storage
from keras_msf.core.classes import VOID
from keras_msf.core.errors import InputError
from keras_msf.core.frame import Array, Frame, Size
from keras_msf.core.logs import logger
from keras_msf.data.records.store import Records
from keras_msf.data.rooms import render_room
from keras_msf.export import directory, verification
from keras_msf.export.directory import FLOAT_FILE, INT8_FILE
from keras_msf.export.saved_model import write_saved_model
from keras_msf.export.tflite import TFLiteWriter
from keras_msf.export.warm_up import write_warm_up
from keras_msf.models import SegmentationNetwork
from keras_msf.models.backbones.vit import whole_patches
from keras_msf.models.network import float32_policy
from keras_msf.models.networks.msfnet_vit import ViTNetwork
from keras_msf.models.trained_frames import load_model
from keras_msf.runtime.backends.saved_model import SavedModelBackend
from keras_msf.runtime.backends.signature import require_tensorflow_backend
from keras_msf.runtime.backends.versions import SAVED_MODEL_FOLDER
from keras_msf.runtime.segmenter import Segmenter

CALIBRATION_FRAMES, CHECK_FRAMES, RENDERED_FRAMES = 32, 48, 4


def _remembered_records(model: Path, network: SegmentationNetwork) -> Records | None:
    """They may have grown since, if the model knows which frames it trained on."""
    description = runs.read_description(runs.keras_file(model).parent)
    if description is None:
        return None
    with suppress(InputError):
        records = Records(description["records"])
        records.check_can_train()
        records.check_fits(network.info)
        if records.manifest.fingerprint == description["records_fingerprint"]:
            return records
        if len(records.unseen("train", network.trained_on)) < records.splits["train"]:
            return records
    logger.info(f"{description['records']} no longer holds the records that this run was trained on.")
    return None


def _check_frames(records: Records | None, trained_on: Array, camera: Size) -> tuple[list[Frame], dict[str, Any]]:
    """Return the frames to check on, and what they are. Those that cannot give a true score lose their labels."""
    if not records:
        frames, source = [render_room(seed, camera) for seed in range(RENDERED_FRAMES)], {"source": "rendered rooms"}
        return _without_labels(frames), source | {"frames": len(frames)}
    unseen = records.scorable("val", trained_on)
    frames = [frame.resized(camera) for frame in records.frames("val", CHECK_FRAMES, unseen or None)]
    left_out = records.splits["val"] - len(unseen) if len(trained_on) else None
    described = {"source": "val", "frames": len(frames), "trained_frames": left_out}
    if not unseen:
        logger.info("The files are checked for agreement with Keras alone, and get no mIoU.")
    return frames if unseen else _without_labels(frames), described


def _without_labels(frames: list[Frame]) -> list[Frame]:
    return [replace(frame, labels=np.full_like(frame.labels, VOID)) for frame in frames]


@contextmanager
def _reporting_failed_writes(folder: Path) -> Iterator[None]:
    try:
        with storage.writing(folder, "export again; its earlier files are unchanged"):
            try:
                yield
            except tf.errors.OpError as error:
                # TensorFlow gives the system's error as text, and under several types.
                codes = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)
                if code := next((code for code in codes if os.strerror(code) in error.message), None):
                    raise OSError(code, os.strerror(code)) from error
                raise
    except tf.errors.ResourceExhaustedError as error:
        raise InputError("The export ran out of memory. Give a smaller --frame-size.") from error


def _write_files(network: SegmentationNetwork, records: Records | None, camera: Size, staging: Path) -> list[str]:
    folded = network.folded()
    logger.info("Writing the SavedModel.")
    write_saved_model(folded, staging / SAVED_MODEL_FOLDER)
    logger.info(f"Converting to TFLite for {camera} frames.")
    writer = TFLiteWriter(folded, camera, staging / "fixed_size")
    writer.write_float(staging / FLOAT_FILE)
    if isinstance(network, ViTNetwork):
        writer.write_dynamic_int8(staging / INT8_FILE)
        if records is None:
            logger.info("There are no records at hand, so checks use rendered rooms and give no mIoU. Give --records.")
        return [SAVED_MODEL_FOLDER, FLOAT_FILE, INT8_FILE]
    if records is None:
        logger.info("There are no records at hand, so int8 is skipped and checks use rendered rooms. Give --records.")
        return [SAVED_MODEL_FOLDER, FLOAT_FILE]
    calibration = list(records.frames("train", CALIBRATION_FRAMES))
    logger.info(f"Calibrating int8 on {len(calibration)} training frames.")
    writer.write_int8(staging / INT8_FILE, calibration)
    return [SAVED_MODEL_FOLDER, FLOAT_FILE, INT8_FILE]


def _verify(
    network: SegmentationNetwork, staging: Path, names: list[str], frames: list[Frame], max_int8_loss: float
) -> dict[str, dict[str, float]]:
    reference = Segmenter(network)
    checks = verification.compare(reference, {name: Segmenter(staging / name) for name in names}, frames, len(frames))
    for name, check in checks.items():
        if name != INT8_FILE:
            verification.require_agreement(name, check["agreement"])
        elif "miou_loss" in check:
            verification.require_small_loss(name, check["miou_loss"], max_int8_loss)
        else:
            verification.require_agreement(name, check["agreement"], verification.MIN_INT8_AGREEMENT)
    saved_model = SavedModelBackend(staging / SAVED_MODEL_FOLDER)
    verification.require_same_signatures(saved_model, frames[0])
    write_warm_up(staging / SAVED_MODEL_FOLDER, saved_model, Size.of(frames[0].rgb))
    return checks


def export_model(
    model: SegmentationNetwork | str | os.PathLike[str],
    out: str | os.PathLike[str],
    records: Records | str | os.PathLike[str] | None = None,
    frame_size: tuple[int, int] | None = None,
    max_int8_loss: float = 2.0,
    size: tuple[int, int] | None = None,
) -> dict[str, Any]:
    """Export a network, preset, run directory or `.keras` file, and return the contents of `export.json`.

    `frame_size` is the camera's (width, height), for TFLite. `max_int8_loss` is in mIoU points. `size`
    gives the network another working size.
    """
    require_tensorflow_backend()
    folder = Path(out)
    directory.check_folder(folder)
    preset = presets.find(model)
    data = records if records is None or isinstance(records, Records) else Records(records)
    with float32_policy():
        network = model if isinstance(model, SegmentationNetwork) else load_model(model, compile=False)
    if data is None and not (preset or isinstance(model, SegmentationNetwork)):
        data = _remembered_records(Path(model), network)
    if size:
        network = network.clone(whole_patches(*size) if isinstance(network, ViTNetwork) else size)
        logger.info(f"The network will work at {network.size}.")
    if data:
        data.check_split("val")
        data.check_fits(network.info)
    elif not isinstance(network, ViTNetwork):
        directory.check_int8_can_be_absent(folder)
    usual_size = data.frame_size if data else preset.description["frame_size"] if preset else network.size
    camera = Size(*(frame_size or usual_size)).within_limit()

    storage.remove_staging_folders(folder)
    with _reporting_failed_writes(folder), storage.staging_folder(folder) as staging:
        names = _write_files(network, data, camera, staging)
        frames, checked_on = _check_frames(data, network.trained_on, camera)
        with verification.exact_float32():
            checks = _verify(network, staging, names, frames, max_int8_loss)
        report = {
            "format_version": directory.FORMAT_VERSION,
            "model": network.info.to_json(),
            "frame_size": camera._asdict(),
            "checked_on": checked_on,
            "files": checks,
        }
        directory.put_in_place(staging, folder, report)
    return report
