"""Time `msf prepare` on NYUv2 and on ten copies of it, and measure its CPU use and peak memory. Linux only.

python benchmarks/preparing.py NYUV2 [--times 10]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import results


def multiply(source: Path, folder: Path, times: int) -> None:
    """Link every frame under new names, within its own split."""
    for part in ("rgb", "depth", "label40"):
        (folder / part).mkdir(parents=True)
        for path in (source / part).iterdir():
            for copy in range(times):
                (folder / part / f"{copy}_{path.name}").symlink_to(path.resolve())
    for listing in ("train.txt", "test.txt"):
        names = (source / listing).read_text().split()
        (folder / listing).write_text("\n".join(f"{copy}_{name}" for copy in range(times) for name in names))


def measure(source: Path, out: Path) -> None:
    command = [sys.executable, "-m", "keras_msf", "prepare", str(source), "--out", str(out)]
    started = time.monotonic()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    seconds = time.monotonic() - started
    if status:
        sys.exit("msf prepare failed.")
    cores = (usage.ru_utime + usage.ru_stime) / seconds
    frames, megabytes = len(list((source / "rgb").iterdir())), round(usage.ru_maxrss * 1024 / 1e6)
    results.print_row(f"{frames:,}", seconds=round(seconds, 1), cores=round(cores, 2), peak_memory_mb=megabytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nyuv2", type=Path)
    parser.add_argument("--times", type=int, default=10)
    arguments = parser.parse_args()
    for times in (1, arguments.times):
        with tempfile.TemporaryDirectory() as folder:
            multiply(arguments.nyuv2, Path(folder, "frames"), times)
            measure(Path(folder, "frames"), Path(folder, "records"))


if __name__ == "__main__":
    main()
