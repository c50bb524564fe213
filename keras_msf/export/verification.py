"""Checking each export against the Keras model that it came from."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import tensorflow as tf
from PIL import Image

from keras_msf.core import progress
from keras_msf.core.depth import to_millimetres
from keras_msf.core.errors import InputError
from keras_msf.core.frame import Frame
from keras_msf.core.scores import Confusion
from keras_msf.imaging.encoding import encode_png
from keras_msf.runtime.backends.saved_model import SavedModelBackend
from keras_msf.runtime.segmenter import Segmenter

MIN_AGREEMENT = 0.999
# For frames without labels, on which a model may be unsure. It catches a broken file, not a small loss.
MIN_INT8_AGREEMENT = 0.85


class ExportError(InputError):
    """An export failed its check, and nothing was put in place."""


def compare(
    reference: Segmenter, others: dict[str, Segmenter], frames: Iterable[Frame], count: int
) -> dict[str, dict[str, float]]:
    """Return each model's share of pixels labelled as the reference does, and its mIoU and the loss of it."""
    classes = len(reference.classes)
    wanted_scores = Confusion(classes)
    scores, matches = ({name: Confusion(classes) for name in others} for _ in range(2))
    for frame in progress.track(frames, "Comparing with Keras", count):
        wanted = reference.label(frame.rgb, frame.depth).labels
        wanted_scores.add(frame.labels, wanted)
        for name, segmenter in others.items():
            labels = segmenter.label(frame.rgb, frame.depth).labels
            scores[name].add(frame.labels, labels)
            matches[name].add(wanted, labels)
    results = {name: {"agreement": match.pixel_accuracy} for name, match in matches.items()}
    if wanted_scores.counts.any():
        for name, score in scores.items():
            results[name] |= {"miou": score.miou, "miou_loss": wanted_scores.miou - score.miou}
    return results


def require_agreement(
    name: str, agreement: float, least: float = MIN_AGREEMENT, reference: str = "the Keras model"
) -> None:
    if agreement < least:
        raise ExportError(
            f"{name} agrees with {reference} on {agreement:.3%} of pixels, and needs {least:.1%}. Nothing was written."
        )


def require_small_loss(name: str, miou_loss: float, most_points: float) -> None:
    if 100 * miou_loss > most_points:
        raise ExportError(
            f"{name} loses {100 * miou_loss:.2f} mIoU points, and may lose {most_points:g}. Nothing was written. "
            "To accept it, raise --max-int8-loss."
        )


def require_same_signatures(saved_model: SavedModelBackend, frame: Frame) -> None:
    """Require the same labels from a frame's files as from its arrays.

    Keras is no reference for one frame: rounding may flip one of SegNet's pooling indices, which moves a whole patch.
    """
    arrays, files = {"rgb": frame.rgb[None]}, {"rgb_bytes": [encode_png(frame.rgb)]}
    if saved_model.info.uses_depth:
        millimetres = to_millimetres(np.zeros(frame.labels.shape) if frame.depth is None else frame.depth)
        arrays["depth"] = millimetres[None].astype(np.float32) * np.float32(0.001)
        files["depth_bytes"] = [b"" if frame.depth is None else encode_png(millimetres)]
    picture = Image.open(io.BytesIO(saved_model.call("encoded", files)["labels_bytes"][0]))
    agreement = float(np.mean(np.asarray(picture) == saved_model.run(arrays)["labels"][0]))
    require_agreement("The encoded signature", agreement, reference="the default one")


@contextmanager
def exact_float32() -> Iterator[None]:
    """Newer GPUs round float32 products to 10 bits by default, and would disagree with TFLite on the CPU."""
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)
