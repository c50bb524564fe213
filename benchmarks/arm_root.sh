#!/usr/bin/env bash
# Put Debian's 64-bit ARM Python and the robot's ARM wheels in a new folder, for arm.py.
# It needs Debian's mmdebstrap and qemu-user-static.
set -euo pipefail
root=${1:?Give a new folder}
mmdebstrap --quiet --variant=extract --arch=arm64 --include=python3.11,libstdc++6 bookworm "$root"
python3 -m pip install --quiet --target "$root/site" --python-version 3.11 --only-binary :all: --no-deps \
    --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
    --requirement "$(dirname "$0")/../serving/robot-requirements.txt"
# LiteRT reads this, and crashes on an x86 machine's. These are the cores of a Raspberry Pi 5.
mkdir -p "$root/proc"
for core in $(seq 0 $(($(nproc --all) - 1))); do
    printf 'processor\t: %s\nFeatures\t: fp asimd fphp asimdhp asimdrdm asimddp\nCPU implementer\t: 0x41\n' "$core"
    printf 'CPU architecture: 8\nCPU variant\t: 0x4\nCPU part\t: 0xd0b\nCPU revision\t: 1\n\n'
done > "$root/proc/cpuinfo"
