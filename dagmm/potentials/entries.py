"""A table over named axes as the list of its entries, with products and sums."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dagmm.support.arrays import Floats, Ints
from dagmm.support.joins import Index, numbered, row_keys
from dagmm.support.limits import check_entries

MAX_ENTRIES = 2**25  # each has a weight and several codes, so this is a gigabyte or two


class Entries(NamedTuple):
    """The code along each axis, and the weight, of every entry that a table may have.

    An entry of weight 0 is possible in the model, but not with its present numbers.
    """

    codes: dict[Any, Ints]
    weights: Floats

    @classmethod
    def of(cls, axes: Sequence[Any], codes: Sequence[Ints], weights: Floats) -> Entries:
        """Return a table. Axes that share a name are one variable, so their diagonal is kept."""
        table = cls(dict(zip(axes, codes, strict=True)), weights)
        if len(table.codes) == len(axes):
            return table
        alike = [table.codes[axis] == own for axis, own in zip(axes, codes, strict=True)]
        return table.take(np.all(alike, axis=0))

    @classmethod
    def dense(cls, axes: Sequence[Any], table: np.ndarray, possible: Any = None) -> Entries:
        """Return the entries of an array that are `possible`: by default, those not zero."""
        mask = table != 0 if possible is None else possible
        return cls.of(axes, mask.nonzero() if axes else (), table[mask].astype(float))

    @classmethod
    def stacked(cls, tables: Sequence[Entries]) -> Entries:
        """Return the entries of several tables with the same axes, end to end."""
        codes = {axis: np.concatenate([t.codes[axis] for t in tables]) for axis in tables[0].codes}
        return cls(codes, np.concatenate([table.weights for table in tables]))

    def take(self, rows: np.ndarray) -> Entries:
        return Entries({axis: own[rows] for axis, own in self.codes.items()}, self.weights[rows])

    def renamed(self, names: Mapping[Any, Any]) -> Entries:
        axes = [names.get(axis, axis) for axis in self.codes]
        return Entries.of(axes, [*self.codes.values()], self.weights)

    def numbered(self, axes: Iterable[Any]) -> tuple[Ints, Ints]:
        """Number the joint values of some axes; return each entry's, and an entry with each."""
        return numbered([self.codes[axis] for axis in axes], len(self.weights))

    def summed(self, axes: Iterable[Any]) -> Entries:
        """Return the table over these axes, in their order, with equal entries added up."""
        axes = list(axes)
        numbers, firsts = self.numbered(axes)
        weights = np.bincount(numbers, self.weights, len(firsts)).astype(float)
        return Entries({axis: self.codes[axis][firsts] for axis in axes}, weights)

    def spread(self, sizes: Mapping[Any, int]) -> Entries:
        """Return the table with each entry repeated along those of these axes that it lacks."""
        table = self
        for axis in (axis for axis in sizes if axis not in self.codes):
            table = table.times(Entries({axis: np.arange(sizes[axis])}, np.ones(sizes[axis])))
        return table

    def times(self, other: Entries) -> Entries:
        """Return the product: an entry for each pair that agrees on the axes that both have."""
        count, shared = len(self.weights), [axis for axis in self.codes if axis in other.codes]
        both = [np.concatenate([self.codes[axis], other.codes[axis]]) for axis in shared]
        keys = row_keys(both, count + len(other.weights))
        matches = Index(keys[count:]).matches(keys[:count])
        remedy = "Use fewer labels, or sparser tables."
        check_entries(matches.size, "A product of tables", remedy, MAX_ENTRIES)
        left, right = matches.pairs()
        codes = {axis: own[left] for axis, own in self.codes.items()}
        codes |= {axis: own[right] for axis, own in other.codes.items() if axis not in shared}
        return Entries(codes, self.weights[left] * other.weights[right])


UNIT = Entries({}, np.ones(1))


def product(tables: Sequence[Entries], kept: Collection[Any]) -> Entries:
    """Multiply tables, and sum out each axis but the `kept` as soon as no other table has it."""
    result, pending = UNIT, list(tables)
    while pending:
        growth = [_growth(result, table) for table in pending]
        table = pending.pop(growth.index(min(growth)))
        result = table if result is UNIT else result.times(table)
        axes = [a for a in result.codes if a in kept or any(a in t.codes for t in pending)]
        result = result.summed(axes) if len(axes) < len(result.codes) else result
    return result


def _growth(result: Entries, table: Entries) -> float:
    """Estimate how many entries of `table` meet each one of `result`."""
    shared = [own.max(initial=0) + 1.0 for axis, own in table.codes.items() if axis in result.codes]
    return len(table.weights) / np.prod(shared)
