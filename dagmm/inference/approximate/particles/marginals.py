"""What a filter found of each variable on each row."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from dagmm.data.normal_rows import NormalRows
from dagmm.engine import Method
from dagmm.families.angles.circular import Circular
from dagmm.inference.approximate.particles.cloud import Cloud
from dagmm.inference.approximate.particles.filter import Filter
from dagmm.support.arrays import Floats
from dagmm.support.bisection import bisected

_RECENT_LEVELS = 16  # quantiles that are kept, since each takes a run of the filter


@dataclass(frozen=True, eq=False, repr=False)
class ParticleRows(NormalRows):
    """The particles' distribution on each row, which need not be normal.

    Attributes:
        quantiles: from a probability, (any, D) values, numbered as the covariances are.
    """

    quantiles: Callable[[float], Floats]

    def _quantile(self, level: float) -> Floats:
        return self.quantiles(level)[self.which].reshape(-1, *self.shape)


def marginals(walk: Filter, cloud: Cloud, name: str, method: Method) -> Any:
    """Return (rows, K) probabilities, or `ParticleRows`."""
    stages, family, rows = walk.stages, walk.definition.families[name], walk.data.rows
    summary = cloud.summary[:, stages.columns[name] :]
    if name in stages.roles.summed:
        labels = np.eye(walk.definition.size(name))[stages.codes[name, 0]]
        return summary[:, : len(labels)] @ labels
    if family.discrete:
        return summary[:, : walk.definition.size(name)].copy()
    size = prod(family.value_shape or ())
    means, covs = summary[:, :size], summary[:, size : size + size**2].reshape(rows, size, size)
    if name not in stages.rings:  # each particle's own covariance adds to that of their means
        covs = covs + summary[:, size + size**2 :][:, : size**2].reshape(covs.shape)
    if isinstance(family, Circular):
        moments = _by_row(walk, method, name, partial(_circular, family))
        means, covs = moments[:, 0], moments[:, 1, None] * np.eye(size)
    quantiles = _Quantiles(walk, method.exact, name)
    return ParticleRows(means, covs, np.arange(rows), family.value_shape or (), quantiles)


class _Quantiles:
    """Runs the filter again for each probability, which saves keeping every row's particles."""

    def __init__(self, walk: Filter, method: Method, name: str) -> None:
        self._arguments, self._recent = (walk, method, name), dict[float, Floats]()

    def __call__(self, level: float) -> Floats:
        if level not in self._recent:
            if len(self._recent) == _RECENT_LEVELS:
                self._recent.clear()
            self._recent[level] = _by_row(*self._arguments, partial(_quantile, level))
        return self._recent[level]


def _by_row(walk: Filter, method: Method, name: str, measure: Callable[..., Any]) -> Floats:
    """Return a measure of each row's weights, and the particles' means and variances, (D, any)."""
    found = []

    def look(cloud: Cloud, row: int) -> None:
        if walk.linear and name not in walk.stages.rings:
            means, variances = walk.linear.moments(cloud.lines[walk.stages.first_linear :], name)
        else:
            means, variances = walk.reader(cloud, row)[walk.stages.now(name)].T, None
        alive = cloud.shares > 0
        found.append(
            measure(
                cloud.shares[alive],
                means[:, alive],
                variances if variances is None else variances[:, alive],
            )
        )

    walk.run(method, look)
    return np.array(found)


def _circular(family: Circular, shares: Floats, values: Floats, _: None) -> Any:
    return np.concatenate(family.mixed_moments(shares[:, None], values.T[None], np.zeros(1)))


def _quantile(level: float, shares: Floats, means: Floats, variances: Floats | None) -> Floats:
    if variances is None:
        weights = np.broadcast_to(shares, means.shape)
        return np.quantile(means, level, axis=1, method="inverted_cdf", weights=weights)
    from scipy.special import ndtr, ndtri

    deviations = np.sqrt(variances.clip(0))
    each = means + ndtri(level) * deviations  # a mixture's lies among those of its parts

    def below(values: Floats) -> Floats:
        return ndtr(np.nan_to_num((values[:, None] - means) / deviations, nan=np.inf)) @ shares

    return bisected(below, each.min(1), each.max(1), level)
