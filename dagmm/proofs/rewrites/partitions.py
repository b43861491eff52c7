"""Which labels of hidden variables never occur, and which can be merged."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from dagmm.definition import Definition
from dagmm.definition.tables import dense_end, entries_of, has_numbers
from dagmm.graph import Factor, Ref
from dagmm.potentials.entries import Entries
from dagmm.proofs.lumping import Links, lumped, rounded
from dagmm.support.arrays import Floats, Ints
from dagmm.support.joins import numbered, reachable


class Partition(NamedTuple):
    """The new code of each old label, or -1; and its share in the rows of the new label."""

    codes: Ints
    shares: Floats

    @classmethod
    def of(cls, classes: Ints, weights: Floats | None = None) -> Partition:
        """Number classes by their first labels, which without `weights` take the whole share."""
        _, firsts, places = np.unique(classes, return_index=True, return_inverse=True)
        codes = firsts.argsort().argsort()[places]
        if weights is None:
            return cls(codes, np.isin(np.arange(len(codes)), firsts).astype(float))
        return cls(codes, weights / np.bincount(codes, weights)[codes])

    @property
    def size(self) -> int:
        return int(self.codes.max()) + 1

    @property
    def firsts(self) -> Ints:
        """An old label for each new one."""
        kept = np.flatnonzero(self.codes >= 0)
        return kept[np.unique(self.codes[kept], return_index=True)[1]]


class Labels:
    """The labels of some hidden variables, end to end, and then one node for everything else.

    The variables' factors are tables, and no rule or term names them.
    """

    def __init__(self, definition: Definition, names: Collection[str]) -> None:
        self._definition = definition
        ends = list(accumulate(map(definition.size, names), initial=0))
        self._starts, self._other = dict(zip(names, ends, strict=False)), ends[-1]
        factors = definition.template.factors
        self._factors = [f for f in factors if any(ref.name in names for ref in f.refs)]

    def occurring(self) -> dict[str, Partition]:
        """Keep the labels that a factor can give, from labels of its parents that can occur."""
        own = {f: self._table(f) for f in self._factors if f.name in self._starts}
        live = np.ones(self._other + 1, bool)
        while True:
            sources, targets = [], []
            for factor, table in own.items():
                parents = [ref for ref in factor.parents if ref.name in self._starts]
                parents.sort(key=lambda ref: ref.name != factor.name)
                nodes = [*(self._nodes(table, ref) for ref in parents), self._nodes(table, None)]
                usable = live[nodes].all(axis=0)
                sources.append(nodes[0][usable])
                targets.append(self._nodes(table, factor.child)[usable])
            before, live = live, reachable(sources, targets, self._other)
            if (live == before).all():
                kept = self._split(live)
                return {
                    n: Partition(np.where(k, k.cumsum() - 1, -1), k * 1.0) for n, k in kept.items()
                }

    def with_one_future(self) -> dict[str, Partition]:
        """Merge labels that every factor treats alike, once its child's merged labels are added."""
        classes = lumped(self._by_end(), _joined([*self._rows(lump=True)]))
        return {name: Partition.of(own) for name, own in self._split(classes).items()}

    def with_one_past(self, name: str) -> dict[str, Partition]:
        """Merge labels that differ only in where they lead, and always come in one proportion.

        Given that it is one of them, which one is then independent of everything earlier.
        """
        template, size = self._definition.template, self._definition.size(name)
        own = [factor for factor in self._factors if factor.name == name]
        move = template.main_factor(name), Ref(name, -1, True)
        tables = {factor: self._table(factor) for factor in own}
        totals = sum(np.bincount(t.codes[f.child], t.weights, size) for f, t in tables.items())
        parts = [*self._rows(lump=False, but=move)]
        for factor, table in tables.items():
            weights = table.weights / np.asarray(totals)[table.codes[factor.child]]
            nodes = self._nodes(table, factor.child), self._nodes(table, None)
            parts.append(Links(nodes[0], table.numbered(factor.parents)[0], nodes[1], weights))
        classes = self._split(lumped(self._by_end(), _joined(parts)))
        return {name: Partition.of(classes[name], np.asarray(totals))}

    def _table(self, factor: Factor) -> Entries:
        table = entries_of(self._definition, factor)
        numbers = has_numbers(self._definition, [factor])
        return table.take(table.weights > 0) if numbers else table

    def _nodes(self, table: Entries, ref: Ref | None) -> Ints:
        if ref is None or ref.name not in self._starts:
            return np.full(len(table.weights), self._other)
        return self._starts[ref.name] + table.codes[ref]

    def _split(self, values: np.ndarray) -> dict[str, np.ndarray]:
        size = self._definition.size
        return {name: values[start : start + size(name)] for name, start in self._starts.items()}

    def _by_end(self) -> Ints:
        """Number the nodes by their variable and their weight in its `end`."""
        variables, ends = np.zeros(self._other + 1, int), np.zeros(self._other + 1)
        for number, name in enumerate(self._starts, start=1):
            self._split(variables)[name][:] = number
            if name in self._definition.end_weights:
                self._split(ends)[name][:] = dense_end(self._definition, name)
        return numbered([variables, rounded(ends)], len(ends))[0]

    def _rows(self, lump: bool, but: tuple[Factor, Ref] | None = None) -> Iterator[Links]:
        """Yield what each label leads to, for each place that it has among a factor's parents."""
        definition = self._definition
        for factor in (factor for factor in self._factors if factor in definition.params):
            is_table = definition.is_table(factor)
            table = self._table(factor) if is_table else _numbered_rows(definition, factor)
            summed = factor.child if lump and factor.name in self._starts else None
            for ref in definition.discrete_parents(factor):
                if ref.name in self._starts and (factor, ref) != but:
                    kinds, _ = table.numbered(a for a in table.codes if a not in (ref, summed))
                    targets = self._nodes(table, summed)
                    yield Links(self._nodes(table, ref), kinds, targets, table.weights)


def _numbered_rows(definition: Definition, factor: Factor) -> Entries:
    """Return a family's configurations, with one code of the child for equal parameters."""
    rows = Entries.dense(
        definition.discrete_parents(factor), np.ones(definition.leading_shape(factor))
    )
    count = len(rows.weights)
    values = np.hstack([array.reshape(count, -1) for array in definition.params[factor].values()])
    kinds = np.unique(values + 0.0, axis=0, return_inverse=True)[1].ravel()  # -0.0 is 0.0
    return Entries({**rows.codes, factor.child: kinds}, rows.weights)


def _joined(parts: list[Links]) -> Links:
    """Return several sets of edges as one, with no kind shared between two of them."""
    parts = parts or [Links._make([np.zeros(0, int)] * 4)]
    apart = (part._replace(kinds=part.kinds * len(parts) + i) for i, part in enumerate(parts))
    return Links(*map(np.concatenate, zip(*apart, strict=True)))
