"""Train a paper's recipe on a machine that is lent for minutes at a time, and that takes only small files.

python benchmarks/slices.py pack RECORDS BUNDLE --model NETWORK
KERAS_BACKEND=jax python benchmarks/slices.py train BUNDLE RUN --minutes 8 [TRAIN OPTIONS]

`pack` writes compact train and val records, and the backbone's weights in float16, as parts of a tar file. Copy them
over, and repeat `train` until it says that the run has finished. Each slice leaves the best model so far in RUN/out,
in parts: `cat RUN/out/* > model.safetensors` makes a preset of them.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from commands import write_frames
from safetensors.numpy import save_file

import keras_msf as msf
from keras_msf.core import Frame, catalog, runs
from keras_msf.data.records.store import Records

PART_BYTES = 15 * 2**20
# Depth in such steps takes about half the space.
DEPTH_STEP_METRES = 0.008
UNUSED_TENSORS = ("fc.", "head.", "pre_logits.")
BUNDLE_PARTS = "bundle.tar.*"


def write_parts(file: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    with file.open("rb") as source:
        for number, part in enumerate(iter(partial(source.read, PART_BYTES), b"")):
            (folder / f"{file.name}.{number:03}").write_bytes(part)


def coarser(frames: Iterable[Frame]) -> Iterable[Frame]:
    for frame in frames:
        yield replace(
            frame, depth=None if frame.depth is None else np.rint(frame.depth / DEPTH_STEP_METRES) * DEPTH_STEP_METRES
        )


def pack(records: Records, bundle: Path, model: str) -> None:
    from keras_msf.models.backbones.pretrained import Checkpoint

    spec = catalog.BACKBONES[str(catalog.NETWORKS[model].backbone)]
    checkpoint = Checkpoint(spec.weights, spec)
    with tempfile.TemporaryDirectory() as scratch:
        frames, content = Path(scratch, "frames"), Path(scratch, "content")
        write_frames(
            frames, records.classes, {split: coarser(records.frames(split)) for split in ("train", "val")}, ".jpg"
        )
        msf.prepare(frames, content / "records", "mm" if records.has_depth else None)
        used = (name for name in checkpoint.names if not name.startswith(UNUSED_TENSORS) and "num_batches" not in name)
        save_file({name: checkpoint.tensor(name).astype(np.float16) for name in used}, content / "weights.safetensors")
        (content / "network.txt").write_text(model)
        write_parts(Path(shutil.make_archive(f"{scratch}/bundle", "tar", content)), bundle)


def unpacked(bundle: Path) -> Path:
    if not (content := bundle / "content").exists():
        with tempfile.TemporaryFile() as joined:
            joined.writelines(part.read_bytes() for part in sorted(bundle.glob(BUNDLE_PARTS)))
            joined.seek(0)
            with tarfile.open(fileobj=joined) as archive:
                archive.extractall(bundle / "unpacking", filter="data")
        (bundle / "unpacking").rename(content)
    return content


def train_slice(bundle: Path, run: Path, minutes: float, options: list[str]) -> None:
    content = unpacked(bundle)
    recipe = [
        "--recipe",
        "paper",
        "--model",
        (content / "network.txt").read_text(),
        "--weights",
        content / "weights.safetensors",
    ]
    command = [sys.executable, "-m", "keras_msf", "train", content / "records", "--out", run, *recipe, *options]
    # Compiling takes minutes, so later slices reuse it.
    environment = {"JAX_COMPILATION_CACHE_DIR": str(bundle.resolve() / "compiled"), **os.environ}
    with subprocess.Popen(list(map(str, command)), env=environment) as process:
        with suppress(subprocess.TimeoutExpired):
            if process.wait(60 * minutes):
                sys.exit(process.returncode)
        # It finishes its step, and saves.
        process.terminate()
    if (run / runs.MODEL).exists():
        shutil.rmtree(run / "out", ignore_errors=True)
        with tempfile.TemporaryDirectory() as scratch:
            preset = Path(scratch, "model.safetensors")
            msf.save_preset(msf.load_model(run, compile=False), preset, Records(content / "records").frame_size)
            write_parts(preset, run / "out")
    print("The run has finished." if (runs.read_description(run) or {}).get("finished") else "Run this again to go on.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=("pack", "train"))
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", choices=("msfnet", "rt-segnet", "segnet"), default="msfnet", help="for pack")
    parser.add_argument("--minutes", type=float, default=8, help="for train; saving takes up to a minute more")
    arguments, options = parser.parse_known_args()
    if arguments.step == "pack":
        pack(Records(arguments.source), arguments.out, arguments.model)
    else:
        train_slice(arguments.source, arguments.out, arguments.minutes, options)


if __name__ == "__main__":
    main()
