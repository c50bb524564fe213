"""Halving and doubling feature maps with reshapes, splits and concatenations only.

Those run on XNNPACK and have cheap gradients; strided slices and nearest resizing do neither.
"""

from typing import Any

from keras import ops

from keras_msf.layers.base import Shape, Tensor


def halved(length: int | None) -> int | None:
    """Return half of a static length, rounded up."""
    return None if length is None else (length + 1) // 2


def halved_shape(shape: Shape, channels: int) -> Shape:
    return (shape[0], halved(shape[1]), halved(shape[2]), channels)


def doubled_shape(shape: Shape, channels: int) -> Shape:
    return (shape[0], *(length and 2 * length for length in shape[1:3]), channels)


def pad_to_even(x: Tensor) -> Tensor:
    """Add a row or column of zeros at the bottom or right where the length is odd."""
    if all(length is not None and length % 2 == 0 for length in x.shape[1:3]):
        return x
    _, height, width, _ = ops.shape(x)
    return ops.pad(x, [[0, 0], [0, height % 2], [0, width % 2], [0, 0]])


def crop(x: Tensor, height: Any, width: Any) -> Tensor:
    """Keep the top left `height` by `width` pixels."""
    if isinstance(height, int) and isinstance(width, int) and tuple(x.shape[1:3]) == (height, width):
        return x
    return x[:, :height, :width, :]


def crop_like(x: Tensor, reference: Tensor) -> Tensor:
    return crop(x, *ops.shape(reference)[1:3])


def split_rows(x: Tensor) -> list[Tensor]:
    """Return the even rows and the odd rows."""
    _, height, width, channels = ops.shape(x)
    return ops.split(ops.reshape(x, (-1, height // 2, 2 * width, channels)), 2, axis=2)


def split_columns(x: Tensor) -> list[Tensor]:
    """Return the even columns and the odd columns."""
    _, height, width, channels = ops.shape(x)
    return ops.split(ops.reshape(x, (-1, height, width // 2, 2 * channels)), 2, axis=3)


def join_rows(even: Tensor, odd: Tensor) -> Tensor:
    _, height, width, channels = ops.shape(even)
    return ops.reshape(ops.concatenate([even, odd], axis=2), (-1, 2 * height, width, channels))


def join_columns(even: Tensor, odd: Tensor) -> Tensor:
    _, height, width, channels = ops.shape(even)
    return ops.reshape(ops.concatenate([even, odd], axis=3), (-1, height, 2 * width, channels))


def double(x: Tensor) -> Tensor:
    """Upsample by two, nearest neighbour."""
    wide = join_columns(x, x)
    return join_rows(wide, wide)
