"""Write the files that a release lets users store, and that release's labels, as one archive.

PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/stored/write.py EMPTY_FOLDER ARCHIVE.tar.xz

The networks have their real shapes. To make the archive small, only a few channels are in use, which
training preserves, and the ViTs' weights repeat.
"""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

import keras
import numpy as np

import keras_msf as msf

NETWORKS = {
    "msfnet-fast": lambda classes: msf.MSFNetFast(classes, (70, 56), weights=None),
    "msfnet-large": lambda classes: msf.MSFNetLarge(classes, (70, 56), weights=None),
    "msfnet": lambda classes: msf.MSFNet(classes, (64, 48), "resnet18", weights=None),
    "rt-segnet": lambda classes: msf.RTSegNet(classes, (64, 48), weights=None),
    "segnet": lambda classes: msf.SegNet(classes, (64, 48), weights=None),
}
# Each run's flags, and the step before which Ctrl-C comes.
RUNS = {
    "finished": ("--init models/msfnet-fast.keras --steps 60 --views 2 --train-on-val", None),
    "interrupted-fast": ("--init models/msfnet-fast.keras --steps 70 --views 2", 65),
    "interrupted-rt-segnet": ("--init models/rt-segnet.keras --steps 12 --optimizer adamw", 6),
}
TRAIN = """
import signal, sys, keras_msf as msf
from keras_msf.cli.main import main
stop = sys.argv.pop()
msf.Run.on_train_batch_begin = lambda run, *_, **__: str(run.state.steps + 1) == stop and signal.raise_signal(2)
main()
"""


def thin_out(network):
    random = np.random.default_rng(0)
    for weight in network.body.trainable_weights:
        value = weight.numpy()
        for axis in range(value.ndim)[-2:]:
            if value.shape[axis] > 24:
                step = 64 if value.shape[axis] >= 256 else 16
                np.moveaxis(value, axis, 0)[np.arange(value.shape[axis]) % step != 0] = 0
        weight.assign(value)
    for weight in network.encoder.weights if hasattr(network, "encoder") else ():
        weight.assign(np.resize(random.normal(0, 0.02, 127), weight.shape))


def main(folder, archive):
    os.chdir(folder)
    records = msf.prepare(msf.render_rooms("rooms", 20, (64, 48)), "records", "mm")
    Path("models").mkdir()
    for name, build in NETWORKS.items():
        keras.utils.set_random_seed(0)
        thin_out(network := build(records.classes))
        network.compile(msf.Ranger(0.01), msf.SegmentationLoss(), metrics=[msf.MeanIoU(records.classes)])
        network.fit(records.dataset("train", 4, network.size, seed=0), epochs=30, verbose=0)
        (network if name == "rt-segnet" else network.clone()).save(f"models/{name}.keras")
    for name, (flags, stop) in RUNS.items():
        command = ["train", "records", "--out", f"runs/{name}", "--precision", "float32", *flags.split()]
        assert subprocess.call([sys.executable, "-c", TRAIN, *command, str(stop)]) == (130 if stop else 0)
    msf.export_model("runs/finished", "export")
    models = [*Path("models").iterdir(), *Path("runs").iterdir(), Path("export"), *Path("export").glob("*.tflite")]
    frames, labels = list(records.frames("test")), {}
    for model in models:
        segmenter = msf.Segmenter(model)
        labels[str(model)] = [segmenter(frame.rgb, frame.depth).labels for frame in frames]
        print(model, np.bincount(np.ravel(labels[str(model)])))
    np.savez("labels.npz", **labels)
    with tarfile.open(archive, "w:xz") as tar:
        for path in sorted(Path().iterdir()):
            tar.add(path)


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
