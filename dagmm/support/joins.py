"""Matching lists of integer keys, and following lists of edges."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dagmm.support.arrays import Ints, ranges

_LARGEST_KEY = 2**62


class Matches(NamedTuple):
    """For each of some keys, a run of the places in `order` that have that key."""

    starts: Ints
    counts: Ints
    order: Ints

    @property
    def size(self) -> int:
        return int(self.counts.sum())

    def pairs(self) -> tuple[Ints, Ints]:
        """Return the number of the key and the place, for every match."""
        owners = np.arange(len(self.counts), dtype=np.int32).repeat(self.counts)
        return owners, self.order[ranges(self.starts, self.counts)]


class Index:
    """Keys, sorted so that their places can be found."""

    def __init__(self, keys: Ints) -> None:
        self._order = keys.argsort(kind="stable").astype(np.int32)
        self._keys = keys[self._order]

    def matches(self, keys: Ints) -> Matches:
        starts = self._keys.searchsorted(keys)
        return Matches(starts, self._keys.searchsorted(keys, "right") - starts, self._order)


def row_keys(columns: Sequence[Ints], count: int) -> Ints:
    """Return a number for each row of some columns of codes, which orders the rows as they do."""
    keys, bound = np.zeros(count, np.int64), 1
    for column in columns:
        size = int(column.max(initial=0)) + 1
        if bound * size > _LARGEST_KEY:
            keys, bound = np.unique(keys, return_inverse=True)[1], count
        keys, bound = keys * size + column, bound * size
    return keys


def numbered(columns: Sequence[Ints], count: int) -> tuple[Ints, Ints]:
    """Number the distinct rows of some columns in order; return each row's, and a row with each."""
    _, firsts, numbers = np.unique(row_keys(columns, count), return_index=True, return_inverse=True)
    return numbers, firsts


def reachable(tails: Sequence[Ints], heads: Sequence[Ints], root: int) -> NDArray[np.bool_]:
    """Return which nodes some sets of edges lead to from the `root`, which is the last node."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order

    rows, columns = (np.concatenate(own, dtype=np.int32) for own in (tails, heads))
    graph = csr_array((np.ones(len(rows), bool), (rows, columns)), (root + 1, root + 1))
    found = np.zeros(root + 1, bool)
    found[breadth_first_order(graph, root, return_predecessors=False)] = True
    return found
