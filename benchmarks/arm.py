"""Run int8 files with the ARM wheels on an emulated Cortex-A76, and compare their labels with this machine's.

python benchmarks/arm.py ROOT RECORDS FILE... [--frames 1]

ROOT is from arm_root.sh. Emulation shows that the results are right, and says nothing of speed.
"""

import argparse
import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import results

from keras_msf.data.records.store import Records
from keras_msf.runtime.segmenter import Segmenter

BENCHMARKS = Path(__file__).resolve().parent
LABEL = """
import sys, numpy as np, keras_msf as msf
segmenter, frames = msf.Segmenter(sys.argv[1], threads=1), np.load(sys.argv[2])
depths = frames["depth"] if segmenter.info.uses_depth and "depth" in frames else [None] * len(frames["rgb"])
np.save(sys.argv[3], [segmenter(*frame).labels for frame in zip(frames["rgb"], depths)])
"""


def emulated(root: Path, *arguments: object) -> str:
    command = ["qemu-aarch64-static", "-cpu", "cortex-a76", "-L", root, root / "usr/bin/python3.11", *arguments]
    paths = {"PYTHONHOME": str(root / "usr"), "PYTHONPATH": f"{root / 'site'}:{BENCHMARKS.parent}"}
    return subprocess.check_output(list(map(str, command)), env=os.environ | paths, text=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=lambda text: Path(text).resolve())
    parser.add_argument("records", type=Records)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--frames", type=int, default=1)
    parser.add_argument("--kernels", action="store_true", help="list XNNPACK's operators for products too")
    arguments = parser.parse_args()
    frames = list(arguments.records.frames("test", arguments.frames))
    with tempfile.TemporaryDirectory() as scratch:
        inputs, outputs = Path(scratch, "frames.npz"), Path(scratch, "labels.npy")
        planes = {name: [frame.inputs[name] for frame in frames] for name in frames[0].inputs}
        np.savez(inputs, allow_pickle=False, **planes)
        for file in arguments.files:
            here = Segmenter(file)
            expected = [here(frame.rgb, frame.depth if here.info.uses_depth else None).labels for frame in frames]
            emulated(arguments.root, "-c", LABEL, file, inputs, outputs)
            agreement = round(100 * float(np.mean(np.load(outputs) == expected)), 1)
            results.print_row(
                f"{here.info.network} at {here.info.working_size}", frames=len(frames), agreement=agreement
            )
            if arguments.kernels:
                profile = emulated(arguments.root, BENCHMARKS / "operators.py", file, "--threads=1", "--runs=1")
                print(*sorted(set(re.findall(r"\w[\w ]+ \([\w, ]+\) (?:I?GEMM|DWConv)", profile))), sep="\n")


if __name__ == "__main__":
    main()
