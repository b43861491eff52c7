"""Names for the arrays that the layers exchange, their logarithms, and flat indexes into them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Rows = slice | Ints


def logarithm(weights: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(weights)


def unravel(flat: Ints, sizes: Sequence[int]) -> list[Ints]:
    """Return each axis's index. `np.unravel_index` is wrong for long (n, 1) arrays in NumPy 2.4."""
    indexes = []
    for size in reversed(sizes):
        flat, index = np.divmod(flat, size)
        indexes.append(index)
    return indexes[::-1]


def ravel(indexes: Sequence[Ints], sizes: Sequence[int], shape: tuple[int, ...]) -> Ints:
    """Undo `unravel`, broadcasting the indexes to `shape`."""
    flat = np.zeros(shape, np.intp)
    for index, size in zip(indexes, sizes, strict=True):
        flat = flat * size + index
    return flat
