"""Measure the mIoU that msfnet-fast or msfnet-large loses by running its argmax below the frame size.

python benchmarks/label_grid.py MODEL RECORDS
"""

import argparse

import numpy as np
import results
import tensorflow as tf

from keras_msf.core.scores import Confusion
from keras_msf.data.records.store import Records
from keras_msf.models import load_model
from keras_msf.runtime.segmenter import Segmenter


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=load_model)
    parser.add_argument("records", type=Records)
    arguments = parser.parse_args()
    segmenter, logits_of = Segmenter(arguments.model), tf.function(arguments.model, autograph=False)
    coarse, full = (Confusion(len(segmenter.classes)) for _ in range(2))
    for frame in arguments.records.frames("val"):
        coarse.add(frame.labels, segmenter.label(frame.rgb, frame.depth).labels)
        inputs = {name: plane[None] for name, plane in frame.inputs.items()}
        full.add(frame.labels, np.argmax(logits_of(inputs)[0], axis=-1).astype(np.uint8))
    height, width = arguments.model.decision_size(*frame.labels.shape)
    results.print_row(f"{width}x{height}", miou_loss=round(100 * (full.miou - coarse.miou), 2))


if __name__ == "__main__":
    main()
