"""Train a network with one part changed at a time, and print each run's mIoU, parameters and latency.

python benchmarks/ablation.py NETWORK RECORDS OUT --epochs N [--size WxH] [--seeds 3] [--only RUN... | --report]

Run the same command again to resume. The baseline, `whole-N`, is trained once for each seed N, to show the noise.
Scores are validation scores of the last epoch, because those of the best epoch are biased upwards. Latency is that of
the float32 TFLite file, on 2 threads.
"""

import argparse
import csv
import tempfile
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import results

from keras_msf.cli.allocator import keep_freed_memory
from keras_msf.core import runs
from keras_msf.core.frame import Size
from keras_msf.data.records.store import Records
from keras_msf.evaluation.bench import milliseconds
from keras_msf.runtime.segmenter import Segmenter
from keras_msf.training.recipes.assembly import new_network
from keras_msf.training.recipes.planning import stored_recipe
from keras_msf.training.recipes.recipe import Recipe
from keras_msf.training.recipes.table import choose_recipe
from keras_msf.training.trainer import train

THREADS, ROUNDS = 2, 30
VARIANTS: dict[str, dict[str, dict[str, Any]]] = {
    "msfnet": {
        **{f"fusion-{kind}": {"fusion": kind} for kind in ("add", "se-add")},
        **{f"pooling-{kind}": {"pooling": kind} for kind in ("max", "dwt", "nsct-alone")},
        **{f"context-{kind}": {"context": kind} for kind in ("none", "aspp")},
        **{f"mpm-{parts}": {"pyramid_parts": parts} for parts in (2, 4, 8, 10)},
    },
    "rt-segnet": {
        "no-clfmf": {"use_clfmf": False},
        "no-drm": {"use_drm": False, "use_skips": True},
        "no-skips": {"use_drm": False},
        "half-size-decoder": {"decoder_widths": [128, 96, 64, 32, 32]},
        "wide-decoder": {"lightweight_decoder": False},
    },
    "msfnet-fast": {
        "no-depth": {"use_depth": False},
        "fusion-wavelet": {"fusion": "wavelet"},
        "no-mpm": {"context": "none"},
        "bilinear": {"upsampling": "bilinear"},
    },
}


def recipes(network: str, records: Records, epochs: int, size: Size | None, seeds: int) -> dict[str, Recipe]:
    """Return the CPU recipe with each change. Using it on any hardware keeps the results comparable."""
    changes: dict[str, dict[str, Any]] = {f"whole-{seed}": {"seed": seed} for seed in range(seeds)}
    changes |= {name: {"options": options} for name, options in VARIANTS[network].items()}
    return {
        name: choose_recipe("quick", network, records.frame_size, False, epochs=epochs, size=size, **change)
        for name, change in changes.items()
    }


def last_scores(run: Path, recipe: Recipe, records: Records) -> dict[str, float] | None:
    description = runs.read_description(run)
    if not (description and description["finished"]):
        return None
    runs.check_same_records(run, description, records.manifest.fingerprint)
    stored_recipe(run, description, asdict(recipe))
    with (run / runs.HISTORY).open() as file:
        *_, last = csv.DictReader(file)
    return {key: 100 * float(last[f"val_{key}"]) for key in ("miou", "pixel_accuracy")}


def costs(recipes: dict[str, Recipe], records: Records, scratch: Path) -> dict[str, tuple[int, float]]:
    """Return each network's parameters and milliseconds. Neither depends on its weights."""
    # Imported here, so that a machine without TensorFlow can still do the training.
    from keras_msf.export.targets.tflite.writer import TFLiteWriter

    frame, parameters, calls = next(records.frames("val")), [], []
    for name, recipe in recipes.items():
        network = new_network(replace(recipe, weights="none", views=0), records)
        parameters.append(network.count_params())
        TFLiteWriter(network.folded(), records.frame_size, scratch / name).write_float(scratch / f"{name}.tflite")
        segmenter = Segmenter(scratch / f"{name}.tflite", threads=THREADS)
        calls.append(partial(segmenter, frame.rgb, frame.depth if network.uses_depth else None))
    latencies = np.median(milliseconds(calls, ROUNDS), axis=1)
    return dict(zip(recipes, zip(parameters, latencies, strict=True), strict=True))


def print_rows(planned: dict[str, Recipe], records: Records, out: Path) -> None:
    scores = {name: found for name, recipe in planned.items() if (found := last_scores(out / name, recipe, records))}
    baselines = [found["miou"] for name, found in scores.items() if name.startswith("whole")]
    if not baselines:
        raise SystemExit(f"{out} holds no finished baseline run.")
    # The seed changes neither the parameters nor the latency.
    kinds = {name: "whole" if name.startswith("whole") else name for name in scores}
    with tempfile.TemporaryDirectory() as scratch:
        cost = costs({kind: planned[name] for name, kind in kinds.items()}, records, Path(scratch))
    for name, found in scores.items():
        parameters, latency = cost[kinds[name]]
        results.print_row(
            name,
            miou=round(found["miou"], 1),
            change=f"{found['miou'] - np.mean(baselines):+.1f}",
            pixel_accuracy=round(found["pixel_accuracy"], 1),
            parameters=round(parameters / 1e6, 2),
            latency_ms=round(latency),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("network", choices=VARIANTS)
    parser.add_argument("records", type=Records)
    parser.add_argument("out", type=Path)
    parser.add_argument("--epochs", type=int, required=True, help="for each run")
    parser.add_argument("--size", type=Size.parse)
    parser.add_argument("--seeds", type=int, default=3)
    part = parser.add_mutually_exclusive_group()
    part.add_argument("--only", nargs="+", metavar="RUN", help="train only these, to divide work among processes")
    part.add_argument("--report", action="store_true", help="train nothing, and list the finished runs")
    arguments = parser.parse_args()
    records, out = arguments.records, arguments.out
    planned = recipes(arguments.network, records, arguments.epochs, arguments.size, arguments.seeds)
    if not set(arguments.only or ()) <= planned.keys():
        parser.error(f"the runs are {', '.join(planned)}")
    for name in [] if arguments.report else arguments.only or planned:
        cached = planned[name].views > 0
        if cached:
            keep_freed_memory()
        train(records, out / name, planned[name], out / "features" if cached else None)
    if not arguments.only:
        print_rows(planned, records, out)


if __name__ == "__main__":
    main()
