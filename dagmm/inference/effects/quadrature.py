"""The queries on data that lacks its random effects."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from dagmm.data.dataset import Dataset
from dagmm.data.normal_rows import NormalRows
from dagmm.data.targets import decoded_names
from dagmm.definition import Definition
from dagmm.engine import Method
from dagmm.errors import Unsupported
from dagmm.families import Statistics, totals
from dagmm.graph import Factor, Ref
from dagmm.inference import routes
from dagmm.inference.binding import pattern_of, require_parameters
from dagmm.inference.effects.copies import Copies
from dagmm.inference.effects.lattice import Nodes, lattice
from dagmm.inference.effects.peaks import Peaks, find_peaks, summits
from dagmm.inference.effects.posterior import EffectRows, MixedRows, Part
from dagmm.inference.scoring import Expectation, counted
from dagmm.support.arguments import one_or_several
from dagmm.support.arrays import Floats, Ints, ranges

_FAINT = 1e-12  # a node with a smaller share adds nothing that the quadrature's own error shows

ByRow = Callable[[Dataset], Floats]
"""A log density for each row, of its sequence up to there."""


class Quadrature:
    """A model, and some data that lacks these random effects. Queries have their usual names."""

    def __init__(
        self, definition: Definition, data: Dataset, names: Sequence[str], method: Method
    ) -> None:
        require_parameters(definition, pattern_of(definition, data))
        self.definition, self.data, self.method = definition, data, method
        self.copies = Copies(definition, data, names)
        self._score = self.copies.scorer(partial(self._ask, routes.log_likelihood))

    @cached_property
    def peaks(self) -> Peaks:
        return find_peaks(self._score, *self.copies.prior())

    @cached_property
    def nodes(self) -> Nodes:
        """Those for each whole sequence."""
        return self._nodes()

    def log_likelihood(self) -> Floats:
        return self.nodes.log_totals

    def step_log_likelihood(self) -> Floats:
        totals = self.running(self.so_far)[1]
        before = np.roll(totals, 1)
        before[self.data.bounds[:-1]] = 0
        return totals - np.where(before > -np.inf, before, 0)

    def expectation(self) -> Expectation:
        if (data := counted(self.data)) is not self.data:
            own = Quadrature(self.definition, data, list(self.copies.spans), self.method)
            return own.expectation() if data.rows else Expectation(0.0, {})
        nodes, found = self.possible(self.nodes), dict[Factor, Statistics]()
        shares = nodes.shares * (1 if data.weights is None else data.weights[nodes.owners])
        for part, copies in self.copies.batches(nodes.owners, nodes.points):
            copies = replace(copies, weights=shares[part])
            found = totals([*found.items(), *self._ask(routes.expectation, copies)[1].items()])
        # What the posterior's own spread adds tells a fit how much of a variance the data reveals.
        means = self.copies.at(np.arange(len(nodes.cells)), nodes.mean(nodes.points))
        at_means = self._ask(routes.expectation, replace(self.static(means), weights=data.weights))
        for factor, own in at_means.statistics.items():
            if factor.name in self.copies.spans:
                found[factor] = {**found[factor], "unseen": found[factor]["rr"] - own["rr"]}
        return Expectation(float(data.weighted(self.nodes.log_totals).sum()), found)

    def filtered(self, names: Collection[str]) -> dict[str, Any]:
        return self._marginals(routes.filtered, names, by_row=True)

    def smoothed(self, names: Collection[str]) -> dict[str, Any]:
        return self._marginals(routes.smoothed, names, by_row=False)

    def smoothed_joint(self, refs: Sequence[Ref]) -> Floats:
        return self._mixed(lambda copies: {"": self._ask(routes.smoothed_joint, copies, refs)})[""]

    def decode(self, variables: Iterable[str] | None = None) -> tuple[dict[str, Any], Floats]:
        """Return the jointly best effects and other unknowns, and their log density."""
        spans = self.copies.spans
        reals, labels = decoded_names(self.definition, self.data, variables)
        named = [*reals, *labels] if variables is None else one_or_several(variables)
        others = [name for name in named if name not in spans]
        if left := spans.keys() - set(named):
            raise Unsupported(
                f"The best path cannot be found with the random effect {min(left)!r} integrated "
                "out. Decode it too, or take the likeliest labels of smooth."
            )

        def decoded(copies: Dataset) -> tuple[dict[str, Any], Floats]:
            if others:
                return self._ask(routes.decode, copies, None if variables is None else others)
            return {}, self._ask(routes.log_likelihood, copies)

        self.possible(self.nodes)
        score = self.copies.scorer(lambda copies: decoded(copies)[1])
        best = summits(score, find_peaks(score, self.peaks.best().centres, self.copies.prior()[1]))
        path, scores = decoded(self.copies.at(best.owners, best.centres))
        return path | {name: best.centres[:, span] for name, span in spans.items()}, scores

    def sample_hidden(self, names: Collection[str], rng: np.random.Generator) -> dict[str, Any]:
        """A node of a lattice that is shifted at random, drawn by its weight, may be any point."""
        nodes = self.possible(self._nodes(rng.random(self.peaks.best().centres.shape)))
        order = np.lexsort((-nodes.logs - rng.gumbel(size=len(nodes.logs)), nodes.owners))
        chosen = order[np.unique(nodes.owners, return_index=True)[1]]
        drawn = self.copies.at(nodes.owners[chosen], nodes.points[chosen])
        others = [name for name in names if name not in self.copies.spans]
        found = self._ask(routes.sample_hidden, drawn, others, rng) if others else {}
        return {name: found[name] if name in found else drawn.columns[name] for name in names}

    def running(self, sums: ByRow) -> tuple[Nodes, Floats]:
        """Return nodes that serve each sequence up to any row, and each row's log total."""
        best = np.full(self.data.rows, -np.inf)

        @np.errstate(invalid="ignore")
        def weigh(owners: Ints, points: Floats) -> tuple[Floats, Floats]:
            logs, depths = np.empty((2, len(owners)))
            for part, copies, rows in self._batches(owners, points):
                np.maximum.at(best, rows, own := sums(copies))
                logs[part] = own[copies.bounds[1:] - 1]
                depths[part] = np.fmin.reduceat(best[rows] - own, copies.bounds[:-1])
            return logs, depths

        nodes, totals = lattice(weigh, self.peaks), np.full(self.data.rows, -np.inf)
        for _, copies, rows in self._batches(nodes.owners, nodes.points):
            np.logaddexp.at(totals, rows, sums(copies))
        return nodes, totals + np.linalg.slogdet(nodes.cells)[1].repeat(self.copies.lengths)

    def so_far(self, copies: Dataset) -> Floats:
        """Add up the rows' scores along each sequence. One sum over all would lose small ones."""
        steps, lengths = self._ask(routes.step_log_likelihood, copies), np.diff(copies.bounds)
        for length in np.unique(lengths):
            rows = copies.bounds[:-1][lengths == length, None] + np.arange(length)
            steps[rows] = steps[rows].cumsum(1)
        return steps

    def static(self, copies: Dataset) -> Dataset:
        """Return just what is known of the copies before their first rows."""
        known = self.definition.template.statics | self.definition.template.inputs
        columns = {name: own for name, own in copies.columns.items() if name in known}
        return Dataset(copies.bounds, columns, copies.gappy & known)

    def possible(self, nodes: Nodes, least: float = _FAINT) -> Nodes:
        """Return the nodes with some share, or raise `ImpossibleEvidence` for lack of them."""
        if len(lost := np.flatnonzero(nodes.log_totals == -np.inf)[:1]):
            self._ask(routes.expectation, self.copies.at(lost, self.peaks.best().centres[lost]))
        kept = nodes.shares > least if least else nodes.logs > -np.inf
        return Nodes(nodes.owners[kept], nodes.points[kept], nodes.logs[kept], nodes.cells)

    def _marginals(
        self, query: Callable[..., Any], names: Collection[str], by_row: bool
    ) -> dict[str, Any]:
        spans, found = self.copies.spans, dict[str, Any]()
        if others := [name for name in names if name not in spans]:
            found = self._mixed(lambda copies: self._ask(query, copies, others), by_row)
        for name in spans.keys() & set(names):
            shape = self.definition.families[name].value_shape or ()
            found[name] = EffectRows.of(self.possible(self.nodes), spans[name], shape)
        return {name: found[name] for name in names}

    def _nodes(self, shifts: Floats | None = None) -> Nodes:
        best = self.peaks.best().heights

        @np.errstate(invalid="ignore")
        def weigh(owners: Ints, points: Floats) -> tuple[Floats, Floats]:
            np.maximum.at(best, owners, logs := self._score(owners, points))
            return logs, best[owners] - logs

        return lattice(weigh, self.peaks, shifts)

    def _mixed(
        self, query: Callable[[Dataset], Mapping[str, Any]], by_row: bool = False
    ) -> dict[str, Any]:
        """Average a query over the nodes, weighed by all the rows or `by_row` by those so far."""
        nodes, totals = self.running(self.so_far) if by_row else (self.nodes, None)
        nodes, mixed = self.possible(nodes, 0 if by_row else _FAINT), dict[str, Any]()
        shares, volumes = nodes.shares, np.linalg.slogdet(nodes.cells)[1][nodes.owners]
        normals: dict[str, list[Part]] = {}
        for part, copies, rows in self._batches(nodes.owners, nodes.points):
            weights = (shares if totals is None else volumes)[part].repeat(np.diff(copies.bounds))
            if totals is not None:
                weights = np.exp(weights + self.so_far(copies) - totals[rows])
            for name, found in query(copies).items():
                static = name in self.definition.template.statics
                places = nodes.owners[part] if static else rows
                own = weights[copies.bounds[1:] - 1] if static else weights
                if isinstance(found, NormalRows):
                    normals.setdefault(name, []).append(Part(places, own, found))
                    continue
                count = len(nodes.cells) if static else self.data.rows
                sums = mixed.setdefault(name, np.zeros((count, *found.shape[1:])))
                np.add.at(sums, places, (found.T * own).T)
        return mixed | {name: MixedRows.of(parts) for name, parts in normals.items()}

    def _batches(self, owners: Ints, points: Floats) -> Iterator[tuple[slice, Dataset, Ints]]:
        """Yield what `Copies.batches` does, and the row of the data that each row copies."""
        for part, copies in self.copies.batches(owners, points):
            yield part, copies, ranges(self.data.bounds[owners[part]], np.diff(copies.bounds))

    def _ask(self, query: Callable[..., Any], copies: Dataset, *arguments: Any) -> Any:
        return query(self.definition, copies, *arguments, self.method)
