"""Bayes' theorem on tables with named axes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dagmm.support.limits import check_entries


class Table(NamedTuple):
    """An array with a name for each axis. A conditional distribution has its child's axis last.

    Axes that share a name are one variable, so only their diagonal counts.
    """

    axes: tuple[Any, ...]
    values: NDArray[Any]

    def over(self, axes: Sequence[Hashable]) -> NDArray[Any]:
        """Return a view along `axes`, which include its own. The others have length 1."""
        own = list(dict.fromkeys(self.axes))
        places = [axes.index(axis) for axis in own]
        ordered = sorted(range(len(own)), key=places.__getitem__)
        values = np.einsum(self.values, [own.index(axis) for axis in self.axes], ordered)
        return np.expand_dims(values, [i for i in range(len(axes)) if i not in places])


def flip(prior: Table, likelihood: Table) -> tuple[Table, Table]:
    """Turn P(x | A) and P(y | x, B) into P(y | A, B) and P(x | A, B, y).

    Where y is impossible any row would do for x, and it keeps its prior.
    """
    x, y = prior.axes[-1], likelihood.axes[-1]
    sizes = {
        axis: size
        for table in (prior, likelihood)
        for axis, size in zip(table.axes, table.values.shape, strict=True)
    }
    check_entries(
        prod(sizes.values()),
        "The merged table of this reversal",
        "Reverse an edge whose two ends share more of their parents.",
    )
    axes = (*(axis for axis in sizes if axis not in (x, y)), y, x)
    before, forward = prior.over(axes), likelihood.over(axes)
    evidence = (before * forward).sum(axis=-1, keepdims=True)
    # Dividing first keeps a posterior whose joint alone would underflow.
    usable = evidence >= np.finfo(float).tiny
    after = before * np.where(usable, forward / np.where(usable, evidence, 1.0), 1.0)
    return Table(axes[:-1], evidence[..., 0]), Table(axes, after)
