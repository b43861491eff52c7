"""What a forecast returns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dagmm.data import Layout, Probabilities
from dagmm.definition import Definition
from dagmm.errors import ParameterError, UnknownName
from dagmm.families import Family
from dagmm.inference.prediction.conditionals import Conditional
from dagmm.support.arrays import Floats, Ints
from dagmm.support.wording import choices, show

if TYPE_CHECKING:
    import pandas as pd


class Prediction(ABC):
    """A real variable's distribution at each step: (steps,) arrays, or (steps, D) for a vector.

    An angle has its circular mean and variance, and quantiles counted from half a turn below zero.
    """

    def __init__(self, family: Family) -> None:
        self._family = family

    @property
    def mean(self) -> Floats:
        return self._shaped(self._moments[0])

    @property
    def variance(self) -> Floats:
        return self._shaped(self._moments[1])

    def quantile(self, q: ArrayLike) -> Floats:
        """Return the least value with probability `q` at or below it. A list adds an axis."""
        levels = np.asarray(q)
        if levels.dtype.kind != "f" or not levels.size or not ((levels > 0) & (levels < 1)).all():
            raise ParameterError(f"q is {show(q)}. Give a probability strictly between 0 and 1.")
        found = np.array([self._shaped(self._quantile(level)) for level in levels.ravel()])
        return found.reshape(*levels.shape, *found.shape[1:])

    def __repr__(self) -> str:
        return f"Prediction(mean={self.mean}, variance={self.variance})"

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        return self._family.mixed_moments(*self._components())

    def _shaped(self, values: Floats) -> Floats:
        return values.reshape(len(values), *self._family.value_shape or ())

    @abstractmethod
    def _components(self) -> tuple[Any, Floats, Any]:
        """Return weights, means and variances that broadcast to (steps, components, D)."""

    @abstractmethod
    def _quantile(self, level: float) -> Floats: ...

    @abstractmethod
    def part(self, steps: slice) -> Prediction:
        """Return the prediction for some of the steps."""


class Governed(NamedTuple):
    """The steps that one factor governs, with their weights on its configurations."""

    steps: Ints
    conditional: Conditional
    weights: Floats
    inputs: Floats


class ExactPrediction(Prediction):
    """A mixture over the discrete parents."""

    def __init__(self, family: Family, governed: Sequence[Governed]) -> None:
        super().__init__(family)
        self._governed = governed

    def part(self, steps: slice) -> Prediction:
        parts = []
        for own, conditional, weights, inputs in self._governed:
            kept = slice(*own.searchsorted([steps.start, steps.stop]))
            parts.append(
                Governed(own[kept] - steps.start, conditional, weights[kept], inputs[kept])
            )
        return ExactPrediction(self._family, [part for part in parts if len(part.steps)])

    def _components(self) -> tuple[Floats, Floats, Floats]:
        count = sum(len(part.steps) for part in self._governed)
        widest = max(part.weights.shape[1] for part in self._governed)
        table = np.zeros((3, count, widest, *(self._family.value_shape or (1,))))
        for steps, conditional, weights, inputs in self._governed:
            moments = self._family.moments(conditional.params, inputs)
            table[:, steps, : weights.shape[1]] = np.broadcast_arrays(weights[..., None], *moments)
        return table[0], table[1], table[2]

    def _quantile(self, level: float) -> Floats:
        """Bisect over the floats in their order, which lands exactly on a count or a zero."""
        mean, variance = self._moments
        bounds = self._family.quantile_bounds(mean, variance, level)
        low, high = (_ranks(bound.view(np.int64)) for bound in bounds)
        for _ in range(64):
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            values, reached = _ranks(middle).view(float), np.empty(mean.shape, bool)
            for steps, conditional, weights, inputs in self._governed:
                reached[steps] = conditional.mixed_cdf(weights, values[steps], inputs) >= level
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return _ranks(high).view(float)


class SimulatedPrediction(Prediction):
    """Equally likely draws, as (steps, draws, D)."""

    def __init__(self, family: Family, draws: Floats) -> None:
        super().__init__(family)
        self._draws = draws

    def part(self, steps: slice) -> Prediction:
        return SimulatedPrediction(self._family, self._draws[steps])

    def _components(self) -> tuple[float, Floats, float]:
        return 1 / self._draws.shape[1], self._draws, 0.0

    def _quantile(self, level: float) -> Floats:
        return np.quantile(self._draws, level, axis=1, method="inverted_cdf")


class Forecast(Mapping[str, Any]):
    """(steps, K) probabilities for each discrete variable, and a `Prediction` for each real one.

    The steps of several sequences follow one another.
    """

    def __init__(self, labels: Probabilities, reals: Mapping[str, Prediction], steps: int) -> None:
        self._labels, self._reals, self._steps = labels, reals, steps
        self._all = {**labels, **reals}

    @classmethod
    def of(
        cls, definition: Definition, layout: Layout, found: Mapping[str, Any], steps: int
    ) -> Forecast:
        reals = {name: x for name, x in found.items() if isinstance(x, Prediction)}
        labels = {name: x for name, x in found.items() if name not in reals}
        future = Layout(np.arange(len(layout.bounds)) * steps, layout.ids)
        return cls(Probabilities(definition, future, labels), reals, steps)

    @property
    def sequences(self) -> list[Any]:
        return self._labels.sequences

    def split(self) -> list[Forecast]:
        """Return one forecast for each sequence."""
        steps, reals = self._steps, self._reals.items()
        return [
            Forecast(own, {n: x.part(slice(i * steps, (i + 1) * steps)) for n, x in reals}, steps)
            for i, own in enumerate(self._labels.split())
        ]

    def to_frame(self) -> pd.DataFrame:
        """Return probabilities, means and variances, indexed by sequence and step."""
        import pandas as pd

        columns = dict(self._labels.to_frame())
        for name, prediction in self._reals.items():
            for moment in ("mean", "variance"):
                values = getattr(prediction, moment)
                for place in np.ndindex(values.shape[1:]):
                    columns[f"{name}{list(place) or ''} {moment}"] = values[:, *place]
        levels = [self.sequences, range(1, self._steps + 1)]
        return pd.DataFrame(columns).set_axis(
            pd.MultiIndex.from_product(levels, names=["sequence", "step"])
        )

    def __getitem__(self, name: str) -> Any:
        if name not in self._all:
            raise UnknownName(f"This forecast has nothing for {show(name)}. {choices(name, self)}")
        return self._all[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def __repr__(self) -> str:
        return f"Forecast({self._all})"


def _ranks(bits: Ints) -> Ints:
    """Map the bits of floats to integers in the same order, or back again."""
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)
