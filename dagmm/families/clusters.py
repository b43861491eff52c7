"""A small k-means for starting values. Importing scikit-learn would take longer than most fits."""

from __future__ import annotations

import numpy as np

from dagmm.families.spread import drawn_in
from dagmm.support.arrays import Floats, Ints

_LLOYD_STEPS = 8  # a start need only be rough, as EM goes on from it
_STEPS = 2**12  # to which a deviation is rounded


def standardize(points: Floats) -> Floats:
    """Centre and scale each column, and draw in outliers, which would each claim a cluster."""
    points = drawn_in(points)
    points -= np.sort(points, axis=0)[len(points) // 2]
    deviation = points.std(0)
    # Rounding makes the result, and so every tie between distances, free of the data's units.
    return np.round(points / np.where(deviation > 0, deviation, 1) * _STEPS) / _STEPS


def log_distances(points: Floats) -> Floats:
    """Return how far standardised points lie from the centre, where scales form even clusters."""
    distances = abs(points)
    # The offset keeps the points that happen to lie at the very centre from forming a cluster.
    return np.log(distances + np.quantile(distances, 0.1, axis=0) + 1 / _STEPS)


def cluster(
    points: Floats,
    count: int,
    rng: np.random.Generator,
    known: Ints | None = None,
    rough: bool = False,
) -> Ints:
    """Return each point's cluster, from greedy k-means++ seeds.

    `known` holds clusters that are already settled, and -1 for the other points. `rough` clusters
    are just the points nearest to plain k-means++ seeds.
    """
    known = np.full(len(points), -1) if known is None else known
    norms = np.vecdot(points, points)

    def distances(centres: Floats) -> Floats:
        return np.maximum(np.vecdot(centres, centres)[:, None] - 2 * centres @ points.T + norms, 0)

    centres, sizes = means(points, known, count)
    nearest = distances(centres[sizes > 0]).min(0, initial=4 * norms.max() + 1)
    for empty in np.flatnonzero(sizes == 0):
        cumulative = np.cumsum(nearest + 1e-12)
        draws = rng.random(2 + int(np.log(count)) if empty and not rough else 1) * cumulative[-1]
        candidates = points[np.searchsorted(cumulative, draws)]
        outcomes = np.minimum(distances(candidates), nearest)
        best = outcomes.sum(1).argmin()
        centres[empty], nearest = candidates[best], outcomes[best]
    labels = known
    for _ in range(1 if rough else _LLOYD_STEPS):
        before, labels = labels, np.where(known >= 0, known, distances(centres).argmin(0))
        if np.array_equal(before, labels):
            break
        found, sizes = means(points, labels, count)
        centres = np.where(sizes[:, None] > 0, found, centres)
    return labels


def relocate(points: Floats, labels: Ints, count: int, rng: np.random.Generator) -> Ints:
    """Merge two clusters that are close or small, and use the freed label to split a wide one."""
    centres, sizes = means(points, labels, count)
    norms = np.vecdot(centres, centres)
    apart = np.maximum(norms + norms[:, None] - 2 * centres @ centres.T, 0)
    cost = apart * np.outer(sizes, sizes) / (sizes + sizes[:, None] + 1)
    cost = cost * rng.lognormal(size=cost.shape) + np.diag(np.full(count, np.inf))
    kept, freed = np.unravel_index(cost.argmin(), cost.shape)
    scatter = np.bincount(labels, np.square(points - centres[labels]).sum(1), count).astype(float)
    scatter[[kept, freed]] *= 1e-9
    wide = (scatter * rng.lognormal(sigma=0.5, size=count)).argmax()
    rows = np.flatnonzero(labels == wide)
    labels = np.where(labels == freed, kept, labels)
    if len(rows):
        labels[rows[cluster(points[rows], 2, rng) == 1]] = freed
    return labels


def means(points: Floats, labels: Ints, count: int) -> tuple[Floats, Floats]:
    """Return each cluster's centre and size."""
    members = (labels == np.arange(count)[:, None]).astype(float)
    sizes = members.sum(1)
    return members @ points / np.maximum(sizes, 1)[:, None], sizes
