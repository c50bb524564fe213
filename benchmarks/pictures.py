"""Draw the README's pictures.

python benchmarks/pictures.py notebooks/output/fine-tuned.keras

The model is the fine-tuning notebook's. Our figures are those of docs/benchmarks.md.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from keras_msf.core.frame import Size
from keras_msf.data.rooms import render_room
from keras_msf.imaging.drawing import colour_depth, colour_labels, with_legend
from keras_msf.runtime.segmenter import Segmenter

FOLDER = Path(__file__).resolve().parents[1] / "docs/pictures"
UNSEEN_ROOM = 1004
# Milliseconds, and mIoU on NYUv2's test split.
MEASURED = {
    "msfnet-fast at 182x140": (18.0, 45.3),
    "msfnet-fast at 238x182": (23.3, 51.2),
    "msfnet-fast": (43.8, 54.0),
    "msfnet-large": (716, 62.3),
    "MSFNet, ResNet-34": (48.8, 44.0),
}
PUBLISHED = {
    "ESANet-R34-NBt1D, Jetson AGX Xavier": (1000 / 29.7, 50.30),
    "AsymFormer, RTX 3090": (1000 / 65, 54.1),
}
MSFNET_CLAIM = 52.23
# Offset and alignment, for names that would collide above their points.
CROWDED = {"msfnet-fast at 238x182": ((-6, -6), "right"), "ESANet-R34-NBt1D, Jetson AGX Xavier": ((6, -6), "left")}


def draw_room(segmenter: Segmenter) -> None:
    room = render_room(UNSEEN_ROOM, Size(400, 300))
    assert room.depth is not None
    labels, classes = segmenter(room.rgb, room.depth).labels, segmenter.classes
    panels = [room.rgb, colour_depth(room.depth), with_legend(colour_labels(labels, classes), labels, classes)]
    Image.fromarray(np.hstack(panels)).save(FOLDER / "room.jpg", quality=90)


def draw_accuracy_and_latency() -> None:
    figure = Figure(figsize=(7.5, 3.8), layout="constrained")
    axes = figure.subplots()
    for points, label, face, edge in (
        (MEASURED, "ours, measured: int8 on two CPU cores", "tab:blue", "tab:blue"),
        (PUBLISHED, "others', as published: on their GPUs", "white", "dimgrey"),
    ):
        axes.scatter(*zip(*points.values(), strict=True), label=label, facecolor=face, edgecolor=edge, zorder=3)
        for name, point in points.items():
            offset, side = CROWDED.get(name, ((0, 6), "center"))
            axes.annotate(name, point, offset, textcoords="offset points", ha=side, fontsize=8, color=edge)
    axes.axhline(MSFNET_CLAIM, color="grey", linestyle=":", label="the MSFNet paper's claim")
    ticks = [10, 20, 50, 100, 200, 500, 1000]
    axes.set(xscale="log", xlim=(7, 1500), xlabel="milliseconds for a 640x480 frame", ylabel="NYUv2 test mIoU")
    axes.set_xticks(ticks, [str(tick) for tick in ticks])
    axes.margins(y=0.1)
    axes.legend(loc="lower right", fontsize=8)
    figure.savefig(FOLDER / "accuracy-latency.png", dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    draw_room(Segmenter(parser.parse_args().model))
    draw_accuracy_and_latency()


if __name__ == "__main__":
    main()
