"""A run's history as a table, TensorBoard logs and curves, and its sample predictions."""

import csv
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from keras_msf.core import Frame, runs, storage
from keras_msf.imaging import drawing
from keras_msf.imaging.encoding import encode_png
from keras_msf.models import SegmentationNetwork

History = list[dict[str, float]]
_COUNTERS = ("epoch", "steps", "seconds")


def _write_table(path: Path, history: History) -> None:
    with storage.replacing(path) as temporary, temporary.open("w", newline="") as file:
        writer = csv.DictWriter(file, dict.fromkeys(key for row in history for key in row))
        writer.writeheader()
        writer.writerows(history)


def _write_events(folder: Path, history: History, started: float) -> None:
    """Write all rows again, with TensorBoard's record writer.

    Its event writer would open a new file at each start, and repeat the rows of a run that lost some steps.
    """
    for name, prefix in (("train", ""), ("validation", "val_")):
        (folder / name).mkdir(parents=True, exist_ok=True)
        # In place, because TensorBoard keeps the file open. The same rows give the same bytes, so it only grows.
        with (folder / name / "events.out.tfevents.msf").open("wb") as file:
            writer = RecordWriter(file)
            writer.write(Event(wall_time=started, file_version="brain.Event:2").SerializeToString())
            for row in history:
                event = Event(wall_time=started + row["seconds"], step=int(row["steps"]))
                for key, value in row.items():
                    if key not in _COUNTERS and key.startswith("val_") == bool(prefix):
                        event.summary.value.add(tag=key.removeprefix(prefix), simple_value=value)
                writer.write(event.SerializeToString())


def _draw_curves(path: Path, history: History) -> None:
    figure = Figure(figsize=(9, 3.2))
    figure.subplots_adjust(0.07, 0.16, 0.98, 0.9)
    for axes, key, title in zip(figure.subplots(1, 2), ("loss", "miou"), ("Loss", "mIoU"), strict=True):
        for name, column in (("train", key), ("validation", f"val_{key}")):
            axes.plot([row["epoch"] for row in history], [row.get(column, np.nan) for row in history], ".-", label=name)
        axes.set(title=title, xlabel="epoch")
        axes.legend()
    with storage.replacing(path) as temporary:
        figure.savefig(temporary)


def write_history(run: Path, history: History, started: float) -> None:
    _write_table(run / runs.HISTORY, history)
    _write_events(run / runs.LOGS, history, started)
    _draw_curves(run / runs.CURVES, history)


def draw_samples(path: Path, network: SegmentationNetwork, frames: Iterable[Frame]) -> None:
    """Draw a row for each frame: colour, truth and prediction."""
    rows = []
    for frame in (frame.resized(network.size) for frame in frames):
        predicted = network.predict_on_batch({name: plane[None] for name, plane in frame.inputs.items()})[0].argmax(-1)
        overlays = (
            drawing.with_legend(drawing.overlay(frame.rgb, labels, network.classes), labels, network.classes)
            for labels in (frame.labels, predicted)
        )
        rows.append(np.hstack([frame.rgb, *overlays]))
    storage.write_bytes(path, encode_png(np.vstack(rows)))
