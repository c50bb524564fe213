"""Rendered RGB-D rooms: labelled frames that need no download."""

import os
from pathlib import Path

import numpy as np

from keras_msf.core import Array, Classes, Frame, InputError, Size, progress, storage
from keras_msf.core.depth import to_millimetres
from keras_msf.imaging.encoding import encode_png

CLASSES = Classes.of(("wall", "floor", "ceiling", "picture", "crate", "ball"))
_WALL, _FLOOR, _CEILING, _PICTURE, _CRATE, _BALL = range(len(CLASSES))
_FOCAL_WIDTHS = 0.8
_LIGHT = np.array([0.36, 0.8, -0.48])


class _View:
    """The nearest hit of each ray. Coordinates are metres from the camera: x right, y up, z ahead."""

    def __init__(self, size: Size, yaw: float, pitch: float) -> None:
        columns, rows = np.meshgrid(*(np.arange(side) + 0.5 - side / 2 for side in size))
        x, y = columns / (_FOCAL_WIDTHS * size.width), -rows / (_FOCAL_WIDTHS * size.width)
        y, z = y * np.cos(pitch) - np.sin(pitch), y * np.sin(pitch) + np.cos(pitch)
        # Each ray advances 1 along the optical axis, so the distance along it is the depth.
        self.rays = np.stack([x * np.cos(yaw) + z * np.sin(yaw), y, z * np.cos(yaw) - x * np.sin(yaw)], -1)
        self.depth = np.full(x.shape, np.inf)
        self.labels = np.zeros(x.shape, np.uint8)
        self.colours = np.zeros(self.rays.shape)

    def _paint(self, depth: Array, normals: Array, label: int, colour: Array) -> None:
        nearer = (depth > 0) & (depth < self.depth)
        self.depth[nearer], self.labels[nearer] = depth[nearer], label
        self.colours[nearer] = colour * (0.7 + 0.3 * normals[nearer] @ _LIGHT)[:, None]

    def add_box(self, low: tuple[float, ...], high: tuple[float, ...], label: int, colour: Array) -> None:
        crossings = np.stack([np.array(low) / self.rays, np.array(high) / self.rays])
        entries = crossings.min(0)
        entry = entries.max(-1)
        normals = -np.sign(self.rays) * (entries == entry[..., None])
        self._paint(np.where(entry <= crossings.max(0).min(-1), entry, -1), normals, label, colour)

    def add_ball(self, centre: Array, radius: float, colour: Array) -> None:
        along, lengths = self.rays @ centre, (self.rays**2).sum(-1)
        inside = along**2 - lengths * (centre @ centre - radius**2)
        depth = np.where(inside > 0, (along - np.sqrt(np.abs(inside))) / lengths, -1)
        self._paint(depth, (self.rays * depth[..., None] - centre) / radius, _BALL, colour)


def render_room(seed: int, size: Size) -> Frame:
    """Render one room. Objects take any colour, so a network must learn their shape."""
    draw = np.random.default_rng(seed).uniform
    view = _View(size, yaw=draw(-0.4, 0.4), pitch=draw(0.02, 0.2))
    left, right, floor, ceiling, back = -draw(2, 3), draw(2, 3), -draw(0.9, 1.3), draw(0.9, 1.3), draw(4.5, 6)
    view.add_box((-9, floor - 1, -9), (9, floor, 9), _FLOOR, draw(0.25, 0.7, 3))
    view.add_box((-9, ceiling, -9), (9, ceiling + 1, 9), _CEILING, draw(0.85, 1, 3))
    paint = draw(0.6, 0.95, 3)
    for low, high in (((-9, -9, back), (9, 9, 9)), ((-9, -9, -9), (left, 9, 9)), ((right, -9, -9), (9, 9, 9))):
        view.add_box(low, high, _WALL, paint)
    for start, end in ((left, -1.2), (0.1, right - 1.2)):
        x, y = draw(start, end), draw(-0.3, 0.1)
        view.add_box((x, y, back - 0.03), (x + draw(0.7, 1.1), y + draw(0.5, 0.8), back), _PICTURE, draw(0, 0.8, 3))
    for _ in range(2):
        x, z, side = draw(left, right - 1), draw(2.2, back - 1), draw(0.5, 1)
        view.add_box((x, floor, z), (x + side, floor + draw(0.4, 1), z + side), _CRATE, draw(0.1, 1, 3))
        radius = draw(0.25, 0.45)
        view.add_ball(np.array([draw(-1.5, 1.5), floor + radius, draw(2, back - 1)]), radius, draw(0.1, 1, 3))

    rgb = 255 * view.colours + draw(-6, 6, view.colours.shape)
    # Like a real sensor: noise that grows with distance, and holes.
    depth = view.depth * draw(0.997, 1.003, view.depth.shape) * (draw(0, 1, view.depth.shape) > 0.01)
    return Frame(f"room{seed:04d}", rgb.clip(0, 255).astype(np.uint8), depth.astype(np.float32), view.labels)


def render_rooms(out: str | os.PathLike[str], count: int = 240, size: tuple[int, int] = (160, 120)) -> Path:
    """Render a synthetic RGB-D dataset of rooms, in the plain layout, with depth in millimetres.

    Args:
        out: A folder that does not exist yet.
        count: The number of frames. The last tenth of them is the test split.
        size: Their (width, height).

    Returns:
        The folder, to give to `prepare` with `depth_unit="mm"`.

    Example:
        >>> folder = msf.render_rooms("more-rooms", count=10, size=(64, 48))
        >>> sorted(path.name for path in folder.iterdir())
        ['classes.txt', 'depth', 'labels', 'rgb', 'test.txt']
    """
    folder = Path(out)
    if folder.exists():
        raise InputError(f"{folder} already exists. Choose a new folder.")
    storage.remove_staging_folders(folder.parent)
    with storage.replacing(folder) as staged:
        names = []
        for seed in progress.track(range(count), "Rendering rooms", count):
            room = render_room(seed, Size(*size))
            millimetres = to_millimetres(np.asarray(room.depth))
            for part, pixels in (("rgb", room.rgb), ("depth", millimetres), ("labels", room.labels)):
                storage.write_bytes(staged / part / f"{room.name}.png", encode_png(pixels))
            names.append(room.name)
        (staged / "classes.txt").write_text("\n".join(CLASSES) + "\n")
        if test := names[count - count // 10 :]:
            (staged / "test.txt").write_text("\n".join(test) + "\n")
    return folder
