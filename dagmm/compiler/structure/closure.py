"""The moves among a chain's silent states, ordered so that one sweep makes them all.

A loop cannot be swept. So each state on one gets a second node, by which it is left, and an arc to
that from every state of the loop carries the weight of all the ways round. Those weights are the
only ones that are derived from the table's.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from math import prod

import numpy as np
from numpy.typing import NDArray

from dagmm.compiler.structure.relations import Relation
from dagmm.support.arrays import LOWEST, Floats, Ints, logarithm, ravel, unravel
from dagmm.support.joins import Index
from dagmm.support.limits import check_entries


class Closure:
    """Nodes for the silent labels, and arcs between them that form no loop.

    Args:
        moves: the table, with the columns (*other parents, label before, label after).
        first: where the derived weights are to be kept.

    Attributes:
        labels: the silent ones, in order.
        entries, exits: the node by which each label is entered, or -1, and by which it is left.
        arcs: with the columns (*other parents, tail, head).
        levels: for each node, the most arcs on a way to it.
        derived: how many weights `derive` fills in.
    """

    def __init__(self, moves: Relation, silent: NDArray[np.bool_], first: int) -> None:
        self._moves, self._first, self.labels = moves, first, np.flatnonzero(silent)
        self.entries = np.where(silent, silent.cumsum() - 1, -1)
        among = moves.where(silent[moves.codes[-2]] & silent[moves.codes[-1]])
        tails, heads = (self.entries[codes] for codes in among.codes[-2:])
        count, others = len(self.labels), moves.shape[:-2]
        loops = _components(tails, heads, count)
        within = loops[tails] == loops[heads]
        looping = np.isin(loops, loops[tails[within]])
        exits = np.where(looping, count + looping.cumsum() - 1, np.arange(count))
        self.exits = np.where(silent, exits[self.entries], -1)
        settings = ravel(among.codes[:-2], others, tails.shape)
        assert among.cells is not None

        # Loops of one size are worked out together, as (settings, loops, size, size).
        lengths = np.bincount(loops)[loops] * looping
        self._shapes: list[tuple[int, ...]] = []
        self._within: list[tuple[Ints, Ints]] = []
        found = [(settings[~within], exits[tails[~within]], heads[~within], among.cells[~within])]
        for size in np.unique(lengths[looping]).tolist():
            members = np.flatnonzero(lengths == size)
            members = members[loops[members].argsort(kind="stable")]
            shape = (prod(others), len(members) // size, size, size)
            check_entries(prod(shape), "The ways round the silent loops", "Make them shorter.")
            ranks, own = np.zeros(count, np.intp), within & (lengths[tails] == size)
            ranks[members] = np.arange(len(members))
            rows = settings[own] * len(members) + ranks[tails[own]]
            self._within.append((rows * size + ranks[heads[own]] % size, among.cells[own]))
            setting, loop, tail, head = unravel(cells := np.arange(prod(shape)), shape)
            ends = members[loop * size + tail], exits[members[loop * size + head]]
            found.append((setting, *ends, first + self.derived + cells))
            self._shapes.append(shape)
        settings, tails, heads, cells = map(np.concatenate, zip(*found, strict=True))
        nodes = count + int(looping.sum())
        codes = [*unravel(settings, others), tails, heads]
        self.arcs = Relation((*others, nodes, nodes), codes, cells)
        self.levels = _levels(tails, heads, nodes)

    @property
    def derived(self) -> int:
        return sum(map(prod, self._shapes))

    def derive(self, logs: Floats) -> None:
        """Fill in the logs of the derived weights, from those of the table's."""
        for own, moves in self._loops(logs):
            logs[own] = logarithm(_all_ways(moves)).ravel()

    def share_out(self, logs: Floats, counts: Floats) -> None:
        """Add the counts of the derived weights to those of the moves that they are made of."""
        for (own, moves), (places, cells) in zip(self._loops(logs), self._within, strict=True):
            ways = np.exp(logs[own]).reshape(moves.shape)
            slopes = counts[own].reshape(moves.shape) / np.where(ways > 0, ways, 1)
            counts[cells] += (moves * (ways.mT @ slopes @ ways.mT)).ravel()[places]

    def ending(self, logs: Floats, end: Floats) -> Floats:
        """Return the log weight of ending after each label, with any silent moves that follow."""
        return self._onward(logs, end)[: len(end)]

    def ending_counts(self, logs: Floats, end: Floats, lasts: Floats) -> Floats:
        """Return the counts of those moves, from how often each label is the last row's."""
        onward, counts = self._onward(logs, end), np.zeros(len(logs))
        visits = np.append(lasts, np.zeros(len(self.levels)))
        for tails, heads, cells in self._sweep:
            chances = np.exp(logs[cells] + onward[heads] - np.maximum(onward[tails], LOWEST))
            counts[cells] = visits[tails] * chances
            np.add.at(visits, heads, counts[cells])
        return counts

    def _onward(self, logs: Floats, end: Floats) -> Floats:
        """Return the log weight of going on to the end from each label, and then from each node."""
        onward = np.append(end, np.full(len(self.levels), -np.inf))
        onward[len(end) + self.exits[self.labels]] = end[self.labels]
        for tails, heads, cells in reversed(self._sweep):
            np.logaddexp.at(onward, tails, logs[cells] + onward[heads])
        return onward

    @cached_property
    def _sweep(self) -> list[tuple[Ints, Ints, Ints]]:
        """The moves into silence and then the arcs, level by level. Nodes follow the labels."""
        before, after = (self.entries[codes] for codes in self._moves.codes)
        entering, first = self._moves.where((before < 0) & (after >= 0)), len(self.entries)
        tails, heads = self.arcs.codes
        order = self.levels[heads].argsort(kind="stable")
        levels = np.split(order, np.flatnonzero(np.diff(self.levels[heads[order]])) + 1)
        assert entering.cells is not None and self.arcs.cells is not None
        return [
            (entering.codes[0], first + self.entries[entering.codes[1]], entering.cells),
            *((first + tails[own], first + heads[own], self.arcs.cells[own]) for own in levels),
        ]

    def _loops(self, logs: Floats) -> Iterator[tuple[slice, Floats]]:
        """Yield the derived cells and the moves of the loops of each size.

        A state that always stays, as the end of a chain may, is left at once.
        """
        stop = self._first
        for shape, (places, cells) in zip(self._shapes, self._within, strict=True):
            moves = np.zeros(shape)
            moves.flat[places] = np.exp(logs[cells])
            moves[(moves >= 1) & np.eye(shape[-1], dtype=bool)] = 0
            yield slice(stop, stop := stop + moves.size), moves


def _components(tails: Ints, heads: Ints, count: int) -> Ints:
    """Return a number for each node, which it shares with those on a loop through it."""
    if (tails <= heads).all():  # which spares most models the wait for SciPy
        return np.arange(count)
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    graph = csr_array((np.ones(len(tails)), (tails, heads)), (count, count))
    return connected_components(graph, connection="strong")[1]


def _levels(tails: Ints, heads: Ints, count: int) -> Ints:
    levels, waiting = np.zeros(count, np.int32), np.bincount(heads, minlength=count)
    leaving, ready, level = Index(tails), np.flatnonzero(waiting == 0), 0
    while len(ready):
        levels[ready], level = level, level + 1
        reached = heads[leaving.matches(ready).pairs()[1]]
        np.subtract.at(waiting, reached, 1)
        ready = np.unique(reached[waiting[reached] == 0])
    return levels


def _all_ways(moves: Floats) -> Floats:
    """Return the inverse of I - moves. Taking one state at a time keeps its zeros exact."""
    ways = moves.copy()
    for state in range(ways.shape[-1]):
        stay = ways[..., state, state, None, None]
        ways += ways[..., state, None] * ways[..., state, None, :] / np.where(stay < 1, 1 - stay, 1)
    return ways + np.eye(ways.shape[-1])
