"""RT-SegNet's parameters and speed beside SegNet's, at the paper's three sizes.

python benchmarks/against_segnet.py [--rounds 9]

Each network works at the frame's own size, with random weights, from one frame in to labels out. It runs in Keras, in
float32, on the back end that KERAS_BACKEND names.
"""

import argparse

import numpy as np
from timers import keras_labelling

from keras_msf.core.frame import Size
from keras_msf.evaluation.bench import milliseconds
from keras_msf.models import RTSegNet, SegmentationNetwork, SegNet

SIZES = (Size(480, 360), Size(960, 720), Size(1440, 1080))
CAMVID_CLASSES = 11


def print_parameters(network: SegmentationNetwork) -> None:
    layers = network.body.layers
    decoder = sum(layer.count_params() for layer in layers if layer.name.startswith(("decoder", "classifier")))
    total = network.count_params()
    print(f"{network.network_name}: encoder {total - decoder:,}, decoder {decoder:,}, in all {total:,}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    for size in SIZES:
        networks = [kind(CAMVID_CLASSES, size, weights=None) for kind in (RTSegNet, SegNet)]
        if size == SIZES[0]:
            for network in networks:
                print_parameters(network)
        frames = {"rgb": np.random.default_rng(0).integers(0, 256, (1, size.height, size.width, 3), np.uint8)}
        calls = [keras_labelling(network, frames) for network in networks]
        ours, theirs = np.median(milliseconds(calls, rounds), axis=1)
        print(f"{size}: RT-SegNet {ours:.1f} ms, SegNet {theirs:.1f} ms, {theirs / ours:.2f}x", flush=True)


if __name__ == "__main__":
    main()
