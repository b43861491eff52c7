"""Lists of the joint labels that some variables may have, and how two such lists are joined."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from dagmm.support.arrays import Ints, ravel, unravel
from dagmm.support.joins import Index, Matches


class Relation:
    """Tuples of codes. Any other tuple weighs 0.

    Attributes:
        codes: for each column, its code in each tuple.
        cells: where each tuple's weight is kept. Without them, each weighs 1.
    """

    def __init__(
        self, shape: Sequence[int], codes: Sequence[Ints], cells: Ints | None = None
    ) -> None:
        self.shape, self.cells = tuple(shape), cells
        self.codes = [own.astype(np.int32, copy=False) for own in codes]
        self._indexes: dict[tuple[int, ...], Index] = {}

    @classmethod
    def at(cls, shape: Sequence[int], flat: Ints, first: int | None = None) -> Relation:
        """Return the tuples at these flat places, with weights kept in order from `first` on."""
        cells = None if first is None else np.arange(first, first + len(flat), dtype=np.int32)
        return cls(shape, unravel(flat, shape), cells)

    @classmethod
    def whole(cls, shape: Sequence[int], first: int | None = None) -> Relation:
        return cls.at(shape, np.arange(prod(shape)), first)

    def __len__(self) -> int:
        return len(self.codes[0]) if self.codes else 1

    def where(self, chosen: Any) -> Relation:
        cells = None if self.cells is None else self.cells[chosen]
        return Relation(self.shape, [own[chosen] for own in self.codes], cells)

    def matches(self, given: Mapping[int, Ints], count: int) -> Matches:
        """Find the tuples that agree with each of `count` rows of codes for some columns."""
        columns, shape = tuple(given), [self.shape[column] for column in given]
        if columns not in self._indexes:
            keys = ravel([self.codes[column] for column in columns], shape, (len(self),))
            self._indexes[columns] = Index(keys)
        return self._indexes[columns].matches(ravel(list(given.values()), shape, (count,)))


class Piece(NamedTuple):
    """A relation with a name for each column.

    Attributes:
        bank: in a trellis, the number of the bank that keeps its weights.
    """

    columns: tuple[Any, ...]
    relation: Relation
    bank: int = 0

    @classmethod
    def of(cls, columns: Sequence[Any], relation: Relation) -> Piece:
        """Return the piece in which columns with one name have become one."""
        firsts = [columns.index(column) for column in columns]
        for place, first in enumerate(firsts):
            if first < place:
                relation = relation.where(relation.codes[first] == relation.codes[place])
        if len(kept := sorted(set(firsts))) < len(firsts):
            shape, codes = ([own[i] for i in kept] for own in (relation.shape, relation.codes))
            relation = Relation(shape, codes, relation.cells)  # type: ignore[arg-type]
        return cls(tuple(columns[i] for i in kept), relation)

    @property
    def weighted(self) -> bool:
        return self.relation.cells is not None

    def renamed(self, names: Mapping[Any, Any]) -> Piece:
        return self._replace(columns=tuple(names.get(column, column) for column in self.columns))

    def matches(self, codes: Mapping[Any, Ints], count: int) -> Matches:
        """Find the tuples that agree with each of `count` rows of `codes`, where columns meet."""
        given = {i: codes[column] for i, column in enumerate(self.columns) if column in codes}
        return self.relation.matches(given, count)
