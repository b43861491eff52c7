"""Posteriors of real variables that random effects have made other than normal."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dagmm.data.normal_rows import NormalRows
from dagmm.inference.effects.lattice import Nodes
from dagmm.support.arrays import Floats, Ints
from dagmm.support.bisection import bisected


@dataclass(frozen=True, eq=False, repr=False)
class EffectRows(NormalRows):
    """One effect's moments in each sequence, with the nodes from which its quantiles follow.

    Attributes:
        nodes: with only this effect's part of each point, and of each cell.
    """

    nodes: Nodes

    @classmethod
    def of(cls, nodes: Nodes, span: slice, shape: tuple[int, ...]) -> EffectRows:
        nodes = nodes._replace(points=nodes.points[:, span], cells=nodes.cells[:, span])
        apart = nodes.points - (means := nodes.mean(nodes.points))[nodes.owners]
        covs = nodes.mean(apart[:, :, None] * apart[:, None])
        return cls(means, covs, np.arange(len(means)), shape, nodes)

    def quantile(self, q: float) -> Floats:
        """Return the value below which each entry lies with probability `q`, to about 1e-4 of it.

        Between the nodes, the density is the one with no wave shorter than two of their steps.
        """
        from scipy.special import sici

        super().quantile(q)  # checks it
        nodes, steps = self.nodes, np.linalg.norm(self.nodes.cells, axis=2)[self.nodes.owners]
        low, high = (end.reduceat(nodes.points, nodes.firsts) for end in (np.minimum, np.maximum))

        def below(values: Floats) -> Floats:
            waves = sici(np.pi * (values[nodes.owners] - nodes.points) / steps)[0]
            return nodes.mean(waves / np.pi + 0.5)

        return bisected(below, low, high, q)[self.which].reshape(-1, *self.shape)


class Part(NamedTuple):
    """Some normal distributions, the rows whose mixtures they belong to, and their shares."""

    rows: Ints
    shares: Floats
    normals: NormalRows


@dataclass(frozen=True, eq=False, repr=False)
class MixedRows(NormalRows):
    """The moments of a mixture of normal distributions on each row, and its parts."""

    parts: Sequence[Part]

    @classmethod
    def of(cls, parts: Sequence[Part]) -> MixedRows:
        def about_the_mean(part: Part) -> Floats:
            own, apart = part.normals, part.normals.means - means[part.rows]
            return own.covs[own.which] + apart[:, :, None] * apart[:, None]

        means = _averaged(parts, lambda part: part.normals.means)
        covs = _averaged(parts, about_the_mean)
        return cls(means, covs, np.arange(len(means)), parts[0].normals.shape, parts)

    @np.errstate(divide="ignore", invalid="ignore")  # of values that are known
    def quantile(self, q: float) -> Floats:
        """Return the value below which each entry lies with probability `q`."""
        from scipy.special import ndtr

        def level(values: Floats, part: Part) -> Floats:
            means = part.normals.means
            scores = (values[part.rows] - means) / part.normals.variance.reshape(means.shape) ** 0.5
            return np.nan_to_num(ndtr(scores), nan=1)

        super().quantile(q)  # checks it
        means = _averaged(self.parts, lambda part: part.normals.means)
        reach = np.sqrt(self.covs.diagonal(0, 1, 2).clip(0) / min(q, 1 - q))  # by Chebyshev
        found = bisected(
            lambda x: _averaged(self.parts, partial(level, x)), means - reach, means + reach, q
        )
        return found[self.which].reshape(-1, *self.shape)


def _averaged(parts: Sequence[Part], values: Callable[[Part], Floats]) -> Floats:
    sums = None
    for part in parts:
        own = values(part)
        if sums is None:
            sums = np.zeros((1 + max(each.rows.max() for each in parts), *own.shape[1:]))
        np.add.at(sums, part.rows, (own.T * part.shares).T)
    assert sums is not None
    return sums
