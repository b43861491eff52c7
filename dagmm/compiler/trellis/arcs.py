"""The trellis: for each kind of row, a section of nodes and weighted arcs, with no loop.

A section leads from its *sources*, the states of the incoming message, through *inner* nodes to its
*sinks*. A node's weight is the sum, over the arcs into it, of each one's weight times its tail's.
An inner node is a silent state, or a sum that many arcs share.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dagmm.support.arrays import Ints
from dagmm.support.joins import reachable
from dagmm.support.limits import check_entries

UNIT = -1
"""The bank of an arc that weighs 1."""
SINK = 2**30
"""The level of a sink. That of a source is 0, and every arc leads to a higher one."""
MAX_ARCS = 2**26  # 1.3 GB of them, and several times that while they are sorted


class Arcs(NamedTuple):
    """Each arc's ends, and the bank and the cell of its weight.

    Attributes:
        labels: on an arc into a sink, the joint state of the axes that only a path reports.
    """

    tails: Ints
    heads: Ints
    banks: Ints
    cells: Ints
    labels: Ints

    def where(self, chosen: Any) -> Arcs:
        return Arcs._make(column[chosen] for column in self)


class Nodes(NamedTuple):
    """Each node's section and level.

    Attributes:
        states: for a source or a sink, what it has in common with those of the rows beside it.
        summed: whether it adds up its arcs even in a decoding.
    """

    sections: Ints
    levels: Ints
    states: Ints
    summed: NDArray[np.bool_]


def check_arcs(count: int) -> None:
    remedy = "Use fewer labels, or rules and sparse tables over fewer variables."
    check_entries(count, "The arcs of the rules and sparse tables", remedy, MAX_ARCS)


class Draft:
    """Nodes and arcs as they are added. A value that is given once stands for them all."""

    def __init__(self) -> None:
        self._nodes: list[tuple[Any, ...]] = []
        self._arcs: list[tuple[Any, ...]] = []
        self._counts = [0, 0]

    def add_nodes(self, sections: Ints, levels: Any, states: Any = 0, summed: bool = False) -> int:
        """Return the number of the first."""
        self._add(0, self._nodes, (sections, levels, states, summed))
        return self._counts[0] - len(sections)

    def add_arcs(self, tails: Ints, heads: Ints, banks: Any, cells: Any, labels: Any = 0) -> None:
        self._add(1, self._arcs, (tails, heads, banks, cells, labels))

    def so_far(self) -> tuple[Nodes, Arcs]:
        for batches in (self._nodes, self._arcs):
            batches[:] = [tuple(map(np.concatenate, zip(*batches, strict=True)))]
        return Nodes._make(self._nodes[0]), Arcs._make(self._arcs[0])

    def _add(self, kind: int, batches: list[tuple[Any, ...]], columns: tuple[Any, ...]) -> None:
        self._counts[kind] += (count := len(columns[0]))
        check_arcs(self._counts[kind])
        typed = (np.asarray(x, bool if isinstance(x, bool) else np.int32) for x in columns)
        batches.append(tuple(np.broadcast_to(column, count) for column in typed))


@dataclass(frozen=True, eq=False)
class Trellis:
    """Sections, one after another. The arcs are sorted by their heads.

    Attributes:
        bounds: for each section, its first source, inner node and sink, and the node after them.
        banks: how many there are.
        decodes: whether a node takes the best of its arcs, unless it is `summed`.
        memo: what the engines have derived from it.
    """

    bounds: Ints
    levels: Ints
    summed: NDArray[np.bool_]
    arcs: Arcs
    banks: int
    decodes: bool
    memo: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls, nodes: Nodes, arcs: Arcs, starting: NDArray[np.bool_], banks: int, decodes: bool
    ) -> Trellis:
        """Keep the arcs that are on some way from the `starting` states, and number the nodes."""
        kinds = nodes.sections * 3 + (nodes.levels > 0) + (nodes.levels == SINK)
        useful = _useful(nodes, arcs, starting)
        kept = np.flatnonzero(useful | (kinds % 3 != 1))
        kept = kept[kinds[kept].argsort(kind="stable")]
        numbers = np.zeros(len(kinds), np.int32)
        numbers[kept] = np.arange(len(kept))
        chosen = np.flatnonzero(useful[arcs.tails] & useful[arcs.heads])
        arcs = arcs.where(chosen[numbers[arcs.heads[chosen]].argsort(kind="stable")])
        arcs = arcs._replace(tails=numbers[arcs.tails], heads=numbers[arcs.heads])
        firsts = np.arange(nodes.sections.max() + 1)[:, None] * 3 + np.arange(4)
        bounds = kinds[kept].searchsorted(firsts)
        return cls(bounds, nodes.levels[kept], nodes.summed[kept], arcs, banks, decodes)

    @cached_property
    def starts(self) -> Ints:
        """Each node's first arc, and then the number of arcs."""
        counts = np.bincount(self.arcs.heads, minlength=len(self.levels))
        return np.append(0, counts.cumsum()).astype(np.int32)

    @cached_property
    def sizes(self) -> Ints:
        """How many arcs each section has."""
        return self.starts[self.bounds[:, 3]] - self.starts[self.bounds[:, 0]]

    @cached_property
    def most_inner(self) -> int:
        return int((self.bounds[:, 2] - self.bounds[:, 1]).max())

    def arcs_of(self, first: int, stop: int) -> Arcs:
        """Return the arcs of some neighbouring sections."""
        return self.arcs.where(
            slice(*self.starts[[self.bounds[first, 0], self.bounds[stop - 1, 3]]])
        )


def _useful(nodes: Nodes, arcs: Arcs, starting: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Mark the nodes that a sequence can reach, and from which it can reach a sink."""
    count = len(nodes.levels)
    sources, sinks = (np.flatnonzero(nodes.levels == level) for level in (0, SINK))
    # A state joins each sink to the next row's sources, whichever section that row takes.
    tails = [arcs.tails, sinks, count + nodes.states[sources]]
    heads = [arcs.heads, count + nodes.states[sinks], sources]
    useful = _reached(tails, heads, count + np.flatnonzero(starting), count + len(starting))[:count]
    if len(sources) + len(sinks) < count:
        useful &= _reached([arcs.heads], [arcs.tails], sinks, count)
    return useful


def _reached(tails: list[Ints], heads: list[Ints], seeds: Ints, count: int) -> NDArray[np.bool_]:
    return reachable([*tails, np.full(len(seeds), count)], [*heads, seeds], count)[:-1]
