"""What the pages share: templates that escape all text, and pictures held in the page itself."""

import base64
from pathlib import Path
from typing import Any

import cv2
import jinja2
import numpy as np

from keras_msf.core import VOID, Array, Classes, Frame, InputError, Size, resize_nearest, storage
from keras_msf.imaging import drawing
from keras_msf.imaging.encoding import encode_jpeg

_LONGEST_SIDE = 480


def _percent(fraction: float | None) -> str:
    if fraction is None:
        return "\N{EN DASH}"
    return "<0.1%" if 0 < fraction < 0.0005 else f"{fraction:.1%}"


def check_writable(path: Path) -> None:
    """Refuse a path that cannot be written before the work is done, not after it."""
    if path.exists() and not storage.is_our_page(path):
        raise InputError(f"{path} already exists, and is not a page that msf wrote. Choose another name.")
    storage.remove_staging_folders(path.parent)
    with storage.staging_folder(path.parent):
        pass


def write(path: Path, template: str, **values: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"percent": _percent, "commas": "{:,}".format, "css": lambda rgb: f"#{bytes(rgb).hex()}"}
    storage.write_bytes(path, environment.get_template(template).render(values).encode(errors="replace"))


def thumbnail(frame: Frame) -> Frame:
    """Return the frame at the size that pages show."""
    zoom = _LONGEST_SIDE / max(frame.labels.shape)
    size = Size(*(max(1, round(side * zoom)) for side in Size.of(frame.labels)))
    depth = None if frame.depth is None else resize_nearest(frame.depth, size)
    return Frame(
        frame.name, cv2.resize(frame.rgb, size, interpolation=cv2.INTER_AREA), depth, resize_nearest(frame.labels, size)
    )


def picture(rgb: Array) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(encode_jpeg(rgb, 80, subsampling=0)).decode()}"


def overlay_picture(rgb: Array, labels: Array, classes: Classes) -> str:
    """Void is hatched, so that it does not look like a dark class."""
    pixels = drawing.overlay(rgb, labels, classes, 0.6)
    pixels[(labels == VOID) & (np.indices(labels.shape).sum(0) % 8 == 0)] = 200
    return picture(pixels)
