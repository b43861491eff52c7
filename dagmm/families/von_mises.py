"""Angles."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from dagmm.arrays import Floats, Ints
from dagmm.families.base import Params, Prior
from dagmm.families.domains import Domain
from dagmm.families.exponential import ExponentialFamily, for_rows, per_column

MAX_CONCENTRATION = 1e6


class VonMises(ExponentialFamily):
    """An angle in radians, about `mean` with `concentration`. Its prior is the uniform circle.

    `cdf` runs from -pi to pi. `moments` gives the mean direction and the circular variance.
    """

    domains = {"mean": Domain.REAL, "concentration": Domain.NON_NEGATIVE}  # noqa: RUF012

    def features(self, x: Floats) -> Sequence[Floats]:
        return [np.cos(x), np.sin(x)]

    def natural(self, params: Params) -> Sequence[Floats]:
        from scipy.special import i0e

        mean, kappa = params["mean"], params["concentration"]
        return [-np.log(2 * np.pi * i0e(kappa)) - kappa, kappa * np.cos(mean), kappa * np.sin(mean)]

    def estimate(self, *means: Floats) -> Params:
        cos, sin = means
        length = np.clip(np.hypot(cos, sin), 1e-100, 1 - 0.5 / MAX_CONCENTRATION)
        kappa = length * (2 - length**2) / (1 - length**2)
        for _ in range(5):  # Newton's method
            current = _resultant(kappa)
            kappa -= (current - length) / (1 - current**2 - current / kappa)
        return {"mean": np.arctan2(sin, cos), "concentration": kappa}

    def score(self, params: Params, count: Floats, *sums: Floats) -> Params:
        (cos, sin), mean, kappa = sums, params["mean"], params["concentration"]
        return {
            "mean": kappa * (sin * np.cos(mean) - cos * np.sin(mean)),
            "concentration": cos * np.cos(mean) + sin * np.sin(mean) - count * _resultant(kappa),
        }

    def pseudo_observations(self, values: Floats) -> ArrayLike:
        return [0, np.pi]

    def embed(self, values: Floats, inputs: Floats) -> Floats:
        return np.hstack(self.features(values))

    def collapsed(self, params: Params, prior: Prior) -> int:
        return int((params["concentration"] > 0.99 * MAX_CONCENTRATION).sum())

    def sample(
        self, params: Params, configurations: Ints, inputs: Floats, rng: np.random.Generator
    ) -> Floats:
        mean, kappa = (per_column(params, name)[configurations] for name in self.domains)
        return rng.vonmises(mean, kappa)

    def cdf(self, params: Params, values: Floats, inputs: Floats) -> Floats:
        from scipy.stats import vonmises

        mean, kappa = (per_column(params, name) for name in self.domains)
        angles = np.where(abs(values) > np.pi, (values + np.pi) % (2 * np.pi) - np.pi, values)
        kappa = np.maximum(kappa, 1e-300)
        below = vonmises.cdf(angles[:, None] - mean, kappa) - vonmises.cdf(-np.pi - mean, kappa)
        return below.clip(0, 1)

    def moments(self, params: Params, inputs: Floats) -> tuple[Floats, Floats]:
        mean, kappa = (per_column(params, name) for name in self.domains)
        return for_rows(inputs, mean, 1 - _resultant(kappa))


def _resultant(kappa: Floats) -> Floats:
    """Return the expected cosine of the angle from the mean."""
    from scipy.special import i0e, i1e

    return i1e(kappa) / i0e(kappa)
