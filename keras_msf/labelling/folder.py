"""A folder of frames to label, which `prepare` reads as it is. Each round adds to it, and replaces nothing."""

import io
import itertools
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from keras_msf.core import Array, Classes, InputError, refuse_all, storage, warn_about
from keras_msf.core.depth import to_millimetres
from keras_msf.imaging.decoding import IMAGE_SUFFIXES, read_rgb
from keras_msf.imaging.encoding import encode_png
from keras_msf.imaging.folders import entries, frame_name
from keras_msf.labelling.prelabels import PrelabelWriter
from keras_msf.sources.stream import LazyFrame, Stream

MANIFEST, _FORMAT_VERSION = "sample.json", 1
_ROUNDING_MM = 0.01


class Prelabeller(NamedTuple):
    label: Callable[[Array, Array | None], Array]
    """From colour and metres to class ids."""
    classes: Classes
    tool: str


class Written(NamedTuple):
    names: list[str]
    advice: str | None
    """How to open the pre-labels, if there are any."""


def _encode_depth(metres: Array) -> tuple[str, bytes]:
    """Return a suffix and a file of millimetres. Depth that 16 bits would round or cut off is stored as floats."""
    counts, exact = to_millimetres(metres), metres * np.float32(1000)
    if np.abs(exact - counts).max() < _ROUNDING_MM:
        return ".png", encode_png(counts)
    buffer = io.BytesIO()
    Image.fromarray(exact).save(buffer, "TIFF", compression="tiff_adobe_deflate")
    return ".tif", buffer.getvalue()


class LabellingFolder:
    def __init__(self, path: Path) -> None:
        storage.check_output_folder(path, MANIFEST)
        self.path = path
        self._manifest()

    def _manifest(self) -> dict[str, Any]:
        if not (self.path / MANIFEST).exists():
            return {"format_version": _FORMAT_VERSION, "depth_unit": "mm", "frames": {}}
        manifest = storage.read_json(self.path / MANIFEST, _FORMAT_VERSION)
        if manifest.get("depth_unit") != "mm" or not isinstance(manifest.get("frames"), dict):
            raise InputError(f"{self.path / MANIFEST} is damaged, or was not written by keras_msf.")
        return manifest

    def _files(self, folder: str) -> list[Path]:
        return entries(self.path / folder) if (self.path / folder).is_dir() else []

    def images(self) -> dict[str, Path]:
        return {frame_name(path.stem): path for path in self._files("rgb") if path.suffix.lower() in IMAGE_SUFFIXES}

    def _add(self, name: str, rgb: Array, metres: Array | None) -> Path:
        # Depth comes first, so that a crash leaves no image without it.
        with storage.writing(self.path):
            if metres is not None:
                suffix, content = _encode_depth(metres)
                storage.write_bytes(self.path / "depth" / f"{name}{suffix}", content)
            storage.write_bytes(image := self.path / "rgb" / f"{name}.png", encode_png(rgb))
        return image

    def write(self, stream: Stream, frames: Iterable[LazyFrame], prelabeller: Prelabeller | None = None) -> Written:
        """Add frames of `stream`. One that is already here is only pre-labelled again."""
        manifest, images, names, failures = self._manifest(), self.images(), [], []
        # Labels may outlive their image, and some file systems ignore letter case.
        stems = (frame_name(path.stem) for path in (*self._files("rgb"), *self._files("depth")))
        taken = {name.casefold() for name in (*stems, *manifest["frames"])}

        def name_for(frame: LazyFrame, rgb: Array) -> str:
            wanted = (frame.name if stream.files else f"{stream.name}_{frame.number:06d}").lstrip(".")
            return next(
                name
                for name in itertools.chain([wanted], (f"{wanted}-{number}" for number in itertools.count(2)))
                if name.casefold() not in taken or (name in images and np.array_equal(read_rgb(images[name]), rgb))
            )

        with ExitStack() as stack:
            # Also written first, so that the folder is still recognised after a crash.
            storage.write_json(self.path / MANIFEST, manifest)
            stack.callback(storage.write_json, self.path / MANIFEST, manifest)
            if prelabeller:
                writer = stack.enter_context(PrelabelWriter(self.path, prelabeller.classes, prelabeller.tool))
            if stream.endless:
                stack.enter_context(suppress(KeyboardInterrupt))
            for frame in frames:
                rgb, metres = frame.read()
                if (name := name_for(frame, rgb)) not in images:
                    images[name] = self._add(name, rgb, metres)
                    taken.add(name.casefold())
                    intrinsics = stream.intrinsics and dict(stream.intrinsics)
                    manifest["frames"][name] = {"source": stream.name, "frame": frame.name, "intrinsics": intrinsics}
                names.append(name)
                if prelabeller:
                    try:
                        labels = prelabeller.label(rgb, metres)
                    except InputError as error:
                        failures.append(error.at(name))
                    else:
                        writer.add(name, images[name], labels)
        if with_depth := {frame_name(path.stem) for path in self._files("depth")}:
            warn_about(f"frames of {self.path} have no depth, while others do", sorted(images.keys() - with_depth))
        refuse_all(f"{len(failures)} of {len(names)} frames were written without pre-labels:", failures)
        return Written(names, writer.advice if prelabeller and names else None)
