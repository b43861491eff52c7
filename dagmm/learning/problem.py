"""What fitting maximises: its value, its statistics and one update."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dagmm import inference
from dagmm.data.dataset import Dataset, weighted_rows
from dagmm.definition import Definition
from dagmm.engine import AUTO, Method
from dagmm.errors import DataError, ImpossibleEvidence
from dagmm.families import Params, Statistics, total
from dagmm.families.table import weighted_logs
from dagmm.graph import Factor
from dagmm.learning.bundles import Bundle, assemble
from dagmm.learning.entries import table_family
from dagmm.learning.source import Source

_ROUNDING = 1e-10  # relative to the objective; what rounding can lose over millions of rows
_WOBBLE = 1e-3  # nats a row; an approximate objective that falls further has overshot
_LARGE_MODEL = 2**16  # entries of its tables
_MOST_HALVINGS = 16  # a Newton step that is this much too long says nothing of the way up

_Part = tuple[float, Mapping[Factor, Statistics]]  # a shard's score and statistics


class Point(NamedTuple):
    """A definition, its scores, and the statistics of the data under it, with their quality."""

    definition: Definition
    log_likelihood: float
    objective: float
    statistics: Mapping[Factor, Statistics]
    quality: Mapping[str, Any] = {}


@dataclass(frozen=True, eq=False)
class Problem:
    """The log-likelihood of a source, or with `viterbi` of its best paths, plus the log prior."""

    source: Source
    bundles: list[Bundle]
    backend: Method = AUTO
    viterbi: bool = False

    @cached_property
    def penalised(self) -> list[Bundle]:
        """The bundles that have a prior."""
        return [bundle for bundle in self.bundles if np.count_nonzero(bundle.prior.weight)]

    @cached_property
    def _large(self) -> bool:
        return sum(bundle.prior.weight.size for bundle in self.bundles) > _LARGE_MODEL

    def evaluate(self, definition: Definition) -> Point:
        """Make one pass over the data."""
        each = _best_paths if self.viterbi else _expected
        # What a pass derives from a large model would else stay, with each point that is kept.
        model = definition.with_params(definition.params) if self._large else definition
        if approximation := self.backend.approximation:
            found = self.source.map(_with_quality, each, model, self.backend)
            point = self._pooled(definition, [part for part, _ in found])
            return point._replace(quality=approximation.combined(own for _, own in found))
        return self._pooled(definition, self.source.map(each, model, self.backend))

    def _pooled(self, definition: Definition, parts: list[_Part]) -> Point:
        if len(parts) == 1:
            return self._point(definition, *parts[0])
        factors = dict.fromkeys(factor for _, found in parts for factor in found)
        statistics = {f: total(found[f] for _, found in parts if f in found) for f in factors}
        return self._point(definition, sum(score for score, _ in parts), statistics)

    def recounted(self, point: Point, definition: Definition) -> Point:
        """Return the point of other tables with no pass, where the counts do not depend on them."""
        change = sum(
            sign
            * weighted_logs(found["counts"], each.params[factor][table_family(each, factor).name])
            for factor, found in point.statistics.items()
            for sign, each in ((1, definition), (-1, point.definition))
        )
        return self._point(definition, point.log_likelihood + change, point.statistics)

    def _point(
        self, definition: Definition, log_likelihood: float, statistics: Mapping[Factor, Statistics]
    ) -> Point:
        """Add the log prior of each bundle that the data bears on."""
        objective = log_likelihood
        for bundle in self.penalised:
            if not statistics.keys().isdisjoint(bundle.leading):
                objective += bundle.family.log_prior(bundle.gather(definition.params), bundle.prior)
        return Point(definition, float(log_likelihood), float(objective), statistics)

    def reached(self, point: Point) -> Iterator[tuple[Bundle, Params, Statistics]]:
        """Yield each bundle that the data bears on, with its flat parameters and statistics."""
        for bundle in self.bundles:
            params = bundle.gather(point.definition.params)
            if statistics := bundle.statistics(point.statistics, params):
                yield bundle, params, statistics

    def update(self, point: Point) -> Definition:
        """Return the definition after the M-step."""
        updates: dict[Factor, Params] = {}
        for bundle, params, statistics in self.reached(point):
            new = bundle.family.update(params, statistics, bundle.prior, bundle.constraints)
            bundle.check_constraints(new, params)
            updates |= bundle.scatter(new)
        return assemble(point.definition, updates)

    def safeguarded(self, point: Point, updated: Definition) -> Point | None:
        """Return the point after an update that may overshoot, shortened until it gains.

        None says that the update is sure to gain as it stands.
        """
        if not (unsure := [bundle for bundle in self.bundles if not bundle.family.sure]):
            return None
        least, old = point.objective - self.rounding(point), point.definition.params
        for _ in range(_MOST_HALVINGS):
            with np.errstate(all="ignore"), suppress(ImpossibleEvidence, DataError):
                if (ahead := self.evaluate(updated)).objective >= least:
                    return ahead
            shorter: dict[Factor, Params] = {}
            for bundle in unsure:
                ends = bundle.gather(old), bundle.gather(updated.params)
                shorter |= bundle.scatter({**ends[1], **bundle.family.halfway(*ends)})
            updated = assemble(updated, shorter)
        return self.evaluate(assemble(updated, {f: old[f] for b in unsure for f in b.leading}))

    def rounding(self, point: Point) -> float:
        """Return how much of an objective rounding, or a noisy approximation, can lose."""
        noise = 0 if self.backend.monotone else 1 + _WOBBLE * self.rows
        return _ROUNDING * (abs(point.objective) + self.rows) + noise

    @cached_property
    def rows(self) -> float:
        return weighted_rows(self.source)

    def windfall(self, definition: Definition, point: Point | None) -> float:
        """Return the part of a point's objective that a search should give no credit for."""
        return sum(
            bundle.family.windfall(bundle.gather(definition.params), statistics, bundle.prior)
            for bundle, _, statistics in (self.reached(point) if point else ())
        )


def _with_quality(
    dataset: Dataset, each: Callable[..., _Part], definition: Definition, backend: Method
) -> tuple[_Part, Mapping[str, Any]]:
    own = replace(backend, quality={})  # since shards may run side by side
    return each(dataset, definition, own), own.quality


def _expected(dataset: Dataset, definition: Definition, backend: Method) -> _Part:
    return inference.expectation(definition, dataset, backend)


def _best_paths(dataset: Dataset, definition: Definition, backend: Method) -> _Part:
    """Take the best labels of every unknown that has children as if they had been observed."""
    template = definition.template
    unknown = [
        name
        for name in template.modelled
        if definition.families[name].discrete and name not in template.childless
        if name not in dataset.columns or name in dataset.gappy
    ]
    if not unknown:
        return _expected(dataset, definition, backend)
    codes, _ = inference.decode(definition, dataset, unknown, method=backend)
    lengths = np.diff(dataset.bounds)
    columns = {n: codes[n].repeat(lengths) if n in template.statics else codes[n] for n in unknown}
    filled = replace(
        dataset, columns={**dataset.columns, **columns}, gappy=dataset.gappy.difference(unknown)
    )
    return _expected(filled, definition, backend)
