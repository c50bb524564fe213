"""`msf demo`: the whole path, on rendered rooms."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_msf.core import Size, logger, runs, storage
from keras_msf.data.prepare.preparing import prepare
from keras_msf.data.records.store import Records
from keras_msf.data.rooms import render_rooms
from keras_msf.evaluation.scores import evaluate
from keras_msf.export.exporter import export_model
from keras_msf.export.targets.tflite import INT8_FILE
from keras_msf.imaging import drawing
from keras_msf.imaging.encoding import encode_png
from keras_msf.runtime.prediction import predict
from keras_msf.runtime.segmenter import Segmenter
from keras_msf.serving.server import Server
from keras_msf.sources.images import find_images
from keras_msf.sources.stream import Request
from keras_msf.training.recipes.planning import plan_run
from keras_msf.training.trainer import train

PICTURE = "comparison.png"
_WORKING_SIZE = Size(96, 72)
_ROOMS_SHOWN = 6


def _draw_comparison(segmenter: Segmenter, records: Records, path: Path) -> None:
    rows = []
    for frame in records.frames("test", _ROOMS_SHOWN):
        maps = frame.labels, segmenter(frame.rgb, frame.depth).labels
        coloured = (drawing.colour_labels(labels, records.classes) for labels in maps)
        rows.append(np.hstack([frame.rgb, drawing.colour_depth(np.asarray(frame.depth)), *coloured]))
    storage.write_bytes(path, encode_png(np.vstack(rows)))


def run_demo(out: Path, epochs: int) -> dict[str, float]:
    """Run every step in `out`, and return each export's mIoU. A second call continues from what the first left."""
    storage.write_bytes(out / runs.DEMO_MARKER, b"")
    rooms, run, export = out / "rooms", out / "run", out / "export"

    logger.info("1/4 Rendering rooms and writing TFRecords")
    if not rooms.exists():
        render_rooms(rooms)
    records = prepare(rooms, out / "records", depth_unit="mm")

    logger.info("2/4 Training MSFNet from scratch")
    settings: dict[str, Any] = {"size": _WORKING_SIZE, "weights": "none", "batch_size": 8, "epochs": epochs}
    train(records, run, plan_run(records, run, has_gpu=False, model="msfnet", **settings))

    logger.info("3/4 Exporting")
    export_model(run, export)

    logger.info("4/4 Serving and predicting")
    on_device = Segmenter(export / INT8_FILE)
    stream = find_images(str(rooms / "rgb"), Request(on_device.info.depth, depth=str(rooms / "depth"), depth_unit="mm"))
    predict(
        lambda: on_device,
        replace(stream, frames=list(stream.frames)[-_ROOMS_SHOWN:], length=_ROOMS_SHOWN),
        out / "predictions",
    )
    with Server(export, port=0) as server:
        served = Segmenter(server.url)
        _draw_comparison(served, records, out / PICTURE)
        models = {"SavedModel over gRPC": served, "int8 TFLite": on_device}
        return {name: evaluate(model, records)["miou"] for name, model in models.items()}
