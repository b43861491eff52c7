"""Any family, with a further mass at zero."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from dagmm.errors import FormulaError
from dagmm.families.base import Family, first_non_count
from dagmm.families.counts.recognition import is_of_counts
from dagmm.families.domains import Domain, Params
from dagmm.families.pointwise import Average, PointwiseFamily, as_pointwise
from dagmm.families.spread import Survey
from dagmm.support.arrays import Floats
from dagmm.support.wording import show

_STAND_IN = 0.5  # for a zero, in the formulas of a family that has none: valid in every one
_ROUNDS = 3  # of EM in a guess; the share of zeros that the family explains then changes slowly


class ZeroInflated(PointwiseFamily):
    """Exactly 0 with probability `zero`, and otherwise a value of `family`.

    The other parameters are those of `family`. If it is of counts, it may give zeros too.
    """

    def __init__(self, family: Family) -> None:
        inner = as_pointwise(family) if isinstance(family, Family) and family.domains else None
        if not inner or inner.discrete or inner.joint or hasattr(inner, "tails"):
            raise FormulaError(
                f"ZeroInflated cannot take {show(family)}. Give it a family of counts or amounts "
                "with independent columns, such as dagmm.Poisson() or dagmm.LogNormal()."
            )
        if "zero" in inner.domains:
            raise FormulaError(f"{family!r} has a parameter 'zero' already. Use it as it is.")
        self.family, self._inner = family, inner
        self.domains = {**inner.domains, "zero": Domain.PROBABILITY}
        for name in ("main", "columns", "value_shape", "reads", "known", "ceilings"):
            setattr(self, name, getattr(inner, name))
        self.whole_numbers = is_of_counts(inner)
        if hasattr(inner, "guess"):
            self.guess = self._guess

    def with_shape(self, value_shape: tuple[int, ...]) -> Self:
        return type(self)(self.family.with_shape(value_shape))

    def check_values(self, values: Floats) -> tuple[int, str] | None:
        wrong = self._inner.check_values(self._without_zeros(values))
        return wrong or (first_non_count(values, "a count is") if self.whole_numbers else None)

    def check_reads(self, values: Floats, *columns: Floats) -> tuple[int, str] | None:
        return self._inner.check_reads(values, *columns)

    def log_pdf(self, x: Floats, zero: Floats, **params: Floats) -> Floats:
        if not self.whole_numbers:
            logs = self._inner.log_pdf(np.where(x == 0, _STAND_IN, x), **params)
            return np.where(x == 0, np.log(zero), np.log1p(-zero) + logs)
        at_zero = np.logaddexp(
            np.log(zero), np.log1p(-zero) + self._inner.log_pdf(0 * zero, **params)
        )
        return np.where(x == 0, at_zero, np.log1p(-zero) + self._inner.log_pdf(x, **params))

    def lower_tail(self, x: Floats, zero: Floats, **params: Floats) -> Floats:
        return zero * (x >= 0) + (1 - zero) * self._inner.formula("lower_tail")(x, **params)

    def upper_tail(self, x: Floats, zero: Floats, **params: Floats) -> Floats:
        if not hasattr(self._inner, "upper_tail"):
            return 1 - self.lower_tail(x, zero, **params)
        return zero * (x < 0) + (1 - zero) * self._inner.upper_tail(x, **params)

    def draw(self, rng: np.random.Generator, zero: Floats, **params: Floats) -> Floats:
        draws = self._inner.formula("draw")(rng, **params)
        return np.where(rng.random(draws.shape) < zero, 0, draws)

    def mean_and_variance(self, zero: Floats, **params: Floats) -> tuple[Floats, Floats]:
        mean, variance = self._inner.formula("mean_and_variance")(**params)
        return (1 - zero) * mean, (1 - zero) * (variance + zero * mean**2)

    def mixed_moments(self, *arrays: Floats) -> tuple[Floats, Floats]:
        return self._inner.mixed_moments(*arrays)

    def limits(self, typical: Params, survey: Survey) -> Mapping[str, tuple[Any, Any]]:
        own = {name: typical[name] for name in self._inner.domains}
        values = self._without_zeros(survey.values)
        values = np.where(np.isnan(values).all(0), _STAND_IN, values)
        return self._inner.limits(own, Survey(values, survey.inputs, survey.count, None))

    def embed(self, values: Floats, inputs: Floats) -> Floats:
        """Put zeros, if the family has no place for them, level with its least value."""
        with np.errstate(divide="ignore"):
            points = self._inner.embed(values, inputs)
        least = np.fmin.reduce(np.where(points == -np.inf, np.nan, points))
        return np.where(points == -np.inf, np.nan_to_num(least), points)

    def __repr__(self) -> str:
        return f"ZeroInflated({self.family!r})"

    def _without_zeros(self, values: Floats) -> Floats:
        """Return the values with gaps for the zeros that cannot be the family's."""
        return values if self.whole_numbers else np.where(values == 0, np.nan, values)

    def _guess(self, x: Floats, average: Average, **known: Floats) -> Params:
        """Guess the family's parameters from the values that it is taken to explain."""
        zeros = x == 0
        x = x if self.whole_numbers else np.where(zeros, _STAND_IN, x)
        explained = np.array(0.5 if self.whole_numbers else 0.0)  # the family's share of the zeros
        for _ in range(_ROUNDS if self.whole_numbers else 1):
            shares = np.where(zeros, explained, 1)
            kept = average(shares)
            found = self._inner.guess(x, lambda f, s=shares, k=kept: average(s * f) / k, **known)
            zero = average(1 - shares)
            if self.whole_numbers:
                chance = kept * np.exp(self._inner.log_pdf(0 * zero, **found, **known))
                explained = np.nan_to_num(chance / (zero + chance))
        return {**found, "zero": zero}
