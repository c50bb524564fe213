"""Unlabelled frames from images, videos, cameras and ROS bags. Nothing here imports TensorFlow."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from keras_msf.core import InputError
from keras_msf.core.depth import metres_per_unit
from keras_msf.imaging.decoding import IMAGE_SUFFIXES
from keras_msf.imaging.folders import entries
from keras_msf.sources import images, video
from keras_msf.sources.ros.bags.files import ENDINGS as BAG_ENDINGS
from keras_msf.sources.stream import Request, Stream


def kind_of(source: str) -> str:
    """Return images, video, camera or bag."""
    path = Path(source)
    if path.is_dir():
        names = [found.name.lower() for found in entries(path)]
        # ROS 1 writes no metadata, and ROS 2 only when a recording ends.
        is_bag = "metadata.yaml" in names or not any(name.endswith(tuple(IMAGE_SUFFIXES)) for name in names)
        return "bag" if is_bag and any(name.endswith(BAG_ENDINGS) for name in names) else "images"
    if path.is_file():
        if path.suffix.lower() in video.SUFFIXES:
            return "video"
        return "bag" if path.name.lower().endswith(BAG_ENDINGS) else "images"
    if re.fullmatch(r"(/dev/video)?[0-9]{1,3}", source):
        return "camera"
    if "*" in source:
        return "images"
    raise InputError(f"{source} does not exist. Give an image, a folder, a video, a camera's number or a ROS bag.")


@contextmanager
def open_stream(source: str, request: Request) -> Iterator[Stream]:
    kind = kind_of(source)
    if request.depth_unit is not None:
        metres_per_unit(request.depth_unit)
    if kind != "bag" and (request.rgb_topic or request.depth_topic):
        raise InputError(f"Topics belong to ROS bags, and {source} is not one.")
    if kind != "images" and request.depth:
        raise InputError("`depth=` goes with images. A bag brings its own depth, and a video or camera has none.")
    if not request.uses_depth and (request.depth or request.depth_topic not in (None, "none")):
        raise InputError("This model uses colour alone, and would ignore depth. Leave out `depth=` and `depth_topic=`.")
    if kind == "bag":
        # rosbags is slow to import, and other sources do not need it.
        from keras_msf.sources.ros.bags.frames import open_bag

        with open_bag(Path(source), request) as stream:
            yield stream
    elif request.needs_depth and not request.depth:
        raise InputError("This model was trained with depth. Give images with `depth=`, or a ROS bag that has it.")
    elif kind == "images":
        yield images.find_images(source, request)
    else:
        camera = int(source.removeprefix("/dev/video")) if kind == "camera" else None
        with video.open_file(Path(source)) if camera is None else video.open_camera(camera) as stream:
            yield stream
