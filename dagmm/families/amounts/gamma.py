"""Positive amounts, with or without exact zeros."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dagmm.families.base import Prior, first_row
from dagmm.families.counts.poisson import saddle_point
from dagmm.families.domains import Domain, Params
from dagmm.families.exponential import SHARP, ExponentialFamily
from dagmm.families.spread import Survey
from dagmm.families.table import ratio
from dagmm.support.arrays import Floats

MAX_SHAPE = 1e6  # a deviation of 0.1% of the mean; stops a state from shrinking onto one row


class Gamma(ExponentialFamily):
    """A gamma distribution with `shape` and `scale`; with `zeros`, also a mass `zero` at 0."""

    main = "scale"

    def __init__(self, zeros: bool = False, columns: str | Iterable[str] | None = None) -> None:
        super().__init__(columns)
        self.zeros = bool(zeros)
        self.domains = {"shape": Domain.POSITIVE, "scale": Domain.POSITIVE}
        if zeros:
            self.domains |= {"zero": Domain.PROBABILITY}

    def check_values(self, values: Floats) -> tuple[int, str] | None:
        return first_row(values < 0, "a gamma value cannot be negative") or first_row(
            (values == 0) & (not self.zeros), "exact zeros need Gamma(zeros=True)"
        )

    def log_pdf(self, x: Floats, shape: Floats, scale: Floats, zero: Any = 0) -> Floats:  # type: ignore[override]
        from scipy.special import gammaln

        logs = (shape - 1) * np.log(x) - x / scale - (gammaln(shape) + shape * np.log(scale))
        return np.where(x > 0, logs + np.log1p(-zero), np.log(zero)) if self.zeros else logs

    def features(self, x: Floats) -> Sequence[Floats]:
        positive = x > 0
        return [x, np.log(np.where(positive, x, 1)), positive * 1.0, ~positive * 1.0]

    def natural(self, params: Params) -> Sequence[Floats]:
        from scipy.special import gammaln

        shape, scale = params["shape"], params["scale"]
        zero = params.get("zero", np.zeros_like(shape))
        positive = np.log1p(-zero) - gammaln(shape) - shape * np.log(scale)
        at_zero = np.log(zero) if self.zeros else zero
        return [np.zeros_like(shape), -1 / scale, shape - 1, positive, at_zero]

    def sharp_density(self, params: Params) -> Callable[[Floats], Floats] | None:
        shape, scale, zero = params["shape"], params["scale"], params.get("zero", 0.0)

        def log_density(x: Floats) -> Floats:
            positive = saddle_point(shape, x / scale) + np.log(shape) - np.log(x) + np.log1p(-zero)
            return np.where(x > 0, positive, np.log(zero))

        return log_density if shape.max() > SHARP else None

    def estimate(self, *means: Floats) -> Params:
        from scipy.special import digamma, zeta

        total, logs, positive, zero = means
        mean = np.where(total > 0, total / positive, 1)
        # The shape solves log(shape) - digamma(shape) = gap; Newton's method on 1 / shape.
        gap = np.where(total > 0, np.log(mean) - logs / positive, np.euler_gamma)
        gap = np.maximum(gap, 0.5 / MAX_SHAPE)
        shape = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
        for _ in range(4):  # the first guess is within 1.5%, and each step doubles its digits
            excess = np.log(shape) - digamma(shape) - gap
            shape = 1 / (1 / shape + excess / (shape - shape**2 * zeta(2, shape)))
        found = {"shape": shape, "scale": mean / shape, "zero": ratio(zero, zero + positive)}
        return {name: found[name] for name in self.domains}

    def score(self, params: Params, count: Floats, *sums: Floats) -> Params:
        from scipy.special import digamma

        (total, logs, positive, zeros), shape, scale = sums, params["shape"], params["scale"]
        zero = params.get("zero", np.zeros_like(shape))
        return {
            "shape": logs - positive * (digamma(shape) + np.log(scale)),
            "scale": (total / scale - positive * shape) / scale,
            "zero": ratio(zeros, zero) - ratio(positive, 1 - zero),
        }

    def pseudo_observations(self, values: Floats) -> ArrayLike:
        """Return small values, as a large one would swamp a state of small ones."""
        positive = [column[column > 0] for column in values.T]
        small = [np.quantile(column, 0.25) if len(column) else 1.0 for column in positive]
        return np.outer([0.2, 1.8, 0] if self.zeros else [0.2, 1.8], small)

    def embed(self, values: Floats, inputs: Floats) -> Floats:
        return np.cbrt(values)

    def collapsed(self, params: Params, prior: Prior) -> int:
        return int((params["shape"] > 0.99 * MAX_SHAPE).sum())

    def limits(self, typical: Params, survey: Survey) -> dict[str, tuple[float, float]]:
        return {"shape": (0, MAX_SHAPE)}

    def draw(self, rng: np.random.Generator, shape: Floats, scale: Floats, zero: Any = 0) -> Floats:
        draws = np.maximum(rng.gamma(shape, scale), np.finfo(float).tiny)
        return np.where(rng.random(draws.shape) < zero, 0, draws)

    def lower_tail(self, x: Floats, shape: Floats, scale: Floats, zero: Any = 0) -> Floats:
        from scipy.special import gammainc

        return np.where(x < 0, 0, zero + (1 - zero) * gammainc(shape, np.maximum(x, 0) / scale))

    def upper_tail(self, x: Floats, shape: Floats, scale: Floats, zero: Any = 0) -> Floats:
        from scipy.special import gammaincc

        return np.where(x < 0, 1, (1 - zero) * gammaincc(shape, np.maximum(x, 0) / scale))

    def mean_and_variance(
        self, shape: Floats, scale: Floats, zero: Any = 0
    ) -> tuple[Floats, Floats]:
        mean = (1 - zero) * shape * scale
        return mean, mean * scale * (1 + zero * shape)

    def __repr__(self) -> str:
        return f"Gamma(zeros={self.zeros})"
