"""Reading a factor's variables straight from a dataset, for starting values and priors."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property, lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from dagmm.compiler.sites import rows_by_factor
from dagmm.data.dataset import MISSING, Dataset, row_weights
from dagmm.definition import Definition
from dagmm.definition.regressions import design_of
from dagmm.graph import Factor, Ref
from dagmm.graph.cases import Draw, Grid
from dagmm.support.arrays import Floats, Ints, blank_rows, ravel


class Sample(NamedTuple):
    """Rows where a factor's child has a value, with that value and its inputs."""

    rows: Ints
    values: Floats
    inputs: Floats


def thinned(rows: Ints, most: int) -> Ints:
    """Return at most `most` of some rows, chosen at random but the same every time."""
    if len(rows) <= most:
        return rows
    return rows[_some(len(rows), most)]


@lru_cache(maxsize=16)
def _some(count: int, most: int) -> Ints:
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


class Positions:
    """A dataset, with each row's time, and the first row and the length of its sequence."""

    def __init__(self, definition: Definition, dataset: Dataset) -> None:
        self.definition, self.dataset = definition, dataset
        self._governed: dict[str, dict[Factor, Ints]] = {}

    @cached_property
    def first(self) -> Ints:
        return self.dataset.bounds[:-1].repeat(np.diff(self.dataset.bounds))

    @cached_property
    def length(self) -> Ints:
        return (lengths := np.diff(self.dataset.bounds)).repeat(lengths)

    @cached_property
    def time(self) -> Ints:
        return np.arange(self.dataset.rows) - self.first

    @cached_property
    def progress(self) -> Floats:
        """How far through its sequence each row is, from 0 to 1."""
        return (self.time + 0.5) / self.length

    @cached_property
    def weights(self) -> Floats:
        """How many times each row counts."""
        found = row_weights(self.dataset)
        return np.ones(self.dataset.rows) if found is None else found

    def of(self, ref: Ref, rows: Ints) -> Ints:
        """Return the rows that `ref` means from these rows, moved inside their sequences."""
        at, length = ref.at or 0, self.length[rows]
        time = self.time[rows] + at if ref.relative else length * (at < 0) + at
        return self.first[rows] + time.clip(0, length - 1)

    def governed(self, factor: Factor, labels: Mapping[str, Ints] | None = None) -> Ints:
        """Return the rows that a factor may draw its child on, given these labels or the data's.

        In a rule, rows whose label another branch would give for certain are left to that one.
        """
        name, template = factor.name, self.definition.template
        if name not in self._governed:
            self._governed[name] = rows_by_factor(template, name, self.dataset)
        found = self._governed[name]
        parts = [
            self._drawn(factor, rule, rows, labels)
            for rule, rows in found.items()
            if rule.rule and factor in rule.sources
        ]
        own = found.get(factor, np.arange(0))
        return np.sort(np.concatenate([own, *parts])) if parts else own

    def _drawn(
        self, factor: Factor, rule: Factor, rows: Ints, guessed: Mapping[str, Ints] | None
    ) -> Ints:
        """Return those of a rule's rows that are left to one of its factors."""
        labels = self.dataset.columns if guessed is None else guessed
        (child,) = self.codes((rule.child,), rows, labels)
        drawn, explained = np.zeros((2, len(rows)), bool)
        for masks, tests, outcome in self.definition.cases(rule):
            applies = np.ones(len(rows), bool)
            for mask in masks:
                applies &= self._looked_up(mask, rows, labels) != 0
            if isinstance(outcome, Draw) and outcome.factor == factor:
                drawn |= applies
            elif isinstance(outcome, Grid) and guessed is not None and not tests:
                explained |= applies & (self._looked_up(outcome, rows, labels) == child)
        return rows[drawn & ~(explained & (child != MISSING))]

    def _looked_up(self, grid: Grid, rows: Ints, labels: Mapping[str, Ints]) -> Ints:
        """Return a grid's value on each row, or `MISSING` where a label is."""
        codes = np.array(self.codes(grid.refs, rows, labels), int).reshape(-1, len(rows))
        return np.where((codes == MISSING).any(0), MISSING, grid.values[*codes])

    def usable(self, factor: Factor, rows: Ints) -> Ints:
        """Return those of the rows where a factor's real variables have values."""
        name, columns = factor.name, self.dataset.columns
        if name in self.dataset.gappy and not self.definition.families[name].discrete:
            rows = rows[~blank_rows(columns[name][rows])]
        for ref in (
            r for r in self.definition.real_parents(factor) if r.name in self.dataset.gappy
        ):
            rows = rows[~np.isnan(columns[ref.name][self.of(ref, rows)]).any(1)]
        return rows

    def sample(
        self,
        factor: Factor,
        rows: Ints,
        most: int | None = None,
        labels: Mapping[str, Ints] | None = None,
    ) -> Sample:
        """Return at most `most` of these rows, leaving out gaps and undefined terms.

        `labels` are as for `parents`.
        """
        design, rows = design_of(self.definition, factor), self.usable(factor, rows)
        rows = rows if most is None else thinned(rows, most)
        inputs = design.inputs(self.parents(factor, rows, labels), len(rows))
        if not design.bare and not (defined := np.isfinite(inputs).all(1)).all():
            rows, inputs = rows[defined], inputs[defined]
        if self.definition.families[factor.name].discrete:
            return Sample(rows, inputs[:, :0], inputs)
        return Sample(rows, self.dataset.columns[factor.name].take(rows, 0), inputs)

    def parents(
        self, factor: Factor, rows: Ints, labels: Mapping[str, Ints] | None = None
    ) -> dict[Ref, np.ndarray]:
        """Return the values that a factor's design reads on some rows.

        A discrete variable in a term takes its `labels`, by default the data's. Where it has none
        it takes random ones, which explain nothing.
        """
        definition, columns = self.definition, self.dataset.columns
        discrete = design_of(definition, factor).discrete
        known = {r: columns[r.name][self.of(r, rows)] for r in definition.real_parents(factor)}
        found = self.codes(discrete, rows, columns if labels is None else labels)
        for seed, (ref, codes) in enumerate(zip(discrete, found, strict=True)):
            drawn = np.random.default_rng(seed).integers(definition.size(ref.name), size=len(rows))
            known[ref] = np.where(codes == MISSING, drawn, codes)
        return known

    def codes(self, refs: tuple[Ref, ...], rows: Ints, labels: Mapping[str, Ints]) -> list[Ints]:
        """Return each reference's codes at these rows, `MISSING` where it has no labels."""
        return [
            labels[ref.name][self.of(ref, rows)]
            if ref.name in labels
            else np.full(len(rows), MISSING)
            for ref in refs
        ]

    def entry_counts(self, factor: Factor, labels: Mapping[str, Ints]) -> Floats:
        """Count the rows that agree with each entry of a table, as far as they have labels."""
        refs = (*self.definition.discrete_parents(factor), factor.child)
        rows = self.governed(factor, labels)
        if (pattern := self.definition.sparse.get(factor)) is None:
            return self.tally(refs, rows, labels)
        axes = [axis for axis, ref in enumerate(refs) if ref.name in labels]
        sizes, places = [pattern.shape[axis] for axis in axes], pattern.codes()
        codes = np.array(self.codes(refs, rows, labels))[axes]
        seen = (codes != MISSING).all(0)
        wanted = ravel([places[axis] for axis in axes], sizes, (len(pattern),))
        cells = np.append(wanted, ravel(list(codes), sizes, rows.shape)[seen])
        distinct, cells = np.unique(cells, return_inverse=True)
        counts = np.bincount(cells[len(pattern) :], self.weights[rows[seen]], len(distinct))
        return counts[cells[: len(pattern)]].astype(float)

    def tally(self, refs: tuple[Ref, ...], rows: Ints, labels: Mapping[str, Ints]) -> Floats:
        """Count each combination of labels. An axis with no labels at all has length one."""
        shape = tuple(self.definition.size(r.name) if r.name in labels else 1 for r in refs)
        if not (known := tuple(ref for ref in refs if ref.name in labels)):
            return np.full(shape, self.weights[rows].sum())
        codes = np.array(self.codes(known, rows, labels))
        sizes = tuple(self.definition.size(ref.name) for ref in known)
        seen = (codes != MISSING).all(0)
        cells = np.ravel_multi_index(tuple(codes[:, seen]), sizes)
        return (
            np.bincount(cells, self.weights[rows[seen]], prod(shape)).reshape(shape).astype(float)
        )
