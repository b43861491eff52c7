"""The questions that a model's linear part can be asked."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from dagmm import engine
from dagmm.compiler.sites import leading_gaps
from dagmm.data.dataset import Dataset
from dagmm.data.normal_rows import NormalRows
from dagmm.definition import Definition
from dagmm.engine import Chain, Method, kalman
from dagmm.engine.kalman.memory import Kind
from dagmm.engine.kalman.recursion import UNBOUNDED
from dagmm.errors import DataError, Unsupported
from dagmm.inference.linear.binding import bind
from dagmm.inference.linear.mirror import mirror_of
from dagmm.inference.linear.split import Split
from dagmm.support.arrays import Floats, Ints, ranges

_NUDGE = 1 + 2.0**-44  # of the variances: it changes how a pass rounds, and hardly its true result
_DRIFT = 1e-7  # what may then change, relative to a result


class Linear:
    """A model's linear part, bound to some data."""

    def __init__(
        self, part: Split, definition: Definition, dataset: Dataset, method: Method
    ) -> None:
        self.part, self.definition, self.dataset, self.method = part, definition, dataset, method

    @cached_property
    def chain(self) -> Chain:
        return bind(self.part, self.definition, self.dataset)

    @cached_property
    def mirrored(self) -> tuple[Linear, Ints] | None:
        """The part with time reversed, if it should run so, and each row's place there."""
        if not (found := mirror_of(self.part, self.definition, self.dataset)):
            return None
        bind(self.part, self.definition, self.dataset)  # so that errors name the user's factors
        return Linear(found.part, found.definition, found.dataset, self.method), found.rows

    def run(
        self,
        kind: Kind,
        plan: kalman.Stacking | None = None,
        chain: Chain | None = None,
        **options: Any,
    ) -> kalman.Answer:
        """Make a pass. Any but a score needs data that is possible, and that settles the start."""
        plan, data = plan or kalman.Stacking.of(self.part.step), self.dataset
        chain = chain or self.chain
        answer = kalman.run(plan, chain, data, kind, self.method, **options)
        if answer.system.diffuse and plan.looks_ahead:
            raise Unsupported(
                'A "diffuse" start needs real unknowns that depend only on the past, so that the '
                "first rows settle it. Give the start a mean and a large cov."
            )
        if self.part.backwards:
            self._check_digits(plan, chain, kind, answer)
        if not answer.scores.max() < np.inf:
            place = data.locate(int(data.bounds[np.argmin(answer.scores < np.inf)]))
            raise DataError(
                f"The real unknowns overflow somewhere from {place} on. Check for slopes that "
                "explode where nothing is observed, and for huge values."
            )
        if kind != "score" and answer.scores.min() == -np.inf:
            steps = kalman.run(plan, chain, data, "score", self.method, **options, steps=True).steps
            raise engine.impossible(data, int(steps.argmin()))
        if kind not in ("score", "filter") and answer.unsettled.any():
            place = data.locate(int(data.bounds[answer.unsettled.argmax()]))
            raise DataError(
                f'The sequence from {place} does not settle the "diffuse" start: it has too few '
                "values, or two unknowns cannot be told apart. Give the start a mean and a cov."
            )
        return answer

    @np.errstate(invalid="ignore")
    def _check_digits(
        self, plan: kalman.Stacking, chain: Chain, kind: Kind, answer: kalman.Answer
    ) -> None:
        """Refuse the result of a chain that runs backwards, if rounding has a say in it."""
        if kind == "draw":  # it has no twin, so the means stand in for it
            kind, answer = "means", kalman.run(plan, chain, self.dataset, "means", self.method)
        weights = {key: own._replace(cov=own.cov * _NUDGE) for key, own in chain.weights.items()}
        twin = kalman.run(plan, Chain(chain.step, weights), self.dataset, kind, self.method)
        pairs = [(answer.scores, twin.scores, 1 + abs(twin.scores) / self.dataset.rows)]
        if kind == "smooth":
            found, other = (own.covs.diagonal(0, 1, 2)[own.which] for own in (answer, twin))
            sizes = abs(twin.means) + np.sqrt(other.max(0))
            pairs += [(found, other, other.max(0)), (answer.means, twin.means, sizes)]
        elif kind == "means":
            pairs.append((answer.means, twin.means, abs(twin.means).max(0)))
        if any((abs(a - b) > _DRIFT * scale).any() for a, b, scale in pairs):
            raise Unsupported(
                "Rounding would spoil this answer: a real unknown depends on its own future, and "
                "too many rows have no values. Write that chain with lags, as `reverse` can."
            )

    def scores(self) -> Floats:
        return (self.mirrored[0] if self.mirrored else self).run("score").scores

    def steps(self) -> Floats:
        """Return each row's log-likelihood given the earlier ones, or 0 if it settles a start."""
        answer, bounds = self.run("score", steps=True), self.dataset.bounds
        steps = answer.steps
        steps[ranges(bounds[:-1], answer.settled)] = 0
        if answer.scores.min() == -np.inf:
            impossible = np.cumsum(steps == -np.inf)
            before = np.append(0, impossible)[bounds[:-1]].repeat(np.diff(bounds))
            steps[impossible > before] = -np.inf
        return steps

    def normals(self, kind: Kind, names: Collection[str]) -> dict[str, NormalRows]:
        """Return the variables' distributions on each row, or for a static on each last row."""
        if self.mirrored:
            image, rows = self.mirrored
            each, statics = image.normals(kind, names).items(), self.definition.template.statics
            return {name: own if name in statics else own[rows] for name, own in each}
        plan, lasts = kalman.Stacking.of(self.part.step, names), self.dataset.bounds[1:] - 1
        answer, found = self.run(kind, plan), {}
        for name in names:
            own = self.shown(name, answer)
            own = replace(own, means=self._values(name, own.means))
            found[name] = own[lasts] if plan.step.axes[name].offset is None else own
        return found

    def shown(self, name: str, answer: kalman.Answer) -> NormalRows:
        """Return a variable's distribution on each row of a pass."""
        plan, shape = answer.system.plan, self.definition.families[name].value_shape
        covs = answer.covs[:, (at := plan.shown[plan.step.axes[name]]), at]
        if covs.diagonal(0, 1, 2).max() > UNBOUNDED:
            covs = np.where(abs(covs) > UNBOUNDED, np.copysign(np.inf, covs), covs)
        return NormalRows(answer.means[:, at], covs, answer.which, shape or ())

    def values(
        self, names: Collection[str], rng: np.random.Generator | None = None
    ) -> dict[str, Floats]:
        """Return the likeliest values on each row, or with `rng` one joint draw, as (rows, D)."""
        if self.mirrored:
            image, rows = self.mirrored
            return {name: own[rows] for name, own in image.values(names, rng).items()}
        plan = kalman.Stacking.of(self.part.step, names)
        means = self.run("draw" if rng else "means", plan, rng=rng).means
        return {n: self._values(n, means[:, plan.shown[plan.step.axes[n]]]) for n in names}

    def _values(self, name: str, means: Floats) -> Floats:
        """Put in the values that the data has, which the filter only matches to rounding."""
        template, data = self.definition.template, self.dataset
        if (column := data.columns.get(name)) is None:
            return means
        means = np.where(np.isnan(column), means, column)
        if name in data.gappy and template.condition_on.get(name):
            means[leading_gaps(template, name, data)] = np.nan
        return means


def with_values(dataset: Dataset, values: dict[str, np.ndarray]) -> Dataset:
    """Return the data with these columns, a value for each row, put in."""
    gaps = {name for name, x in values.items() if x.ndim > 1 and np.isnan(x).any()}
    gappy = dataset.gappy.difference(values) | gaps
    return replace(dataset, columns={**dataset.columns, **values}, gappy=gappy)
