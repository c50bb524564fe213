"""Filters of the nonsubsampled contourlet transform (da Cunha, Zhou and Do, 2006), as NumPy arrays.

One pair of polynomials gives every two-channel bank; the kernel substituted into them sets the bank's shape.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.signal import convolve2d

Kernel: TypeAlias = NDArray[np.float64]
FilterPair: TypeAlias = tuple[Kernel, Kernel]

_A, _B = 1 - np.sqrt(2), 1 / np.sqrt(2)
_H = np.array([1, _B, _A * _B]) / np.sqrt(2)
_G = np.array([1, -2 * _A, _A * _B, -_A * _A * _B]) / np.sqrt(2)
DIRECTIONS = (1, 2, 4)


def stack_centred(kernels: list[Kernel]) -> Kernel:
    """Return [size, size, count], with the smaller kernels padded."""
    size = max(map(len, kernels))
    return np.stack([np.pad(kernel, (size - len(kernel)) // 2) for kernel in kernels], axis=-1)


def _polynomial(coefficients: Kernel, x: Kernel) -> Kernel:
    powers = [np.ones((1, 1))]
    for _ in coefficients[1:]:
        powers.append(convolve2d(powers[-1], x))
    return stack_centred(powers) @ coefficients


@dataclass(frozen=True)
class Bank:
    analysis: FilterPair
    synthesis: FilterPair

    @classmethod
    def of(cls, x: Kernel) -> "Bank":
        return cls((_polynomial(_H, x), _polynomial(_G, -x)), (_polynomial(_G, x), _polynomial(_H, -x)))


PYRAMID = Bank.of(np.outer([1, 2, 1], [1, 2, 1]) / 8 - np.pad([[1.0]], 1))
FAN = Bank.of(np.array([[0, 1, 0], [-1, 0, -1], [0, 1, 0]]) / 4)


def _quincunx(kernel: Kernel) -> Kernel:
    """Move the tap at (r, c) from the centre to (r + c, c - r)."""
    rows, columns = np.nonzero(kernel)
    r, c = rows - len(kernel) // 2, columns - len(kernel) // 2
    radius = int(np.max(np.abs(r) + np.abs(c)))
    result = np.zeros((2 * radius + 1,) * 2)
    result[radius + r + c, radius + c - r] = kernel[rows, columns]
    return result


def directional_filters(fans: FilterPair, directions: int) -> list[Kernel]:
    """Return one kernel for each leaf of the directional tree, in the order 00, 01, 10, 11."""
    if directions not in DIRECTIONS:
        raise ValueError(f"directions must be one of {DIRECTIONS}; got {directions}.")
    if directions == 1:
        return [np.ones((1, 1))]
    if directions == 2:
        return list(fans)
    return [convolve2d(first, _quincunx(second)) for first in fans for second in fans]
