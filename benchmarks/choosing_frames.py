"""Compare the frames that `msf sample` chooses with evenly spaced ones, by what a linear probe learns from them.

python benchmarks/choosing_frames.py RECORDS [--split val] [--draws N] [--cache FILE.npz]

The train frames, in order, become a recording with long stops and bursts of motion blur. A ridge classifier on
DINOv2-S features is fitted to the chosen frames' labels, and scored on another split.
"""

import argparse
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import results

from keras_msf.core import Array, Size, resize_nearest, resize_smooth
from keras_msf.core.scores import Confusion
from keras_msf.data.records.store import Records
from keras_msf.imaging.folders import natural_order
from keras_msf.labelling.appearance import Appearance
from keras_msf.labelling.choosing import Chooser

SIZE, PATCH, CHANNELS = Size(308, 224), 14, 384
STOPS, STOPPED_FRACTION, BLURRED_FRACTION, BURST_FRAMES = 6, 2 / 3, 0.25, 3
RIDGE = 0.01
COUNTS, ROUND_FRAMES = (5, 10, 20, 40), 10
Features = Mapping[str, Array]
Recording = list[tuple[int, Appearance]]
"""Each frame's index into the train features, and its appearance."""


def blurred(rgb: Array, seed: int) -> Array:
    """Smear a frame along a line of 2 to 5% of its width."""
    random = np.random.default_rng(seed)
    radius, angle = round(rgb.shape[1] * random.uniform(0.01, 0.025)), random.uniform(0, np.pi)
    x, y = round(radius * np.cos(angle)), round(radius * np.sin(angle))
    kernel = np.zeros((2 * radius + 1, 2 * radius + 1), np.float32)
    cv2.line(kernel, (radius - x, radius - y), (radius + x, radius + y), [1])
    return cv2.filter2D(rgb, -1, kernel / kernel.sum())


def encode_records(records: Records) -> dict[str, Array]:
    """Return each split's tokens, and each patch's pixels by class. Train ends with a blurred copy of every frame."""
    from keras_msf import MSFNetFast
    from keras_msf.training.frozen_encoder import make_encoder

    encode = make_encoder(MSFNetFast(records.classes, SIZE, use_depth=False).folded(), exact=False)
    found = defaultdict(list)
    for split in ("train", "val", "test"):
        frames = sorted(records.frames(split), key=lambda frame: natural_order(frame.name))
        pairs = [(frame.rgb, frame.labels) for frame in frames]
        if split == "train":
            pairs += [(blurred(rgb, seed), labels) for seed, (rgb, labels) in enumerate(pairs)]
            found["rgb"] = [rgb for rgb, _ in pairs]
        for rgb, labels in pairs:
            tokens = encode({"rgb": resize_smooth(rgb, SIZE)})[..., -CHANNELS:]
            patches = resize_nearest(labels, SIZE).reshape(-1, PATCH, SIZE.width // PATCH, PATCH, 1)
            pixels = (patches == np.arange(len(records.classes))).sum((1, 3))
            found[f"{split}_tokens"].append(tokens.reshape(-1, CHANNELS).astype(np.float16))
            found[f"{split}_pixels"].append(pixels.reshape(-1, len(records.classes)).astype(np.float32))
    return {name: np.array(arrays) for name, arrays in found.items()}


def record(rgb: Array, random: np.random.Generator, has_stops: bool) -> Recording:
    """Drive through a random 80% of the frames. Every frame has sensor noise, flicker and up to a pixel of shake."""
    count = len(rgb) // 2
    route = np.flatnonzero(random.random(count) < 0.8)
    if has_stops:
        is_blurred = (random.random(len(route)) < BLURRED_FRACTION).repeat(BURST_FRAMES)[: len(route)]
        repeats, stops = np.ones(len(route), int), random.choice(np.flatnonzero(~is_blurred), STOPS, replace=False)
        stopped_frames = len(route) * STOPPED_FRACTION / (1 - STOPPED_FRACTION)
        repeats[stops] += (random.dirichlet(np.ones(STOPS)) * stopped_frames).astype(int)
        route = (route + count * is_blurred).repeat(repeats)
    height, width = rgb.shape[1] - 1, rgb.shape[2] - 1
    noises = random.normal(0, 2, (8, height, width, 3)).round().astype(np.int8)

    def appearance(index: int) -> Appearance:
        top, left = random.integers(0, 2, 2)
        shaken = rgb[index, top : top + height, left : left + width]
        gain, noise = random.uniform(0.97, 1.03), noises[random.integers(len(noises))]
        return Appearance.of(cv2.addWeighted(shaken, gain, noise, 1, 0, dtype=cv2.CV_8U))

    return [(index, appearance(index)) for index in route.tolist()]


class Probe:
    """Ridge regression from tokens to classes, with each class weighted by the inverse root of its pixels."""

    def __init__(self, features: Features, frames: Sequence[int]) -> None:
        self._features = features
        tokens = features["train_tokens"][frames].reshape(-1, CHANNELS)
        targets = features["train_pixels"][frames].reshape(len(tokens), -1)
        targets = targets / np.sqrt(np.maximum(targets.sum(0), 1))
        targets /= targets.sum()
        mean = targets.sum(1) @ tokens
        scaled = (tokens - mean) * np.sqrt(targets.sum(1, keepdims=True))
        covariance = scaled.T @ scaled
        penalty = RIDGE * covariance.diagonal().mean() * np.eye(CHANNELS, dtype=np.float32)
        self._kernel = np.linalg.solve(covariance + penalty, (tokens - mean).T @ targets)
        self._bias = targets.sum(0) - mean @ self._kernel

    def miou(self, split: str) -> float:
        classes = len(self._bias)
        predicted = (self._features[f"{split}_tokens"].reshape(-1, CHANNELS) @ self._kernel + self._bias).argmax(-1)
        confusion = Confusion(classes)
        for class_id, pixels in enumerate(self._features[f"{split}_pixels"].reshape(-1, classes).T):
            confusion.counts[class_id] = np.bincount(predicted, pixels, classes)
        return 100 * confusion.miou

    def uncertainty(self, frame: int) -> float:
        """Return the fraction of patches whose two best classes score nearly alike."""
        scores = np.sort(self._features["train_tokens"][frame] @ self._kernel + self._bias)
        return float(np.mean(scores[:, -1] - scores[:, -2] < 0.2))


def evenly_spaced(recording: Recording, count: int, phase: float) -> list[int]:
    return [recording[int((step + phase) * len(recording) / count)][0] for step in range(count)]


def chooser_for(recording: Recording, count: int, earlier: Sequence[int] = ()) -> Chooser[int]:
    chooser = Chooser[int](count, [dict(recording)[index] for index in earlier])
    for index, appearance in recording:
        chooser.add(appearance, partial(int, index))
    return chooser


def second_rounds(recording: Recording, first: list[int], probe: Probe) -> dict[str, list[int]]:
    """Every strategy chooses among the same sharp, distinct candidates."""
    chooser = chooser_for(recording, ROUND_FRAMES, first)
    by_uncertainty = sorted((candidate.item for candidate in chooser.candidates()), key=probe.uncertainty)
    rounds = {"variety": chooser.chosen(), "uncertainty": by_uncertainty[-ROUND_FRAMES:]}
    for candidate in chooser.candidates():
        candidate.weight *= probe.uncertainty(candidate.item) ** 2
    return rounds | {"variety weighted by uncertainty": chooser.chosen()}


def print_comparison(name: str, scores: Sequence[float], baseline: Sequence[float], **more: float) -> None:
    gains = np.subtract(scores, baseline)
    error = gains.std(ddof=1) / len(gains) ** 0.5
    values = {"miou": np.mean(scores), "baseline": np.mean(baseline), "gain": gains.mean(), "standard_error": error}
    rounded = {key: round(float(value), 1) for key, value in (values | more).items()}
    results.print_row(name, **rounded, wins=f"{np.sum(gains > 0)} of {len(gains)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Records)
    parser.add_argument("--split", default="test", choices=["val", "test"])
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--cache", type=Path, help="An .npz file that keeps the features for another run.")
    arguments = parser.parse_args()
    if arguments.cache and arguments.cache.exists():
        features = dict(np.load(arguments.cache))
    else:
        features = encode_records(arguments.records)
        if arguments.cache:
            np.savez(arguments.cache, allow_pickle=False, **features)
    rgb = features.pop("rgb")
    features = {name: array.astype(np.float32) for name, array in features.items()}
    scores: dict[str, list[float]] = defaultdict(list)

    def score(name: str, frames: list[int]) -> None:
        scores[name].append(Probe(features, frames).miou(arguments.split))
        scores[f"{name} wasted"].append(len(frames) - len({frame for frame in frames if frame < len(rgb) // 2}))

    first_rounds = {f"{count} frames": (True, count) for count in COUNTS} | {"20 frames, no stops or blur": (False, 20)}
    for draw in range(arguments.draws):
        random = np.random.default_rng(draw)
        recordings = {has_stops: record(rgb, random, has_stops) for has_stops in (True, False)}
        chosen = {}
        for name, (has_stops, count) in first_rounds.items():
            chosen[name] = chooser_for(recordings[has_stops], count).chosen()
            score(name, chosen[name])
            score(f"{name} even", evenly_spaced(recordings[has_stops], count, random.random()))
        first = chosen[f"{ROUND_FRAMES} frames"]
        rounds = second_rounds(recordings[True], first, Probe(features, first))
        for name, frames in rounds.items():
            score(name, first + frames)
    for name in first_rounds:
        wasted = {"wasted": scores[f"{name} wasted"], "baseline_wasted": scores[f"{name} even wasted"]}
        means = {key: float(np.mean(counts)) for key, counts in wasted.items()}
        print_comparison(name, scores[name], scores[f"{name} even"], **means)
    for name in list(rounds)[1:]:
        print_comparison(f"{ROUND_FRAMES} more by {name}, against variety", scores[name], scores["variety"])


if __name__ == "__main__":
    main()
