"""Labelling a stream of frames into a folder."""

from contextlib import nullcontext, suppress
from itertools import islice
from pathlib import Path

from keras_msf import progress
from keras_msf.frames import drawing
from keras_msf.frames.depth import MissingUnitError
from keras_msf.frames.errors import InputError, refuse_all
from keras_msf.inference.prediction_files import check_replaceable, video_writer, write_picture
from keras_msf.inference.segmenter import Segmenter
from keras_msf.streams.stream import Stream


def predict(
    segmenter: Segmenter,
    stream: Stream,
    out: Path,
    confidence: bool = False,
    video: bool = False,
    max_frames: int | None = None,
) -> list[Path]:
    """Write each frame's labels and overlay, and return where. Bad frames are reported after the rest are done.

    The segmenter gets metres, so it must have no depth unit. With `video`, the overlays go into one MP4 file.
    """
    folders = ["labels", *["overlays"] * (not video), *["confidence"] * confidence]
    video_file = out / f"{stream.name}_overlay.mp4"
    check_replaceable(out / folder / f"{name}.png" for folder in folders for name in stream.shot_names[:max_frames])
    length = min(filter(None, (stream.length, max_frames)), default=None)
    problems, tried = [], 0
    with (
        video_writer(video_file, stream.fps) if video else nullcontext() as add_to_video,
        suppress(KeyboardInterrupt) if stream.endless else nullcontext(),
    ):
        for shot in progress.track(islice(stream.shots, max_frames), "Predicting", length):
            tried += 1
            try:
                result = segmenter(*shot.read())
            except MissingUnitError:
                raise
            except InputError as error:
                problems.append(InputError(f"{shot.name}: {error.fault}", error.remedy))
                continue
            overlay = drawing.with_legend(result.overlay(), result.labels, result.classes)
            pictures = {"labels": result.labels, "overlays": overlay}
            if result.confidence is not None:
                pictures["confidence"] = result.confidence
            elif confidence:
                raise InputError(
                    "A server that is sent JPEG or PNG gives no confidence. Leave out send= or --confidence."
                )
            paths = {folder: out / folder / f"{shot.name}.png" for folder in folders}
            if not stream.shot_names:
                check_replaceable(paths.values())
            for folder, path in paths.items():
                write_picture(path, pictures[folder])
            if add_to_video:
                add_to_video(overlay)
    for folder in ("overlays", "confidence"):
        if folder not in folders and (out / folder).is_dir():
            progress.say(f"{out / folder} is from an earlier run, and may not match the labels.")
    refuse_all(f"{len(problems)} of {tried} frames were not labelled:", problems)
    return [*(out / folder for folder in folders), *[video_file] * video]
