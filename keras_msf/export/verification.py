"""Comparing each exported file with the Keras model that it came from."""

from collections.abc import Iterable, Mapping

from keras_msf.core import Frame, InputError, progress
from keras_msf.core.scores import Confusion
from keras_msf.export.contract import Backend, run_frame

MIN_AGREEMENT = 0.999


def compare(
    reference: Backend, others: Mapping[str, Backend], frames: Iterable[Frame], count: int
) -> dict[str, dict[str, float]]:
    """Return each model's `agreement` with the reference and, if the frames have labels, `miou` and `miou_loss`."""
    classes = len(reference.info.classes)
    reference_scores = Confusion(classes)
    scores, matches = ({name: Confusion(classes) for name in others} for _ in range(2))
    for frame in progress.track(frames, "Comparing with Keras", count):
        expected = run_frame(reference, frame.rgb, frame.depth)["labels"]
        reference_scores.add(frame.labels, expected)
        for name, backend in others.items():
            labels = run_frame(backend, frame.rgb, frame.depth)["labels"]
            scores[name].add(frame.labels, labels)
            matches[name].add(expected, labels)
    results = {name: {"agreement": match.pixel_accuracy} for name, match in matches.items()}
    if reference_scores.counts.any():
        for name, score in scores.items():
            results[name] |= {"miou": score.miou, "miou_loss": reference_scores.miou - score.miou}
    return results


def require_agreement(name: str, agreement: float, minimum: float, reference: str = "the Keras model") -> None:
    if agreement < minimum:
        raise InputError(
            f"{name} agrees with {reference} on {agreement:.3%} of pixels, and needs {minimum:.1%}.",
            "Nothing was written.",
        )


def require_small_loss(name: str, miou_loss: float, max_points: float) -> None:
    if 100 * miou_loss > max_points:
        raise InputError(
            f"{name} loses {100 * miou_loss:.2f} mIoU points, and the limit is {max_points:g}. Nothing was written. "
            "To accept the loss, raise `max_int8_loss=`."
        )
