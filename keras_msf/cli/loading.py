"""Loading a command's MODEL, with TensorFlow only if it needs that. A robot has none."""

from typing import Any

from keras_msf.cli import status
from keras_msf.cli.quiet import start_tensorflow
from keras_msf.runtime import backends
from keras_msf.runtime.segmenter import Segmenter, check_options


def load_segmenter(model: str, threads: int | None, delegate: str | None = None, **options: Any) -> Segmenter:
    """`options` are `Segmenter`'s `min_confidence`, `rotate` and `live`."""
    check_options(options.get("min_confidence", 0), options.get("rotate", 0))
    if backends.needs_tensorflow(model):
        backends.check_delegate(model, delegate)
        # This refuses what is not a model.
        backends.describe(model)
        start_tensorflow()
    status.announce("Loading the model")
    segmenter = Segmenter(model, threads=threads, delegate=delegate, **options)
    status.announce()
    return segmenter
