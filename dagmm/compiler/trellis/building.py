"""Join the relations of a step's structured slots into arcs.

Each joint case of the slots is taken in turn. Its pieces are joined one at a time to a list of
partial paths, which starts with the sources. Where paths differ only in columns that no later piece
needs, they meet in an inner node. That is variable elimination on lists, and is why "stay or jump"
takes 3K arcs and not K².
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from dagmm.compiler.plan import Axis, Scope
from dagmm.compiler.structure.closure import Closure
from dagmm.compiler.structure.relations import Piece, Relation
from dagmm.compiler.trellis.arcs import SINK, UNIT, Draft, check_arcs
from dagmm.errors import TooLarge
from dagmm.support.arrays import Ints, ravel, unravel
from dagmm.support.joins import Matches, numbered

_SECTION = "section"  # the column that every path has
_MOST_CASES = 4096  # each takes about a millisecond to build


class Passage(NamedTuple):
    """A closure between two columns. `near` is the one that the paths come to first."""

    closure: Closure
    others: tuple[Any, ...]
    near: Axis
    far: Axis
    backwards: bool
    bank: int


class Way(NamedTuple):
    """One alternative of a slot, or of several slots together."""

    pieces: tuple[Piece, ...] = ()
    passages: tuple[Passage, ...] = ()


class Ends(NamedTuple):
    """The axes of a trellis.

    Attributes:
        labelled: those that it eliminates, but that a path must report.
        carried: the sources' axes that the row before gave a value, and that no data narrows.
    """

    sources: Scope
    sinks: Scope
    labelled: Scope
    carried: Scope


class _Paths(NamedTuple):
    """Partial paths: the node that each has come to, its codes, and one weight not yet on an arc.

    Attributes:
        level: the highest among the nodes.
    """

    nodes: Ints
    codes: dict[Any, Ints]
    level: int = 0
    bank: int = UNIT
    cells: Ints | None = None

    def where(self, chosen: Any, columns: Collection[Any]) -> _Paths:
        codes = {name: own[chosen] for name, own in self.codes.items() if name in columns}
        cells = None if self.cells is None else self.cells[chosen]
        return self._replace(nodes=self.nodes[chosen], codes=codes, cells=cells)


class Sections:
    """Adds to a draft some sections that have the same slots and sizes.

    Args:
        numbers: those of the sections.
        readings: for each observed column, its code in each section.
    """

    def __init__(
        self,
        draft: Draft,
        ends: Ends,
        sizes: Mapping[Axis, int],
        numbers: Ints,
        readings: Mapping[Any, Ints],
    ) -> None:
        self._draft, self._ends, self._numbers, self._sizes = draft, ends, numbers, sizes
        self.first_source, codes = self._add_ends(ends.sources, 0, ends.carried)
        codes |= {column: own[codes[_SECTION]] for column, own in readings.items()}
        nodes = np.arange(len(codes[_SECTION]), dtype=np.int32) + self.first_source
        self.sources = _Paths(nodes, codes)
        carried = tuple(axis.shifted(1) for axis in ends.carried)
        self._first_sink = self._add_ends(ends.sinks, SINK, carried)[0]
        draft.add_arcs(nodes[:0], nodes[:0], UNIT, 0)

    def add(self, slots: Sequence[Sequence[Way]]) -> None:
        """Add the arcs of every joint case of the slots' alternatives."""
        for count, way in enumerate(_joint_cases(slots, Way(), {})):
            if count == _MOST_CASES:
                raise TooLarge(
                    f"The rules have over {_MOST_CASES:,} joint cases. Use fewer branches, or "
                    "give the rules the same conditions."
                )
            self._add_case(*map(list, way))

    def representatives(self, summed: Collection[Axis]) -> Ints:
        """Return for each source the one that has state 0 on the `summed` axes."""
        axes, codes = self._ends.sources, self.sources.codes
        own = {name: 0 * codes[name] if name in summed else codes[name] for name in codes}
        return self.first_source + self._flat(own, axes)

    def _add_ends(self, axes: Scope, level: int, carried: Scope) -> tuple[int, dict[Any, Ints]]:
        shape = (len(self._numbers), *self._shape(axes))
        check_arcs(prod(shape))
        every = unravel(np.arange(prod(shape), dtype=np.int32), shape)
        codes = dict(zip((_SECTION, *axes), every, strict=True))
        states = ravel([codes[axis] for axis in carried], self._shape(carried), every[0].shape)
        return self._draft.add_nodes(self._numbers[every[0]], level, states), codes

    def _add_case(self, pieces: list[Any], passages: list[Any]) -> None:
        paths, kept = self.sources, {_SECTION, *self._ends.sinks, *self._ends.labelled}

        def needed() -> set[Any]:
            passing = (column for own in passages for column in (*own.others, own.near, own.far))
            return kept.union(passing, *(piece.columns for piece in pieces))

        while len(paths.nodes) and (pieces or passages):
            waiting = {column for piece in pieces for column in piece.columns}
            if passage := next((own for own in passages if own.near not in waiting), None):
                paths = self._opened(paths, passage.others, needed())
                passages.remove(passage)
                paths = self._passed(paths, passage, needed())
                continue
            beyond = {own.far for own in passages}
            found = [
                (piece.matches(paths.codes, len(paths.nodes)), piece)
                for piece in pieces
                if beyond.isdisjoint(piece.columns)
            ]
            matches, piece = min(found, key=lambda pair: (pair[0].size, pair[1].weighted))
            forced, growth = piece.weighted and paths.bank != UNIT, matches.size / len(paths.nodes)
            if forced or growth > 1:
                paths = self._met(paths, needed(), np.inf if forced else growth)
                matches = piece.matches(paths.codes, len(paths.nodes))
            pieces.remove(piece)
            paths = _joined(paths, piece, matches, needed())
        if len(paths.nodes):
            self._finish(self._opened(paths, self._ends.sinks, kept))

    def _opened(self, paths: _Paths, columns: Sequence[Any], needed: set[Any]) -> _Paths:
        """Give the paths every value of those columns that they lack."""
        if not (free := tuple(column for column in columns if column not in paths.codes)):
            return paths
        piece = Piece(free, Relation.whole(self._shape(free)))
        paths = self._met(paths, needed, len(piece.relation))
        return _joined(paths, piece, piece.matches(paths.codes, len(paths.nodes)), needed)

    def _met(self, paths: _Paths, needed: set[Any], growth: float) -> _Paths:
        """Let the paths meet in inner nodes, if that saves arcs once each has `growth` more."""
        firsts, meetings = self._distinct(paths, needed)
        if growth < np.inf and (len(meetings) - len(firsts)) * growth <= len(meetings):
            return paths
        codes, level = paths.where(firsts, needed).codes, paths.level + 1
        first = self._draft.add_nodes(self._numbers[codes[_SECTION]], level)
        self._add_arcs(paths, first + meetings)
        return _Paths(first + np.arange(len(firsts), dtype=np.int32), codes, level)

    def _passed(self, paths: _Paths, passage: Passage, needed: set[Any]) -> _Paths:
        """Take the paths through the silent states, with a copy of those for each context."""
        closure, others, near, far, backwards, bank = passage
        way, size = -1 if backwards else 1, len(closure.levels)
        entries, exits = (closure.entries, closure.exits)[::way]
        levels = paths.level + 1 + (closure.levels * way - (closure.levels * way).min())
        columns = needed.union(others) - {near}
        firsts, contexts = self._distinct(paths, columns)
        check_arcs(len(firsts) * (size + len(closure.arcs)))
        codes = paths.where(firsts, columns).codes
        sections = self._numbers[codes[_SECTION]].repeat(size)
        first = self._draft.add_nodes(sections, np.tile(levels, len(firsts)))
        bases = first + size * np.arange(len(firsts))
        self._add_arcs(paths, bases[contexts] + entries[paths.codes[near]])
        owners, own = Piece((*others, near, far), closure.arcs).matches(codes, len(firsts)).pairs()
        tails, heads = [bases[owners] + nodes[own] for nodes in closure.arcs.codes[-2:]][::way]
        assert closure.arcs.cells is not None
        self._draft.add_arcs(tails, heads, bank, closure.arcs.cells[own])
        owners = np.arange(len(firsts)).repeat(len(closure.labels))
        labels = np.tile(closure.labels, len(firsts))
        codes = {name: own[owners] for name, own in codes.items()} | {far: labels}
        return _Paths(bases[owners] + exits[labels], codes, int(levels.max()))

    def _finish(self, paths: _Paths) -> None:
        # An axis that no piece names is on a row that weighs nothing, and any one state will do.
        axes, zeros = self._ends.labelled, np.zeros_like(paths.nodes)
        labels = ravel([paths.codes.get(axis, zeros) for axis in axes], self._shape(axes), ())
        self._add_arcs(paths, self._first_sink + self._flat(paths.codes, self._ends.sinks), labels)

    def _add_arcs(self, paths: _Paths, heads: Ints, labels: Any = 0) -> None:
        cells = 0 if paths.cells is None else paths.cells
        self._draft.add_arcs(paths.nodes, heads, paths.bank, cells, labels)

    def _distinct(self, paths: _Paths, needed: set[Any]) -> tuple[Ints, Ints]:
        """Return one path for each joint value of the needed axes, and the value of every path."""
        axes = [name for name in paths.codes if name in needed and isinstance(name, Axis)]
        # In the order of a message, so that shifts between nodes and states stay shifts.
        order = [axis.name for axis in (*self._ends.sinks, *self._ends.sources)]
        axes.sort(key=lambda axis: order.index(axis.name) if axis.name in order else -1)
        return numbered([paths.codes[name] for name in (_SECTION, *axes)], len(paths.nodes))[::-1]

    def _flat(self, codes: Mapping[Any, Ints], axes: Scope) -> Ints:
        columns = [codes[column] for column in (_SECTION, *axes)]
        return ravel(columns, (len(self._numbers), *self._shape(axes)), ())

    def _shape(self, axes: Sequence[Axis]) -> list[int]:
        return [self._sizes[axis] for axis in axes]


def _joined(paths: _Paths, piece: Piece, matches: Matches, needed: set[Any]) -> _Paths:
    check_arcs(matches.size)
    owners, tuples = matches.pairs()
    paths, relation = paths.where(owners, needed), piece.relation
    for column, codes in zip(piece.columns, relation.codes, strict=True):
        if column in needed and column not in paths.codes:
            paths.codes[column] = codes[tuples]
    if relation.cells is None:
        return paths
    return paths._replace(bank=piece.bank, cells=relation.cells[tuples])


def _joint_cases(
    slots: Sequence[Sequence[Way]], chosen: Way, allowed: Mapping[Any, Ints]
) -> Iterator[Way]:
    """Yield the products of one way from each slot, but for those whose conditions conflict."""
    plain = next((i for i, ways in enumerate(slots) if len(ways) != 1), len(slots))
    for (way,) in slots[:plain]:
        chosen = Way(chosen.pieces + way.pieces, chosen.passages + way.passages)
    if plain == len(slots):
        yield chosen
        return
    for way in slots[plain]:
        left = dict(allowed)
        for columns, relation, _ in (piece for piece in way.pieces if not piece.weighted):
            own = ravel(relation.codes, relation.shape, ())
            left[columns] = np.intersect1d(left[columns], own, True) if columns in left else own
        if all(own.size for own in left.values()):
            yield from _joint_cases([[way], *slots[plain + 1 :]], chosen, left)
