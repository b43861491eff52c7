"""A slot's terms, gathered into arrays with the plan's layout."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dagmm.compiler import Plan, Scope, Tensor
from dagmm.engine.chain import Computed, Lookup, Quadratic, Slot, Term
from dagmm.support import limbs
from dagmm.support.arrays import Floats, Ints, Rows
from dagmm.support.limits import check_entries

Totals = dict[Any, Floats]
"""Sums that add across blocks, under keys that say what each is."""

_UNIT = Lookup((), np.zeros(1))


def add_totals(totals: Totals, more: Totals) -> None:
    for key, value in more.items():
        totals[key] = totals[key] + value if key in totals else value


def align(array: Floats, scope: Scope, axes: Scope) -> Floats:
    """View (n, *scope) so that it broadcasts to (n, *axes)."""
    if scope == axes:
        return array
    order = [0, *(1 + scope.index(axis) for axis in axes if axis in scope)]
    return array.transpose(order)[
        (slice(None), *(slice(None) if a in scope else None for a in axes))
    ]


def project(array: Floats, axes: Scope, scope: Scope) -> Floats:
    """Sum (n, *axes) down to (n, *scope)."""
    if scope == axes:
        return array
    kept = [axis for axis in axes if axis in scope]
    summed = array.sum(tuple(1 + i for i, axis in enumerate(axes) if axis not in scope))
    return summed.transpose([0, *(1 + kept.index(axis) for axis in scope)])


class Bank:
    """The weights that one slot can supply.

    If all its terms are tables, `table` stacks them and `entries` picks one for each row.
    Otherwise `table` is None and `log_weights` works out a block of rows.
    """

    def __init__(self, slot: Slot, tensor: Tensor, plan: Plan) -> None:
        self.terms = slot if slot and slot[0].where is None else (_UNIT, *slot)
        self.tensor = tensor
        self.shape = plan.shape(tensor.axes)
        self.table: Floats | None = None
        self._lookups = [term for term in self.terms if isinstance(term, Lookup)]
        if len(self._lookups) == len(self.terms):
            self._firsts = [0]
            for term in self._lookups:
                self._firsts.append(self._firsts[-1] + len(term.table))
            check_entries(
                self._firsts[-1] * plan.size(tensor.axes),
                f"The tables over {', '.join(map(str, tensor.axes))}",
                "Use fewer states or fewer parents.",
                2**29,
            )
            self.table = np.empty((self._firsts[-1], *self.shape))
            for term, part in self._parts(self.table):
                part[...] = align(term.table, term.scope, tensor.axes)

    @property
    def steady(self) -> bool:
        """Whether nearly every row takes the same entry."""
        return self.table is not None and self._lookups[0].entry is None

    @property
    def usual(self) -> Floats:
        """The entries of `table` that most rows take."""
        assert self.table is not None
        return self.table[: self._firsts[1]]

    @cached_property
    def state_order(self) -> Ints:
        """For each of the slot's joint states, its number in the first term's scope."""
        scope, axes = self.terms[0].scope, self.tensor.axes
        shape = [self.shape[axes.index(axis)] for axis in scope]
        return np.arange(prod(shape)).reshape(shape).transpose([*map(scope.index, axes)]).ravel()

    @cached_property
    def quadratic(self) -> Quadratic | None:
        """The form of the slot's only term, if it has one, with its states in the slot's order."""
        term, *others = self.terms
        if others or isinstance(term, Lookup) or not term.quadratic:
            return None
        return term.quadratic._replace(coefficients=term.quadratic.coefficients[self.state_order])

    def entries(self, data: Any, rows: slice) -> NDArray[np.int32]:
        """Return each row's entry of `table`."""
        usual, *others = self._lookups
        if usual.entry is None:
            entries = np.zeros(rows.stop - rows.start, np.int32)
        else:
            entries = usual.entry(data, rows).astype(np.int32)
        for term, first in zip(others, self._firsts[1:], strict=False):
            own, local = _rows_of(term, data, rows)
            entries[local] = first + term.entry(data, own).astype(np.int32) if term.entry else first
        return entries

    def log_weights(self, data: Any, rows: slice) -> Floats:
        """Return a new (rows, *shape) array."""
        shape = (rows.stop - rows.start, *self.shape)
        weights = self._evaluate(self.terms[0], data, rows)
        if isinstance(self.terms[0], Lookup) or weights.shape != shape:
            weights = np.broadcast_to(weights, shape).copy()
        weights = np.ascontiguousarray(weights, np.float64)
        for term in self.terms[1:]:
            own, local = _rows_of(term, data, rows)
            if len(own):
                weights[local] = self._evaluate(term, data, own)
        return weights

    def limbs(self, data: Any, rows: slice, powers: Sequence[int]) -> Floats:
        """Return `log_weights` exactly, as (limbs, rows, *shape)."""
        weights = np.zeros((len(powers) + 1, rows.stop - rows.start, *self.shape))
        for term in self.terms:
            own, local = _rows_of(term, data, rows)
            if len(own):
                span = rows if term.where is None else own
                weights[:, local] = limbs.split(self._addends(term, data, span), powers)
        return weights

    def places(self, data: Any, rows: slice) -> set[int]:
        """Return the powers of two that `limbs` needs for these rows."""
        found: set[int] = set()
        for term in self.terms:
            own = _rows_of(term, data, rows)[0]
            if len(own):
                found |= limbs.places(self._addends(term, data, own if term.where else rows))
        return found

    def split_counts(self, counts: Floats) -> Iterator[tuple[Term, Floats]]:
        """Share out counts with the shape of `table` among the terms."""
        for term, part in self._parts(counts):
            yield term, project(part, self.tensor.axes, term.scope)

    def collect(self, data: Any, rows: slice, posterior: Floats) -> Totals:
        """Hand each term the posterior of its rows, which is used up, and return their sums."""
        totals: Totals = {}
        for term in reversed(self.terms):
            own: Rows = rows
            weights = posterior
            if term.where is not None:
                own, local = _rows_of(term, data, rows)
                weights, posterior[local] = posterior[local], 0
            weights = project(weights, self.tensor.axes, term.scope)
            if isinstance(term, Lookup):
                entries = term.entry(data, own) if term.entry else np.zeros(len(weights), int)
                totals[term, "counts"] = np.zeros(term.table.shape)
                np.add.at(totals[term, "counts"], entries, weights)
            elif term.collect and len(weights):
                sums = term.collect(data, own, weights)
                totals.update({(term, name): value for name, value in sums.items()})
        return totals

    def _parts(self, stacked: Floats) -> Iterator[tuple[Lookup, Floats]]:
        for term, first, stop in zip(self._lookups, self._firsts, self._firsts[1:], strict=False):
            yield term, stacked[first:stop]

    def _addends(self, term: Term, data: Any, rows: Rows) -> Iterator[Floats]:
        if isinstance(term, Lookup):
            yield self._evaluate(term, data, rows)
        else:
            yield from (align(x, term.scope, self.tensor.axes) for x in term.exactly(data, rows))

    def _evaluate(self, term: Term, data: Any, rows: Rows) -> Floats:
        if isinstance(term, Computed):
            weights = term.log_weights(data, rows)
        else:
            weights = term.table[term.entry(data, rows)] if term.entry else term.table[:1]
        return align(weights, term.scope, self.tensor.axes)


def _rows_of(term: Term, data: Any, rows: slice) -> tuple[Ints, Ints]:
    """Return the term's rows within `rows`: counted in the data, and from the first of them."""
    own = np.arange(rows.start, rows.stop) if term.where is None else term.where(data)
    if len(own) and (rows.start or own[-1] >= rows.stop):
        own = own[own.searchsorted(rows.start) : own.searchsorted(rows.stop)]
        return own, own - rows.start
    return own, own
