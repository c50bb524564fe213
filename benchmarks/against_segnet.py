"""Compare RT-SegNet with SegNet: their speed at the paper's three frame sizes, or their parameter counts.

python benchmarks/against_segnet.py [--rounds 9] [--parameters]

Each network works at the frame's own size, with random weights, from one frame in to labels out. It runs in Keras, in
float32, on the back end that KERAS_BACKEND names.
"""

import argparse

import numpy as np
import results
from timers import keras_labelling

from keras_msf import RTSegNet, SegNet
from keras_msf.core.frame import Size
from keras_msf.evaluation.bench import milliseconds
from keras_msf.models import SegmentationNetwork

SIZES = (Size(480, 360), Size(960, 720), Size(1440, 1080))
CAMVID_CLASSES = 11


def print_parameters(network: SegmentationNetwork) -> None:
    layers = network.body.layers
    decoder = sum(layer.count_params() for layer in layers if layer.name.startswith(("decoder", "classifier")))
    total = network.count_params()
    counts = {"encoder": total - decoder, "decoder": decoder, "total": total}
    results.print_row(network.network_name, **{part: round(count / 1e6, 3) for part, count in counts.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--parameters", action="store_true", help="count parameters, and time nothing")
    arguments = parser.parse_args()
    for size in SIZES:
        networks = [kind(CAMVID_CLASSES, size, weights=None) for kind in (RTSegNet, SegNet)]
        if arguments.parameters:
            for network in networks:
                print_parameters(network)
            return
        frames = {"rgb": np.random.default_rng(0).integers(0, 256, (1, size.height, size.width, 3), np.uint8)}
        calls = [keras_labelling(network, frames) for network in networks]
        rt_segnet, segnet = np.median(milliseconds(calls, arguments.rounds), axis=1)
        results.print_row(
            str(size), rt_segnet_ms=round(rt_segnet), segnet_ms=round(segnet), speedup=round(segnet / rt_segnet, 1)
        )


if __name__ == "__main__":
    main()
