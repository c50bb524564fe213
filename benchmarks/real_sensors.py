"""Score a model on unchanged frames and with simulated sensor faults, which differ from training's augmentation.

python benchmarks/real_sensors.py MODEL RECORDS [--split S]
"""

import argparse
from collections.abc import Iterator

import cv2
import numpy as np
import results

from keras_msf.core import progress
from keras_msf.core.frame import Array
from keras_msf.core.scores import Confusion
from keras_msf.data.records.store import Records
from keras_msf.runtime.segmenter import Segmenter


def with_holes(rgb: Array, depth: Array, random: np.random.Generator) -> Array:
    """Lose depth as a stereo camera does: beside edges, on dark or blown-out surfaces, far away and in a side band."""
    step = cv2.morphologyEx(depth, cv2.MORPH_GRADIENT, np.ones((3, 9), np.uint8))
    grey = cv2.blur(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), (7, 7))
    holes = (step > 0.08 * depth) | (grey < 25) | (grey > 250) | (depth > 6)
    holes[:, : depth.shape[1] // 16] = True
    # Its error grows with the square of the distance: 1 cm at 2 m.
    noise = cv2.resize(random.standard_normal((60, 80), np.float32), depth.shape[::-1])
    return np.where(holes, 0, depth + 0.0025 * depth**2 * noise).astype(np.float32)


def in_poor_light(rgb: Array, random: np.random.Generator) -> Array:
    """A tenth of the light, with shot noise."""
    electrons = 200 * (rgb.astype(np.float32) / 255) ** 2.2
    electrons += np.sqrt(electrons) * random.standard_normal(rgb.shape, np.float32)
    return (255 * (electrons.clip(0) / 2000) ** (1 / 2.2)).astype(np.uint8)


def conditions(rgb: Array, depth: Array, random: np.random.Generator) -> Iterator[tuple[str, Array, Array]]:
    yield "unchanged", rgb, depth
    yield "depth with noise and holes", rgb, with_holes(rgb, depth, random)
    yield "no depth", rgb, np.zeros_like(depth)
    for scale in (0.7, 1.4):
        yield f"depth times {scale}", rgb, depth * np.float32(scale)
    yield "a tenth of the light, with shot noise", in_poor_light(rgb, random), depth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("records", type=Records)
    parser.add_argument("--split", default="test")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    records, segmenter = arguments.records, Segmenter(arguments.model, threads=arguments.threads)
    random, count = np.random.default_rng(0), records.splits[arguments.split]
    scores: dict[str, Confusion] = {}
    missing: dict[str, float] = {}
    for frame in progress.track(records.frames(arguments.split), "Scoring", count):
        for name, rgb, depth in conditions(frame.rgb, frame.depth, random):
            scores.setdefault(name, Confusion(len(records.classes))).add(
                frame.labels, segmenter.label(rgb, depth).labels
            )
            missing[name] = missing.get(name, 0) + np.mean(depth == 0) / count
    for name, score in scores.items():
        miou, accuracy = round(100 * score.miou, 1), round(100 * score.pixel_accuracy, 1)
        results.print_row(name, miou=miou, pixel_accuracy=accuracy, holes=round(100 * missing[name]))


if __name__ == "__main__":
    main()
