"""RVL (Wilson, 2017), the lossless depth code that `compressedDepth` offers beside PNG."""

import numpy as np

from keras_msf.core import Array, Size

_MAX_NIBBLES = 11


def _numbers(code: bytes) -> Array:
    """Each 32-bit word holds nibbles from the top down: three bits of a number, lowest first, and a flag for more."""
    octets = np.frombuffer(code, "<u4").astype(">u4").view(np.uint8)
    nibbles = np.stack([octets >> 4, octets & 15], 1).ravel()
    ends = np.flatnonzero(nibbles < 8) + 1
    lengths = np.diff(ends, prepend=0)
    if not ends.size or lengths.max() > _MAX_NIBBLES:
        raise ValueError("its RVL code is corrupt")
    starts = ends - lengths
    places = np.arange(ends[-1]) - np.repeat(starts, lengths)
    return np.add.reduceat((nibbles[: ends[-1]] & 7).astype(np.int64) << 3 * places, starts)


def decode(code: bytes, size: Size) -> Array:
    """Return uint16 [H, W]. Each run is a count of holes, a count of valid pixels, and those pixels' deltas."""
    numbers = _numbers(code)
    is_delta = np.zeros(len(numbers), bool)
    measured = np.zeros(size.width * size.height, bool)
    at = pixel = 0
    while pixel < measured.size:
        holes, count = numbers[at : at + 2].tolist() if at + 2 <= len(numbers) else (0, 0)
        at, pixel = at + 2 + count, pixel + holes + count
        if not holes + count or at > len(numbers) or pixel > measured.size:
            raise ValueError(f"its RVL code does not fill {size}")
        is_delta[at - count : at] = measured[pixel - count : pixel] = True
    # Deltas are zigzag coded: 0, -1, 1, -2.
    deltas = numbers[is_delta]
    depth = np.zeros(measured.size, np.uint16)
    depth[measured] = np.cumsum((deltas >> 1) ^ -(deltas & 1))
    return depth.reshape(size[::-1])
