"""Bayes' theorem on tables with named axes."""

from __future__ import annotations

from math import prod

import numpy as np

from dagmm.potentials import WeightTable
from dagmm.support.limits import check_entries


def flip(prior: WeightTable, likelihood: WeightTable) -> tuple[WeightTable, WeightTable]:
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
    return WeightTable(axes[:-1], evidence[..., 0]), WeightTable(axes, after)
