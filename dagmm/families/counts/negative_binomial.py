"""Counts that vary more than Poisson's."""

from __future__ import annotations

import numpy as np

from dagmm.families.base import first_non_count
from dagmm.families.domains import Domain, Params
from dagmm.families.pointwise import Average, PointwiseFamily
from dagmm.families.special import beta_tail, log_rising
from dagmm.families.spread import Survey
from dagmm.support.arrays import Floats

_LEAST_EXCESS = 0.05  # of a guess's variance over Poisson's; with less, Newton's steps see a plain


class NegativeBinomial(PointwiseFamily):
    """A count with this `mean`, whose variance is mean + mean² / `dispersion`."""

    domains = {"mean": Domain.NON_NEGATIVE, "dispersion": Domain.POSITIVE}  # noqa: RUF012
    ceilings = {"dispersion": 1e12}  # noqa: RUF012
    whole_numbers = True

    def check_values(self, values: Floats) -> tuple[int, str] | None:
        return first_non_count(values, "a negative binomial count is")

    def log_pdf(self, x: Floats, mean: Floats, dispersion: Floats) -> Floats:
        from scipy.special import gammaln, xlogy

        excess = log_rising(dispersion, x) - (dispersion + x) * np.log1p(mean / dispersion)
        return xlogy(x, mean) - gammaln(x + 1) + excess

    def lower_tail(self, x: Floats, mean: Floats, dispersion: Floats) -> Floats:
        total = mean + dispersion
        mass = beta_tail(dispersion, np.floor(x) + 1, dispersion / total, mean / total)
        return np.where(x < 0, 0, mass)

    def upper_tail(self, x: Floats, mean: Floats, dispersion: Floats) -> Floats:
        total = mean + dispersion
        mass = beta_tail(np.floor(x) + 1, dispersion, mean / total, dispersion / total)
        return np.where(x < 0, 1, mass)

    def draw(self, rng: np.random.Generator, mean: Floats, dispersion: Floats) -> Floats:
        return rng.poisson(rng.gamma(dispersion, mean / dispersion)).astype(float)

    def mean_and_variance(self, mean: Floats, dispersion: Floats) -> tuple[Floats, Floats]:
        return mean, mean + mean**2 / dispersion

    def guess(self, x: Floats, average: Average) -> Params:
        mean = average(x)
        excess = np.maximum(average(np.square(x - mean)) / mean - 1, _LEAST_EXCESS)
        return {"mean": mean, "dispersion": mean / excess}

    def limits(self, typical: Params, survey: Survey) -> dict[str, tuple[float, float]]:
        return {}  # no probability is above one, so nothing collapses

    def embed(self, values: Floats, inputs: Floats) -> Floats:
        return np.arcsinh(np.sqrt(values))  # a root for small counts, and a logarithm for large
