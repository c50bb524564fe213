"""Masks as the run lengths of CVAT and of Label Studio, in both directions."""

from collections.abc import Sequence

import numpy as np

from keras_msf.core import Array, Size

_CHANNELS = 4
_LENGTH_BITS = (3, 4, 8, 16)


def to_runs(mask: Array) -> list[int]:
    """Return the lengths of the runs along the rows, alternately outside and inside."""
    changes = np.flatnonzero(np.diff(mask.ravel(), prepend=False))
    return np.diff([0, *changes, mask.size]).tolist()


def from_runs(runs: Sequence[int], size: Size) -> Array:
    if min(runs) < 0 or sum(runs) != size.width * size.height:
        raise ValueError(f"a mask's run lengths do not add up to {size}")
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(size[::-1])


def to_bit_stream(mask: Array) -> list[int]:
    """Return Label Studio's bytes: a header, then runs over the mask's RGBA values."""
    fields = [f"{_CHANNELS * mask.size:032b}{8 - 1:05b}", *(f"{bits - 1:04b}" for bits in _LENGTH_BITS)]
    longest = 1 << _LENGTH_BITS[-1]
    for index, pixels in enumerate(to_runs(mask)):
        for remaining in range(_CHANNELS * pixels, 0, -longest):
            length = min(remaining, longest)
            choice = next(choice for choice, bits in enumerate(_LENGTH_BITS) if length <= 1 << bits)
            fields.append(f"1{choice:02b}{length - 1:0{_LENGTH_BITS[choice]}b}{255 * (index % 2):08b}")
    return np.packbits(np.frombuffer("".join(fields).encode(), np.uint8) - ord("0")).tolist()


def from_bit_stream(stream: Sequence[int], size: Size) -> Array:
    """Return where the alpha is over half of its maximum. A browser's brush has soft edges."""
    digits, position = (np.unpackbits(np.frombuffer(bytes(stream), np.uint8)) + ord("0")).tobytes(), 0

    def take(bits: int) -> int:
        nonlocal position
        position += bits
        if position > len(digits):
            raise ValueError("a brush mask is cut short")
        return int(digits[position - bits : position], 2)

    total, value_bits, length_bits = take(32), take(5) + 1, [take(4) + 1 for _ in range(4)]
    if total != _CHANNELS * size.width * size.height:
        raise ValueError(f"a brush mask is not of a {size} image")
    values, ends = [], [0]
    while ends[-1] < total:
        is_repeat, length = take(1), take(length_bits[take(2)]) + 1
        for step in [length] if is_repeat else [1] * length:
            values.append(take(value_bits))
            ends.append(min(ends[-1] + step, total))
    # Alpha is each pixel's last value, so a run holds one for each pixel that ends in it.
    alphas, pixels = np.array(values), np.diff(np.array(ends) // _CHANNELS)
    return np.repeat(2 * alphas > alphas[pixels > 0].max(), pixels).reshape(size[::-1])
