"""Names for the arrays that the layers exchange, their logarithms, and flat indexes into them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Rows = slice | Ints

MISSING = -1
"""The code of a gap in a discrete column. A real column has NaN."""

LOWEST = -np.finfo(float).max
_FEW_ENTRIES = 400  # below this, NumPy's cost is its number of calls


def gaps(column: NDArray[Any]) -> NDArray[np.bool_]:
    """Return a mask of a column's gaps, of the same shape."""
    return np.isnan(column) if column.ndim == 2 else column == MISSING


def blank_rows(column: NDArray[Any]) -> NDArray[np.bool_]:
    """Return which rows of a column have no value at all."""
    return np.isnan(column).all(1) if column.ndim == 2 else column == MISSING


def sealed(array: Floats) -> Floats:
    """Return a read-only copy."""
    array = np.array(array, order="C")
    array.flags.writeable = False
    return array


def listed(rows: Rows) -> Ints:
    return np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows


def ranges(starts: Ints | int, counts: Ints) -> Ints:
    """Return some numbers from each of several starts, end to end."""
    numbers = (starts - counts.cumsum() + counts).repeat(counts)
    numbers += np.arange(len(numbers))
    return numbers


def logarithm(weights: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(weights)


def log_sum(array: Floats, count: int, operator: str = "sum") -> Floats:
    """Sum the weights over the first `count` axes of a log array, or maximise them."""
    if not count:
        return array
    flat = array.reshape(-1, *array.shape[count:])
    if operator == "max":
        return np.maximum.reduce(flat)
    if flat.size < _FEW_ENTRIES:
        return np.logaddexp.reduce(flat)
    peak = np.maximum.reduce(flat, initial=LOWEST)
    shifted = flat - peak
    with np.errstate(divide="ignore"):
        return np.log(np.add.reduce(np.exp(shifted, out=shifted))) + peak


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
