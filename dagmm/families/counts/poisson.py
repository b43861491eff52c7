"""Counts."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from dagmm.families.base import first_non_count
from dagmm.families.domains import Domain, Params
from dagmm.families.exponential import SHARP, ExponentialFamily
from dagmm.families.special import log_factorial
from dagmm.families.table import ratio
from dagmm.support.arrays import Floats


class Poisson(ExponentialFamily):
    """A count with mean `rate`. Its pseudo-observation is a count of one."""

    domains = {"rate": Domain.NON_NEGATIVE}  # noqa: RUF012
    whole_numbers = True

    def check_values(self, values: Floats) -> tuple[int, str] | None:
        return first_non_count(values, "a Poisson count is")

    def log_pdf(self, x: Floats, rate: Floats) -> Floats:  # type: ignore[override]
        from scipy.special import gammaln, xlogy

        return xlogy(x, rate) - rate - gammaln(x + 1)

    def features(self, x: Floats) -> Sequence[Floats]:
        return [x]

    def natural(self, params: Params) -> Sequence[Floats]:
        return [-params["rate"], np.log(params["rate"])]

    def log_base(self, x: Floats) -> Floats:
        return -log_factorial(x)

    def sharp_density(self, params: Params) -> Callable[[Floats], Floats] | None:
        rate = params["rate"]
        return (lambda x: saddle_point(x, rate)) if rate.max() > SHARP else None

    def estimate(self, *means: Floats) -> Params:
        return {"rate": means[0]}

    def score(self, params: Params, count: Floats, *sums: Floats) -> Params:
        return {"rate": ratio(sums[0], params["rate"]) - count}

    def pseudo_observations(self, values: Floats) -> ArrayLike:
        return [1.0]

    def embed(self, values: Floats, inputs: Floats) -> Floats:
        return np.sqrt(values)

    def draw(self, rng: np.random.Generator, rate: Floats) -> Floats:
        return rng.poisson(rate).astype(float)

    def lower_tail(self, x: Floats, rate: Floats) -> Floats:
        from scipy.special import pdtr

        return np.where(x < 0, 0, pdtr(np.floor(x), rate))

    def upper_tail(self, x: Floats, rate: Floats) -> Floats:
        from scipy.special import pdtrc

        return np.where(x < 0, 1, pdtrc(np.floor(x), rate))

    def mean_and_variance(self, rate: Floats) -> tuple[Floats, Floats]:
        return rate, rate


def saddle_point(count: Floats, rate: Floats) -> Floats:
    """Return the Poisson log density of any real count, in a form whose terms do not cancel.

    It is the log density where the rate equals the count, less half the deviance.
    """
    from scipy.special import gammaln

    stirling = -np.log(2 * np.pi * count) / 2 - (1 - 1 / (30 * count**2)) / (12 * count)
    peak = np.where(count > 1e3, stirling, count * np.log(count) - count - gammaln(count + 1))
    excess = (rate - count) / count
    series = excess**2 * (1 / 2 - excess * (1 / 3 - excess * (1 / 4 - excess / 5)))
    logs = np.where(excess > -0.5, np.log1p(excess), np.log(rate) - np.log(count))
    deviance = count * np.where(abs(excess) < 1e-4, series, excess - logs)
    return np.where(count == 0, -rate, peak - deviance)
