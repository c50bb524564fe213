"""Writing predictions. Each file is stamped with its input, and only that input's next prediction replaces it."""

import hashlib
import os
import struct
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from keras_msf.core import Array, InputError, Size, refuse_all, resize_smooth, storage
from keras_msf.imaging.encoding import encode_png_quickly
from keras_msf.sources.video import opencv_path

# A checksum in each PNG tells a prediction from a dataset's mask of the same name, or from a corrected one.
_STAMP = "keras_msf"


def _digest(origin: str) -> str:
    """A hash, so that an image does not reveal a path."""
    return hashlib.sha256(os.fsencode(origin)).hexdigest()[:16]


def _image_stamp(pixels: Array, origin: str) -> str:
    return f"{zlib.crc32(pixels.tobytes())} {_digest(origin)}"


def _video_stamp(origin: str) -> bytes:
    """Players skip an MP4 box of this type, and editors drop it."""
    content = f"{_STAMP} {_digest(origin)}".encode()
    return struct.pack(">I4s", 8 + len(content), b"free") + content


def is_prediction_of(path: Path, origin: str) -> bool:
    try:
        if path.suffix == ".mp4":
            with path.open("rb") as file:
                file.seek(-len(_video_stamp(origin)), os.SEEK_END)
                return file.read() == _video_stamp(origin)
        with Image.open(path, formats=["PNG"]) as image:
            return _STAMP in image.info and image.info[_STAMP] == _image_stamp(np.asarray(image), origin)
    except (OSError, Image.DecompressionBombError):
        return False


def check_replaceable(origins: Mapping[Path, str]) -> None:
    refuse_all(
        "These files would be replaced, but were edited or are not predictions for this input. Choose another `out=`:",
        [str(path) for path, origin in origins.items() if path.exists() and not is_prediction_of(path, origin)],
    )


def write_image(path: Path, pixels: Array, origin: str) -> None:
    storage.write_bytes(path, encode_png_quickly(pixels, {_STAMP: _image_stamp(pixels, origin)}))


@contextmanager
def video_writer(path: Path, fps: float, origin: str, keep_partial: bool) -> Iterator[Callable[[Array], None]]:
    """Yield a function that adds a frame, resized to the first. With `keep_partial`, an error keeps the frames."""
    writer, size = cv2.VideoWriter(), Size(0, 0)
    with storage.staging_folder(path.parent) as folder:
        staged = folder / "video.mp4"

        def add(rgb: Array) -> None:
            nonlocal size
            if not writer.isOpened():
                # The codec would cut an odd row or column off.
                size = Size(*(side + side % 2 for side in Size.of(rgb)))
                if not writer.open(opencv_path(staged), cv2.VideoWriter.fourcc(*"mp4v"), round(fps, 2), size):
                    raise InputError(f"A video of {size} cannot be written. Leave out `video=True`.")
            writer.write(cv2.cvtColor(resize_smooth(rgb, size), cv2.COLOR_RGB2BGR))

        keep = keep_partial
        try:
            yield add
            keep = True
        finally:
            keep &= writer.isOpened()
            writer.release()
            if keep:
                with staged.open("ab") as file:
                    file.write(_video_stamp(origin))
                staged.replace(path)
