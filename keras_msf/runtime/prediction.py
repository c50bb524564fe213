"""Labelling a stream of frames into a folder."""

from contextlib import nullcontext, suppress
from itertools import islice
from pathlib import Path

from keras_msf.core import progress, storage
from keras_msf.core.depth import MissingUnitError
from keras_msf.core.errors import InputError, refuse_all
from keras_msf.imaging import drawing
from keras_msf.runtime.prediction_files import check_replaceable, is_prediction_of, video_writer, write_picture
from keras_msf.runtime.segmenter import Segmenter
from keras_msf.sources.stream import Stream

_FOLDERS = ("labels", "overlays", "confidence")


def _origin(stream: Stream, name: str) -> str:
    return str(stream.files[name].resolve()) if stream.files else stream.origin


def _targets(out: Path, stream: Stream, name: str, folders: list[str]) -> dict[Path, str]:
    """Return a frame's files: those asked for, and earlier ones that would no longer match its labels."""
    paths = {folder: out / folder / f"{name}.png" for folder in _FOLDERS}
    return {path: _origin(stream, name) for folder, path in paths.items() if folder in folders or path.exists()}


def predict(
    segmenter: Segmenter,
    stream: Stream,
    out: Path,
    confidence: bool = False,
    video: bool = False,
    max_frames: int | None = None,
) -> list[Path]:
    """Write each frame's labels and overlay, and return where. Bad frames are reported after the rest are done.

    With `video`, the overlays go into one MP4 file.
    """
    segmenter = segmenter.for_metres()
    folders = ["labels", *["overlays"] * (not video), *["confidence"] * confidence]
    video_file = out / f"{stream.name}_overlay.mp4"
    refreshes_video = not video and is_prediction_of(video_file, stream.origin)
    if refreshes_video and max_frames:
        raise InputError(f"{video_file} would no longer match the labels. Move it, or give --video to replace it.")
    known = (_targets(out, stream, name, folders) for name in islice(stream.files, max_frames))
    check_replaceable({path: origin for targets in known for path, origin in targets.items()})
    for folder in (out, *(out / name for name in _FOLDERS)):
        storage.remove_staging_folders(folder)
    length = min(filter(None, (stream.length, max_frames)), default=None)
    problems, tried = [], 0
    with (
        video_writer(video_file, stream.fps, stream.origin, keep_part=video)
        if video or refreshes_video
        else nullcontext() as add_to_video,
        suppress(KeyboardInterrupt) if stream.endless else nullcontext(),
    ):
        for shot in progress.track(islice(stream.frames, max_frames), "Predicting", length):
            tried += 1
            try:
                result = segmenter(*shot.read())
            except MissingUnitError:
                raise
            except InputError as error:
                problems.append(InputError(f"{shot.name}: {error.fault}", error.remedy))
                continue
            if confidence and result.confidence is None:
                raise InputError(
                    "A server that is sent JPEG or PNG gives no confidence. Leave out send= or --confidence."
                )
            overlay = drawing.with_legend(result.overlay(), result.labels, result.classes)
            pictures = {"labels": result.labels, "overlays": overlay, "confidence": result.confidence}
            targets = _targets(out, stream, shot.name, folders)
            if not stream.files:
                check_replaceable(targets)
            for path, origin in targets.items():
                if (picture := pictures[path.parent.name]) is None:
                    path.unlink()
                else:
                    write_picture(path, picture, origin)
            if add_to_video:
                add_to_video(overlay)
    refuse_all(f"{len(problems)} of {tried} frames were not labelled:", problems)
    return [*(out / folder for folder in folders), *[video_file] * (video or refreshes_video)]
