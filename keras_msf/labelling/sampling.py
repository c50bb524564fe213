"""Filling a folder to label from a stream: with a few chosen frames, or with all of them."""

import itertools
import uuid
import weakref
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from functools import cache, partial
from pathlib import Path

import numpy as np

from keras_msf.core import Array, InputError, logger, progress, refuse_all, storage, warn_about
from keras_msf.core.depth import MissingUnitError
from keras_msf.core.threads import map_on_cores
from keras_msf.imaging.decoding import read_rgb
from keras_msf.labelling.appearance import Appearance
from keras_msf.labelling.choosing import Chooser
from keras_msf.labelling.folder import LabellingFolder, Prelabeller, Written
from keras_msf.sources.stream import LazyFrame, Stream

MAX_FRAMES = 1000
# A recording is looked at this often, unless that leaves too little to choose from.
_LOOKS_PER_SECOND, _MIN_LOOKS_PER_FRAME = 5, 50
_MAX_PROBLEMS_SHOWN = 5


class _StoredFrame:
    """A frame's pixels, on disk for as long as this object lives. A camera or a video cannot go back for them."""

    def __init__(self, folder: Path, rgb: Array, metres: Array | None) -> None:
        self._path = folder / f"{uuid.uuid4().hex}.npz"
        weakref.finalize(self, self._path.unlink, missing_ok=True)
        np.savez(self._path, rgb, *([] if metres is None else [metres]))

    def __call__(self) -> tuple[Array, Array | None]:
        with np.load(self._path) as arrays:
            return arrays["arr_0"], arrays.get("arr_1")


class _Problems(list[InputError]):
    """Collects frames' errors, so that one bad frame does not cost the rest."""

    def note(self, frame: LazyFrame, error: InputError) -> None:
        if isinstance(error, MissingUnitError):
            raise error
        self.append(error.at(frame.name))


def _until_stopped(frames: Iterable[LazyFrame]) -> Iterator[LazyFrame]:
    """What a camera gave before it failed cannot be recorded again."""
    try:
        yield from frames
    except InputError as error:
        logger.warning(str(error))


def _choose(stream: Stream, chooser: Chooser[LazyFrame], count: int, scratch: Path) -> None:
    step = 1 if stream.files else max(1, round(stream.fps / _LOOKS_PER_SECOND))
    if stream.length:
        step = max(1, min(step, stream.length // (_MIN_LOOKS_PER_FRAME * count)))
    frames, problems = stream.every(step), _Problems()

    def look(frame: LazyFrame) -> tuple[LazyFrame, Appearance | InputError]:
        try:
            return frame, Appearance.of(frame.read_rgb() if frame.read_rgb else frame.read()[0])
        except InputError as error:
            return frame, error

    def keep(frame: LazyFrame) -> LazyFrame:
        return frame if stream.files else LazyFrame(frame.name, _StoredFrame(scratch, *frame.read()), frame.number)

    looks = map_on_cores(look, _until_stopped(frames) if stream.endless else frames)
    with suppress(KeyboardInterrupt) if stream.endless else nullcontext():
        for frame, found in progress.track(looks, "Looking", stream.length and -(-stream.length // step)):
            try:
                if isinstance(found, InputError):
                    raise found
                chooser.add(found, partial(keep, frame))
            except InputError as error:
                problems.note(frame, error)
    if not chooser.candidates():
        refuse_all(f"{len(problems):,} frames cannot be read, such as:", problems[:_MAX_PROBLEMS_SHOWN])
    warn_about("frames cannot be read, and are skipped", [problem.fault for problem in problems])


def sample(stream: Stream, folder: LabellingFolder, count: int, prelabeller: Prelabeller | None = None) -> Written:
    """Add up to `count` frames that are sharp, differ from those in the folder, and cover the stream's variety."""
    earlier = list(map_on_cores(lambda path: Appearance.of(read_rgb(path)), folder.images().values()))
    chooser = Chooser[LazyFrame](count, earlier)
    storage.remove_staging_folders(folder.path)
    with storage.staging_folder(folder.path) as scratch:
        with storage.writing(folder.path):
            _choose(stream, chooser, count, scratch)
        chosen = sorted(chooser.chosen(), key=lambda frame: (frame.number, frame.name))
        if not (chosen or earlier):
            raise InputError(f"{stream.name} gave no frames.")
        if len(chosen) < count:
            others = "blurred, blank, or the same view as another" + (f" or as one in {folder.path}" if earlier else "")
            logger.warning(f"Found only {len(chosen):,} of {count:,} frames. Any others are {others}.")
        return folder.write(stream, progress.track(chosen, "Writing", len(chosen)), prelabeller)


def prelabel_all(stream: Stream, folder: LabellingFolder, prelabeller: Prelabeller, max_frames: int | None) -> Written:
    """Add every frame, with pre-labels. Bad frames are reported after the rest are done."""
    problems = _Problems()

    def readable() -> Iterator[LazyFrame]:
        for frame in itertools.islice(stream.frames, max_frames):
            read = cache(frame.read)
            try:
                read()
            except InputError as error:
                problems.note(frame, error)
            else:
                yield frame._replace(read=read)

    length = stream.length_within(max_frames)
    written = folder.write(stream, progress.track(readable(), "Predicting", length), prelabeller)
    refuse_all(f"{len(problems)} of {len(problems) + len(written.names)} frames were not labelled:", problems)
    return written
