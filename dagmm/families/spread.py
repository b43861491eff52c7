"""A scale for each column of real data, from which Gaussian priors and floors take their units."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dagmm.errors import DataError
from dagmm.families.coefficients import solve
from dagmm.families.predictor import scaling, standardised
from dagmm.support.arrays import Floats

MAX_SIZE = 1e150  # its square, summed over many rows, still fits in a float
# The least variance, as a share of a state's estimated one:
FLOOR = 1e-8  # so low that it only stops a state from shrinking onto one row
FLOOR_WITH_REPEATS = 1e-3  # rounded data would pay a state well for sitting on one value
FLOOR_OF_CONSTANT = 1e-4  # of the constant's square, as such a column has no spread to go by
FAR = 3.0  # ranges; values further out than this would set a regression or a variance alone


class Spread(NamedTuple):
    """For each column: the variance that pseudo-observations have, and the least one allowed."""

    variance: Floats
    floor: Floats


@dataclass(frozen=True, eq=False)
class Survey:
    """A sample of a factor's rows, which `count` configurations share.

    A summary can cost more than a short fit, so none is made until something reads it.
    """

    values: Floats
    inputs: Floats
    count: int
    summarize: Callable[[Floats, Floats, int], Any] | None

    @cached_property
    def summary(self) -> Any:
        return self.summarize and self.summarize(self.values, self.inputs, self.count)

    @cached_property
    def highest_floor(self) -> float:
        """A quick bound on the floors that `spread` would find, from the columns' ranges."""
        columns = self.values.T.copy()  # NumPy is slow to reduce down short rows
        ranges = (np.fmax.reduce(columns, 1) - np.fmin.reduce(columns, 1)).tolist()
        if not all(2 / MAX_SIZE < each < MAX_SIZE for each in ranges):
            return np.inf
        return FLOOR_WITH_REPEATS * (max(ranges) / (2 * self.count)) ** 2


NO_SURVEY = Survey(np.empty((0, 0)), np.empty((0, 0)), 1, None)


def check_sizes(values: Floats) -> None:
    """Refuse columns whose variances a float could not hold."""
    sizes = np.fmax.reduce(abs(values), initial=0)
    if (wrong := (sizes > MAX_SIZE) | ((sizes > 0) & (sizes < 1 / MAX_SIZE))).any():
        raise DataError(
            f"A real column's largest value is {sizes[wrong][0]:.3g}, and its variance would not "
            f"fit in a float. Rescale it to between {1 / MAX_SIZE:g} and {MAX_SIZE:g}."
        )


def has_gaps(values: Floats) -> bool:
    """Tell whether any entry is missing. A family is never handed a row that is all gaps."""
    return values.shape[1] > 1 and bool(np.isnan(values).any())


def fill_gaps(values: Floats) -> Floats:
    """Put each column's mean in its gaps."""
    seen = ~np.isnan(values)
    if seen.all():
        return values
    return np.where(seen, values, values.sum(0, where=seen) / np.maximum(seen.sum(0), 1))


def drawn_in(values: Floats, reach: float = 0.5) -> Floats:
    """Fill the gaps, and move outliers to within `reach` ranges of the other values' range."""
    ordered, seen = np.sort(values, axis=0), (~np.isnan(values)).sum(0)
    outliers, columns = (seen + 180) // 200, np.arange(values.shape[1])  # 1 in 200, from 20 rows
    low, high = ordered[outliers, columns], ordered[seen - 1 - outliers, columns]
    margin = np.where(high > low, high - low, np.inf) * reach
    return fill_gaps(np.clip(values, low - margin, high + margin))


def unexplained(values: Floats, inputs: Floats) -> Floats:
    """Return what is left of the values after one regression on the inputs."""
    # With under four rows a coefficient, the line would explain away the states too.
    if not inputs.shape[1] or len(inputs) < 4 * (1 + inputs.shape[1]):
        return values
    inputs, filled = drawn_in(inputs, FAR), drawn_in(values, FAR)
    rows, origin = standardised(scaling(inputs, 1), inputs), filled[0]
    return values - origin - rows.T @ solve(rows @ rows.T, rows @ (filled - origin))


def spread(values: Floats, inputs: Floats, count: int) -> Spread:
    """Estimate the variance that each of `count` states would have if they shared the data evenly.

    The overall variance would be far too large for states that lie well apart. A low quantile of
    the distances between pairs of rows sees only pairs from one state, and ignores outliers.
    """
    check_sizes(values)
    left = unexplained(values, inputs)
    shuffled = left[np.random.default_rng(0).permutation(len(values))]
    distances = np.sort(abs(shuffled - shuffled[np.arange(-1, len(values) - 1)]), axis=0)
    pairs, repeats = (distances >= 0).sum(0), (distances == 0).sum(0)
    rank = (pairs - repeats) // (4 * count)  # a quarter of the pairs that lie within a state
    chosen = distances[np.minimum(repeats + rank, len(values) - 1), np.arange(values.shape[1])]
    # Near zero, a share q of the distances between normal rows is below q sqrt(pi) deviations.
    share = (rank + 1) / (pairs - repeats + 1)
    filled = drawn_in(left, FAR)
    original = filled if left is values else drawn_in(values, FAR)
    overall, total = (filled - filled[0]).var(0), (original - original[0]).var(0)
    overall = np.minimum(overall, total)  # a stray input can leave residuals wider than the values
    variance = np.fmin(np.square(chosen / share) / np.pi, overall) / count**2
    variance = np.where(chosen > 0, variance, overall / count**2)
    if inputs.shape[1]:  # they may explain a column exactly, and leave only rounding
        variance = np.maximum(variance, total * min(1e-12 * inputs.shape[1], count**-2.0))
    floor = variance * np.where(repeats > pairs / 100, FLOOR_WITH_REPEATS, FLOOR)
    # A constant column sits on its floor in every state, so that it favours none.
    constant = ~(np.fmax.reduce(values) > np.fmin.reduce(values))
    size = np.where(original[0] != 0, np.square(original[0]), 1)
    return Spread(
        np.where(constant, 0, variance), np.where(constant, FLOOR_OF_CONSTANT * size, floor)
    )
