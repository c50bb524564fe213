"""Reading one sample's files, and collecting every error in them."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from keras_msf.core import Array, InputError, Size, resize_nearest
from keras_msf.core.depth import INVALID_COUNT, DepthUnit, MissingUnitError, metres_per_unit, to_metres
from keras_msf.data.sample import Content, DecodedSample, Depth, Part, Sample
from keras_msf.imaging.decoding import IMAGE_SUFFIXES, Photo, read_size, reduced_size

_FLOAT_STEP_METRES = 1e-4


def _as_counts(depth: Array, unit: DepthUnit | None) -> Depth:
    # The audit checks the depth unit over all frames together.
    metres = to_metres(depth, unit, is_trusted=True)
    finest = _FLOAT_STEP_METRES if depth.dtype.kind == "f" or unit is None else metres_per_unit(unit)
    if depth.dtype == np.uint16:
        return Depth(depth * (metres > 0), finest, True)
    scale = max(finest, float(metres.max()) / (INVALID_COUNT - 1))
    return Depth(np.rint(metres / scale).astype(np.uint16), scale, depth.dtype.kind != "f")


def _size_mismatch(origin: object, size: Size, sample: Sample, photo: Photo) -> InputError:
    # A large mask was reduced as it was read.
    if isinstance(origin, Path) and origin.suffix.lower() in IMAGE_SUFFIXES:
        size = read_size(origin)
    fault = f"{origin} is {size}, but {sample.rgb.origin} is {photo.full_size}"
    if photo.rotated and size[::-1] == photo.full_size:
        remedy = (
            "Masks, shapes and depth must match the upright photo. Lay them over the photo without its EXIF "
            "orientation tag: remove that tag only if they fit, and otherwise export them again."
        )
        return InputError(f"{fault} once its EXIF rotation is applied.", remedy)
    return InputError(f"{fault}.", "Masks must have the colour image's size, and depth must be registered to it.")


def load(sample: Sample, depth_unit: DepthUnit | None) -> DecodedSample | list[InputError]:
    """Return the frame, or its errors."""
    errors: dict[str, InputError] = {}

    def attempt(origin: object, read: Callable[[], Content]) -> Content | None:
        try:
            return read()
        except MissingUnitError:
            raise
        except InputError as error:
            errors[str(error)] = error.at(origin)
            return None

    photo = attempt(sample.rgb.origin, sample.rgb.read)

    def read_plane(part: Part[Array] | None) -> Array | None:
        plane = attempt(part.origin, part.read) if part else None
        if not (part and photo) or plane is None:
            return None
        if reduced_size(Size.of(plane)) != Size.of(photo.rgb):
            errors[str(part.origin)] = _size_mismatch(part.origin, Size.of(plane), sample, photo)
            return plane
        return resize_nearest(plane, Size.of(photo.rgb))

    labels, stored_depth, instances = map(read_plane, (sample.labels, sample.depth, sample.instances))
    depth = None
    if sample.depth and stored_depth is not None:
        depth = attempt(sample.depth.origin, lambda: _as_counts(stored_depth, depth_unit))
    if errors or photo is None:
        return list(errors.values())
    return DecodedSample(sample.name, photo, labels, depth, instances)
