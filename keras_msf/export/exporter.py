"""`msf export`: write everything to one side, check it, then put it in place."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_msf import presets, progress, runs, storage
from keras_msf.data.records import Records
from keras_msf.data.rooms import render_room
from keras_msf.export import verification
from keras_msf.export.saved_model import write_saved_model
from keras_msf.export.tflite import TFLiteWriter
from keras_msf.frames.classes import VOID
from keras_msf.frames.errors import InputError
from keras_msf.frames.frame import Frame, Size
from keras_msf.inference.backends.saved_model import SavedModelBackend
from keras_msf.inference.segmenter import Segmenter
from keras_msf.inference.versions import SAVED_MODEL_FOLDER, check_saved_model_path, versions_in
from keras_msf.models import SegmentationNetwork
from keras_msf.models.dinov2 import whole_patches
from keras_msf.models.loading import load_model
from keras_msf.models.msfnet_dino import DinoNetwork
from keras_msf.models.network import float32_policy

FORMAT_VERSION = 1
REPORT, FLOAT_FILE, INT8_FILE = "export.json", "model.tflite", "model_int8.tflite"
CALIBRATION_FRAMES, CHECK_FRAMES, RENDERED_FRAMES = 32, 48, 4


def _remembered_records(model: Path) -> Records | None:
    description = runs.read_description(runs.keras_file(model).parent)
    if description is None:
        return None
    with suppress(InputError):
        records = Records(description["records"])
        if records.manifest.fingerprint == description["records_fingerprint"]:
            return records
    progress.say(f"{description['records']} no longer holds the records that this run was trained on.")
    return None


def _check_frames(records: Records | None, size: Size) -> list[Frame]:
    if records:
        return [frame.resized(size) for frame in records.frames("val", CHECK_FRAMES)]
    # Rooms have other classes than the model, so they test agreement and give no score.
    rooms = (render_room(seed, size) for seed in range(RENDERED_FRAMES))
    return [replace(room, labels=np.full_like(room.labels, VOID)) for room in rooms]


def _write_files(network: SegmentationNetwork, records: Records | None, size: Size, staging: Path) -> list[str]:
    folded = network.folded()
    progress.say("Writing the SavedModel.")
    write_saved_model(folded, staging / SAVED_MODEL_FOLDER)
    progress.say(f"Converting to TFLite for {size} frames.")
    writer = TFLiteWriter(folded, size, staging / "fixed_size")
    writer.write_float(staging / FLOAT_FILE)
    if isinstance(network, DinoNetwork):
        writer.write_dynamic_int8(staging / INT8_FILE)
        if records is None:
            progress.say("There are no records at hand, so checks use rendered rooms and give no mIoU. Give --records.")
        return [SAVED_MODEL_FOLDER, FLOAT_FILE, INT8_FILE]
    if records is None:
        progress.say("There are no records at hand, so int8 is skipped and checks use rendered rooms. Give --records.")
        return [SAVED_MODEL_FOLDER, FLOAT_FILE]
    calibration = list(records.frames("train", CALIBRATION_FRAMES))
    progress.say(f"Calibrating int8 on {len(calibration)} training frames.")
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
            verification.require_agreement(name, check["agreement"], verification.LEAST_INT8_AGREEMENT)
    encoded = verification.encoded_agreement(reference, SavedModelBackend(staging / SAVED_MODEL_FOLDER), frames[0])
    verification.require_agreement("The encoded signature", encoded)
    return checks


def _put_in_place(staging: Path, out: Path) -> str:
    """Return the new SavedModel version's path within `out`."""
    base = out / SAVED_MODEL_FOLDER
    base.mkdir(exist_ok=True)
    version = (staging / SAVED_MODEL_FOLDER).rename(base / str(max(versions_in(base), default=0) + 1))
    (staging / FLOAT_FILE).replace(out / FLOAT_FILE)
    if (staging / INT8_FILE).exists():
        (staging / INT8_FILE).replace(out / INT8_FILE)
    return version.relative_to(out).as_posix()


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
    folder = Path(out)
    check_saved_model_path(folder)
    storage.check_output_folder(folder, REPORT)
    preset = presets.find(model)
    if records is not None:
        data: Records | None = records if isinstance(records, Records) else Records(records)
    else:
        data = None if preset or isinstance(model, SegmentationNetwork) else _remembered_records(Path(model))
    with float32_policy():
        network = model if isinstance(model, SegmentationNetwork) else load_model(model, compile=False)
    if size:
        network = network.clone(whole_patches(*size) if isinstance(network, DinoNetwork) else size)
        progress.say(f"The network will work at {network.size}.")
    if data:
        data.check_fits(network.info)
    elif (folder / INT8_FILE).exists() and not isinstance(network, DinoNetwork):
        raise verification.ExportError(
            f"Without records, {folder / INT8_FILE} would be left from another model. Give --records, or remove it."
        )
    usual_size = data.frame_size if data else preset.description["frame_size"] if preset else network.size
    camera = Size(*(frame_size or usual_size)).within_limit()

    with storage.staging_folder(folder) as staging:
        names = _write_files(network, data, camera, staging)
        frames = _check_frames(data, camera)
        checks = _verify(network, staging, names, frames, max_int8_loss)
        version = _put_in_place(staging, folder)
    report = {
        "format_version": FORMAT_VERSION,
        "model": network.info.to_json(),
        "frame_size": camera._asdict(),
        "checked_on": {"source": "val" if data else "rendered rooms", "frames": len(frames)},
        "files": {version if name == SAVED_MODEL_FOLDER else name: check for name, check in checks.items()},
    }
    storage.write_json(folder / REPORT, report)
    return report
