"""How much to label: fine-tune the indoor preset on a few of CamVid's frames, and score it on all the test frames.

python benchmarks/few_labels.py CAMVID_RECORDS OUT FRAMES... [--init msfnet-fast.nyuv2] [--kinds strokes] [--again 5]

Each number of frames is trained twice: on whole masks, and on two strokes 3 pixels wide for each class in view. Five
validation frames are labelled in the same way. `--again N` instead times a second run after N more frames.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import results
from commands import train, write_frames

import keras_msf as msf
from keras_msf.core import VOID, Array, Frame
from keras_msf.data.records.store import Records

KINDS = ("masks", "strokes")
STROKES, STROKE_WIDTH, MAX_STROKE_LENGTH = 2, 3, 120
MIN_PIXELS_IN_VIEW, VALIDATION_FRAMES = 30, 5


def strokes_of(labels: Array, random: np.random.Generator) -> Array:
    """Keep two straight strokes of each class. Each joins two random points of one region, and is void outside it."""
    drawn = np.full_like(labels, VOID)
    for class_id in np.flatnonzero(np.bincount(labels[labels != VOID]) >= MIN_PIXELS_IN_VIEW):
        _, regions = cv2.connectedComponents((labels == class_id).astype(np.uint8))
        for start in random.choice(np.argwhere(regions), STROKES):
            region = regions == regions[tuple(start)]
            places = np.argwhere(region)
            end = random.choice(places[np.linalg.norm(places - start, axis=1) <= MAX_STROKE_LENGTH])
            line = cv2.line(np.zeros_like(labels), start[::-1].tolist(), end[::-1].tolist(), 1)
            drawn[region & (cv2.dilate(line, np.ones((STROKE_WIDTH,) * 2, np.uint8)) > 0)] = class_id
    return drawn


def labelled(source: Records, split: str, indices: Array, kind: str) -> list[Frame]:
    frames = zip(indices, source.frames(split, indices=indices.tolist()), strict=True)
    return [
        Frame(frame.name, frame.rgb, None, strokes_of(frame.labels, np.random.default_rng(index)))
        if kind == "strokes"
        else frame
        for index, frame in frames
    ]


def evenly(count: int, total: int) -> Array:
    return (2 * np.arange(count) + 1) * total // (2 * count)


def few_records(source: Records, out: Path, indices: Array, kind: str) -> Records:
    val = labelled(source, "val", evenly(VALIDATION_FRAMES, source.splits["val"]), kind)
    write_frames(out / "frames", source.classes, {"train": labelled(source, "train", indices, kind), "val": val})
    return msf.prepare(out / "frames", out / "records")


def test_miou(run: Path, source: Records) -> float:
    return round(100 * msf.evaluate(run, source, "test")["miou"], 1)


def compare_kinds(source: Records, out: Path, count: int, init: str, kinds: list[str]) -> None:
    scores, indices = {}, evenly(count, source.splits["train"])
    for kind in kinds:
        train(few_records(source, out / kind, indices, kind), out / kind / "run", "--init", init)
        scores[kind] = test_miou(out / kind / "run", source)
    ratio = {"ratio": round(100 * scores["strokes"] / scores["masks"])} if len(scores) == len(KINDS) else {}
    results.print_row(str(count), **scores, **ratio)


def train_again(source: Records, out: Path, count: int, more: int, init: str) -> None:
    first = evenly(count, source.splits["train"])
    others = np.setdiff1d(np.arange(source.splits["train"]), first)
    rounds = {"first": (first, init), "second": (np.union1d(first, others[evenly(more, len(others))]), out / "first")}
    for name, (indices, start) in rounds.items():
        seconds = train(
            few_records(source, out, indices, "masks"), out / name, "--init", start, "--cache", out / "cache"
        )
        results.print_row(name, frames=len(indices), seconds=round(seconds), miou=test_miou(out / name, source))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("records", type=Records)
    parser.add_argument("out", type=Path)
    parser.add_argument("frames", type=int, nargs="+")
    parser.add_argument("--init", default="msfnet-fast.nyuv2")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--again", type=int)
    arguments = parser.parse_args()
    for count in arguments.frames:
        if arguments.again:
            train_again(arguments.records, arguments.out / f"again-{count}", count, arguments.again, arguments.init)
        else:
            compare_kinds(arguments.records, arguments.out / str(count), count, arguments.init, arguments.kinds)


if __name__ == "__main__":
    main()
