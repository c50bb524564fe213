"""Labelling a stream of frames into a folder."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import chain, islice
from pathlib import Path
from typing import TypeAlias

from keras_msf.core import Array, InputError, progress, refuse_all, storage
from keras_msf.core.depth import MissingUnitError
from keras_msf.core.threads import map_ahead, run_behind
from keras_msf.imaging import drawing
from keras_msf.runtime.backends.replicas import Replicas
from keras_msf.runtime.prediction_files import check_replaceable, is_prediction_of, video_writer, write_image
from keras_msf.runtime.segmenter import Result, Segmenter
from keras_msf.sources.stream import LazyFrame, Stream

_FOLDERS = ("labels", "overlays", "confidence")
_Decoded: TypeAlias = tuple[str, tuple[Array, Array | None] | InputError]


def _files_of(name: str, stream: Stream, out: Path, folders: list[str]) -> dict[Path, str]:
    """Map a frame's files to its origin: those asked for, and earlier ones that would no longer match its labels."""
    origin = str(stream.files[name].resolve()) if stream.files else stream.origin
    paths = {folder: out / folder / f"{name}.png" for folder in _FOLDERS}
    return {path: origin for folder, path in paths.items() if folder in folders or path.exists()}


def _read_first(frames: Iterator[LazyFrame]) -> Iterable[LazyFrame]:
    """Find an unreadable source or a missing depth unit now. Other errors are reported with their frame."""
    first = next(frames, None)
    if first is None:
        return []
    try:
        first.read()
    except InputError as error:
        if isinstance(error, MissingUnitError):
            raise
    return chain([first], frames)


def _decoded(frame: LazyFrame) -> _Decoded:
    try:
        return frame.name, frame.read()
    except MissingUnitError:
        raise
    except InputError as error:
        return frame.name, error


def _labelled(
    segmenter: Segmenter, frames: Iterable[_Decoded], problems: list[InputError]
) -> Iterator[tuple[str, Result]]:
    """Yield each frame's name and result, or add to `problems`."""

    def label(frame: _Decoded) -> tuple[str, Result | InputError]:
        name, planes = frame
        try:
            return name, planes if isinstance(planes, InputError) else segmenter(*planes)
        except InputError as error:
            return name, error

    copies = segmenter.backend.count if isinstance(segmenter.backend, Replicas) else 1
    for name, result in map_ahead(label, frames, copies, ahead=copies) if copies > 1 else map(label, frames):
        if isinstance(result, InputError):
            problems.append(InputError(f"{name}: {result.fault}", result.remedy))
        else:
            yield name, result


def _write_result(result: Result, files: dict[Path, str]) -> Array:
    """Write a frame's images, and return its overlay."""
    overlay = drawing.with_legend(result.overlay(), result.labels, result.classes)
    images = {"labels": result.labels, "overlays": overlay, "confidence": result.confidence}
    for path, origin in files.items():
        if (image := images[path.parent.name]) is None:
            path.unlink()
        else:
            write_image(path, image, origin)
    return overlay


def predict(
    load_segmenter: Callable[[], Segmenter],
    stream: Stream,
    out: Path,
    confidence: bool = False,
    video: bool = False,
    max_frames: int | None = None,
) -> list[Path]:
    """Write each frame's labels and overlay, and return where. Bad frames are reported after the rest are done.

    Loading a model is slow, so `load_segmenter` is called after the checks. With `video`, the overlays go into one
    MP4 file. A video that an earlier prediction wrote is always rewritten, so that it matches the labels.
    """
    folders = [name for name, wanted in zip(_FOLDERS, (True, not video, confidence), strict=True) if wanted]
    video_file = out / f"{stream.name}_overlay.mp4"
    writes_video = video or is_prediction_of(video_file, stream.origin)
    if out.is_file():
        raise InputError(f"{out} is a file. Give a folder as `out=`.")
    if writes_video and not video and max_frames:
        raise InputError(f"{video_file} would no longer match the labels. Move it, or give `video=True` to replace it.")
    planned = {video_file: stream.origin} if video else {}
    for name in islice(stream.files, max_frames):
        planned |= _files_of(name, stream, out, folders)
    check_replaceable(planned)
    limited = islice(stream.frames, max_frames)
    frames = limited if stream.endless else _read_first(limited)

    segmenter = load_segmenter().for_metres()
    for folder in (out, *(out / name for name in _FOLDERS)):
        storage.remove_staging_folders(folder)
    length = stream.length_within(max_frames)
    problems: list[InputError] = []
    saved = 0

    def save(labelled: tuple[str, Result]) -> None:
        nonlocal saved
        name, result = labelled
        if confidence and result.confidence is None:
            raise InputError("A server gives no confidence for JPEG or PNG. Leave out send= or `confidence=True`.")
        files = _files_of(name, stream, out, folders)
        if not stream.files:
            check_replaceable(files)
        overlay = _write_result(result, files)
        if writes_video:
            add_to_video(overlay)
        saved += 1

    with ExitStack() as stack:
        if writes_video:
            add_to_video = stack.enter_context(video_writer(video_file, stream.fps, stream.origin, keep_partial=video))
        if stream.endless:
            stack.enter_context(suppress(KeyboardInterrupt))
        # Decoding and writing overlap with the network. A camera's frame would only grow stale.
        decoded = map_ahead(_decoded, frames, threads=1, ahead=0 if stream.endless else 1)
        results = _labelled(
            segmenter, progress.track(stack.enter_context(closing(decoded)), "Predicting", length), problems
        )
        run_behind(save, results)
    refuse_all(f"{len(problems)} of {saved + len(problems)} frames were not labelled:", problems)
    written = [out / folder for folder in folders]
    return [*written, video_file] if writes_video else written
