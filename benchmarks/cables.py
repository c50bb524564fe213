"""Fine-tune on a few rooms with cables drawn on their floors, and score the cables in other rooms.

python benchmarks/cables.py NYUV2_RECORDS OUT [--init msfnet-fast.nyuv2] [--frames 20] [--strokes]

The cables are 5 pixels wide, of several colours, and absent from the depth. Training and validation rooms come from
the train split, and the scored ones from the test split.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import results
from commands import deployed_scores, train, write_frames
from few_labels import strokes_of
from scipy.interpolate import CubicSpline

from keras_msf.core import VOID, Array, Frame
from keras_msf.data.prepare.preparing import prepare
from keras_msf.data.records.store import Records

CLASSES = ("other", "floor", "cable")
COLOURS = [(20, 20, 20), (235, 235, 230), (128, 128, 128), (230, 110, 20), (30, 60, 180), (220, 200, 40), (180, 30, 30)]
WIDTH, CABLES_A_FRAME, MIN_FLOOR = 5, 2, 0.12
VALIDATION_FRAMES, TEST_FRAMES = 5, 60


def cable_on(floor: Array, random: np.random.Generator) -> Array:
    """Return a smooth curve through four points of the floor, as each pixel's coverage. Furniture hides it."""
    places = np.argwhere(floor)[:, ::-1]
    knots = places[random.choice(len(places), 4)]
    curve = CubicSpline(range(4), knots[np.argsort(knots[:, 0])])(np.linspace(0, 3, 200))
    # Drawn four times as large, since OpenCV's thick lines come out wider than asked.
    large = cv2.polylines(
        np.zeros(4 * np.array(floor.shape), np.uint8), [(4 * curve).astype(np.int32)], False, 255, 4 * WIDTH - 1
    )
    return cv2.resize(large, floor.shape[::-1], interpolation=cv2.INTER_AREA) / 255 * floor


def with_cables(records: Records, split: str, random: np.random.Generator) -> Iterator[Frame]:
    for frame in records.frames(split, indices=random.permutation(records.splits[split]).tolist()):
        floor = frame.labels == records.classes.names.index("floor")
        if floor.mean() < MIN_FLOOR:
            continue
        rgb, labels = frame.rgb, np.where(frame.labels == VOID, VOID, floor).astype(np.uint8)
        for _ in range(CABLES_A_FRAME):
            coverage = cable_on(floor, random)[..., None]
            rgb = rgb * (1 - coverage) + coverage * COLOURS[random.integers(len(COLOURS))]
            labels[coverage[..., 0] > 0.5] = CLASSES.index("cable")
        yield Frame(frame.name, rgb.round().astype(np.uint8), frame.depth, labels)


def write_dataset(source: Records, folder: Path, train_frames: int, strokes: bool) -> None:
    random = np.random.default_rng(0)
    seen, unseen = with_cables(source, "train", random), with_cables(source, "test", random)
    if strokes:
        seen = (replace(frame, labels=strokes_of(frame.labels, np.random.default_rng(0))) for frame in seen)
    splits = {"train": (seen, train_frames), "val": (seen, VALIDATION_FRAMES), "test": (unseen, TEST_FRAMES)}
    write_frames(folder, CLASSES, {split: islice(*frames) for split, frames in splits.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("records", type=Records)
    parser.add_argument("out", type=Path)
    parser.add_argument("--init", default="msfnet-fast.nyuv2")
    parser.add_argument("--frames", type=int, default=20)
    parser.add_argument("--strokes", action="store_true", help="label them as few_labels.py does")
    arguments = parser.parse_args()
    write_dataset(arguments.records, arguments.out / "frames", arguments.frames, arguments.strokes)
    records = prepare(arguments.out / "frames", arguments.out / "records", "mm")
    train(records, arguments.out / "run", "--init", arguments.init)
    scores = deployed_scores(arguments.out / "run", records)
    labels = f"{'strokes' if arguments.strokes else 'masks'} on {arguments.frames} frames"
    results.print_row(labels, **{name: round(100 * iou, 1) for name, iou in scores["class_iou"].items()})


if __name__ == "__main__":
    main()
