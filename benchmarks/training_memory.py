"""Measure the memory of `msf train` after each epoch, on the records and on ten copies of them. Linux only.

python benchmarks/training_memory.py RECORDS [TRAIN OPTIONS]
"""

import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import results

from keras_msf.core import storage
from keras_msf.data.records.manifest import FILE_NAME, Manifest

# Copies of the train split, and epochs.
RUNS = ((1, 6), (10, 1))


def multiply(source: Path, folder: Path, times: int) -> None:
    manifest = Manifest.read(source)
    train = manifest.splits["train"]
    copies = {f"{copy}-{name}": name for copy in range(times) for name in train.shards}
    for link, name in (copies | {name: name for name in manifest.shards}).items():
        (folder / link).symlink_to((source / name).resolve())
    longer = replace(
        train, frames=train.frames * times, shards={link: train.shards[name] for link, name in copies.items()}
    )
    storage.write_json(folder / FILE_NAME, replace(manifest, splits=manifest.splits | {"train": longer}).to_json())


def megabytes_by_epoch(arguments: list[str]) -> list[int]:
    """Count the process's own memory, without the file cache, which the system can reclaim."""
    found = []
    command = [sys.executable, "-m", "keras_msf", "train", *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr or ():
            if "Epoch" in line and (
                match := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            ):
                found.append(round(int(match[1]) * 1024 / 1e6))
    if process.returncode:
        sys.exit("msf train failed.")
    return found


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for times, epochs in RUNS:
        with tempfile.TemporaryDirectory() as folder:
            multiply(Path(sys.argv[1]), Path(folder), times)
            memory = megabytes_by_epoch([folder, "--out", f"{folder}/run", "--epochs", str(epochs), *sys.argv[2:]])
        results.print_row(f"{times}x the frames", megabytes=memory)


if __name__ == "__main__":
    main()
