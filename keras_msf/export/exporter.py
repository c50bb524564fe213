"""Writing every target to a staging folder, checking the files, and then moving them into place."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_msf.core import Frame, InputError, Size, logger, presets, storage
from keras_msf.data.records.store import Records
from keras_msf.export import directory, verification
from keras_msf.export.frames import CALIBRATION_FRAMES, check_records, frames_to_check, records_of_run
from keras_msf.export.graph import NetworkBackend, float32_network
from keras_msf.export.report import FORMAT_VERSION
from keras_msf.export.targets.base import ExportJob, ExportTarget
from keras_msf.models import Quantization, SegmentationNetwork


@contextmanager
def _reporting_failed_writes(folder: Path) -> Iterator[None]:
    with storage.writing(folder, "export again; its earlier files are unchanged"):
        try:
            yield
        except tf.errors.OpError as error:
            # TensorFlow gives the system's error as text, and under several exception types.
            for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES):
                if os.strerror(code) in error.message:
                    raise OSError(code, os.strerror(code)) from error
            if isinstance(error, tf.errors.ResourceExhaustedError):
                raise InputError("The export ran out of memory. Give a smaller `frame_size=`.") from error
            raise


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Newer GPUs round float32 products to 10 bits by default, and would disagree with TFLite on the CPU."""
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)


def _verify(
    network: SegmentationNetwork, targets: dict[str, ExportTarget], folder: Path, frames: list[Frame], max_loss: float
) -> dict[str, dict[str, Any]]:
    backends = {name: target.open(folder / name, delegate=target.checked_with) for name, target in targets.items()}
    checks: dict[str, dict[str, Any]] = verification.compare(NetworkBackend(network), backends, frames, len(frames))
    for name, check in checks.items():
        if targets[name].quantized and "miou_loss" in check:
            verification.require_small_loss(name, check["miou_loss"], max_loss)
        else:
            verification.require_agreement(name, check["agreement"], targets[name].min_agreement)
        if runtime := targets[name].min_runtime(folder / name):
            check["min_runtime"] = runtime
    return checks


def export_model(
    model: SegmentationNetwork | str | os.PathLike[str],
    out: str | os.PathLike[str],
    records: Records | str | os.PathLike[str] | None = None,
    frame_size: tuple[int, int] | None = None,
    max_int8_loss: float = 2.0,
    size: tuple[int, int] | None = None,
    onnx: bool = False,
    npu: bool = False,
    compat: bool = False,
) -> dict[str, Any]:
    """Write a SavedModel and float and int8 TFLite files, each checked against the Keras model.

    If a file fails its check, nothing is written and `InputError` is raised.

    Args:
        model: A network, a preset, a run directory or a `.keras` file.
        out: The export directory. Each export adds a SavedModel version, and moves other files that differ to
            `earlier/`. Any optional format that it holds is written again.
        records: Records or their folder, by default those that a run was trained on. Train frames calibrate int8,
            and val frames check the files. Without records the checks use rendered rooms, and a network that needs
            calibration gets no int8 file.
        frame_size: The camera's (width, height), which the TFLite and ONNX files take. By default, the records'.
        max_int8_loss: The most mIoU points that int8 may lose.
        size: Another working (width, height), rounded to one that the network accepts. Smaller is faster.
        onnx: Also write float and int8 ONNX files. It needs the `onnx` extra.
        npu: Also write a TFLite file with no float tensors, of a convolutional network. It needs records.
        compat: Also write an int8 file that tflite-runtime 2.14 loads.

    Returns:
        The contents of `export.json`. Its `files` give each file's `agreement` with Keras and, with records, its
        `miou` and `miou_loss`, all as fractions. `min_runtime` is the oldest runtime that loads it.

    Example:
        >>> report = msf.export_model(model, "export", frame_size=(64, 48))
        >>> list(report["files"])[:2]
        ['saved_model/1', 'model.tflite']
    """
    folder = Path(out)
    directory.check_folder(folder)
    data = records if records is None or isinstance(records, Records) else Records(records)
    network, preset = float32_network(model), presets.find(model)
    if data is None and not (preset or isinstance(model, SegmentationNetwork)):
        data = records_of_run(Path(model), network.info, network.trained_on)
    if size:
        network = network.clone(network.valid_size(*size))
        logger.info(f"The working size is {network.size}.")
    default_size = preset.description["frame_size"] if preset else network.size
    camera = Size(*(frame_size or (data.frame_size if data else default_size))).within_limit()

    needs_calibration = network.quantization is Quantization.STATIC
    skips_int8 = needs_calibration and not data
    if skips_int8 and (npu or compat):
        raise InputError(f"{network.info.network} needs frames to calibrate int8 on. Give `records=`.")
    chosen = directory.chosen_targets(folder, network.info, onnx=onnx, npu=npu, compat=compat)
    targets = {target.file_name: target for target in chosen if not (target.quantized and skips_int8)}
    directory.check_no_stale_files(folder, targets)
    if data:
        data = check_records(data, network.info)
    else:
        effect = "int8 is skipped" if skips_int8 else "the files get no mIoU"
        logger.warning(f"There are no records, so {effect} and the checks use rendered rooms. Give `records=`.")
    frames, checked_on = frames_to_check(data, network.known_frames, camera)
    calibration = list(data.frames("train", CALIBRATION_FRAMES)) if data and needs_calibration else []

    storage.remove_staging_folders(folder)
    with _reporting_failed_writes(folder), _without_tf32(), storage.staging_folder(folder) as staging:
        logger.info(f"Exporting for {camera} frames.")
        job = ExportJob(network.folded(), camera, calibration, frames[0], staging)
        for name, target in targets.items():
            logger.info(f"Writing {name}.")
            target.write(job, staging / name)
        # The converters' copies of the weights need not stay beside the open files'.
        del job
        report = {
            "format_version": FORMAT_VERSION,
            "model": network.info.to_json(),
            "frame_size": camera._asdict(),
            "checked_on": checked_on,
            "files": _verify(network, targets, staging, frames, max_int8_loss),
        }
        directory.put_in_place(staging, folder, report)
    return report
