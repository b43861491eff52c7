"""Carry log messages across a trellis with NumPy, a level at a time.

As in `contract`, an array has its states or nodes first, then its limbs, and then a batch of rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dagmm.compiler.trellis.arcs import Trellis
from dagmm.engine.banks import Totals
from dagmm.engine.blocks import Block
from dagmm.engine.einsum.contract import collapsed, reduced
from dagmm.engine.ledger import UNWANTED, Ledger
from dagmm.engine.program import Program
from dagmm.engine.runner import Job
from dagmm.support import limbs
from dagmm.support.arrays import Floats, Ints, Rows
from dagmm.support.joins import Index


class _Gather(NamedTuple):
    """Nodes that are worked out together, and their arcs as (degree, nodes), padded with -1."""

    nodes: Ints
    arcs: Ints
    neighbours: Ints
    summed: bool


class _Section:
    """One section, with its nodes counted from its first."""

    def __init__(self, trellis: Trellis, number: int) -> None:
        first, *bounds = trellis.bounds[number].tolist()
        self.inner, self.sinks, self.size = (bound - first for bound in bounds)
        own = slice(first, bounds[-1])
        arcs = trellis.arcs_of(number, number + 1)
        self.arcs = arcs._replace(tails=arcs.tails - first, heads=arcs.heads - first)
        self.starts = trellis.starts[first : own.stop + 1] - trellis.starts[first]
        self._levels, self._summed = trellis.levels[own].astype(np.int64), trellis.summed[own]

    @cached_property
    def forwards(self) -> list[_Gather]:
        return self._gathers(self.arcs.heads, self.arcs.tails, self._levels)

    @cached_property
    def backwards(self) -> list[_Gather]:
        return self._gathers(self.arcs.tails, self.arcs.heads, -self._levels)

    def _gathers(self, targets: Ints, others: Ints, levels: Ints) -> list[_Gather]:
        """Group each level's nodes by their number of arcs, so that little is padding."""
        nodes = np.unique(targets)
        starts, degrees, order = Index(targets).matches(nodes)
        keys = (levels[nodes] * 32 + np.frexp(degrees)[1] // 2) * 2 + self._summed[nodes]
        ranked, found = keys.argsort(kind="stable"), []
        for own in np.split(ranked, np.flatnonzero(np.diff(keys[ranked])) + 1) if len(keys) else ():
            places = np.arange(degrees[own].max())[:, None]
            arcs = np.where(
                places < degrees[own], order.take(starts[own] + places, mode="clip"), -1
            )
            found.append(_Gather(nodes[own], arcs, others[arcs], self._summed[nodes[own[0]]]))
        return found


class Crossings:
    """A block's rows, ready to be crossed either way."""

    def __init__(self, program: Program, job: Job, block: Block) -> None:
        self._ledger = ledger = Ledger(program, job, block, narrow=False)
        self._plan, self._limbs = program.plan, program.query.limbs
        self._operator = "max" if program.query.maximised else "sum"
        chain, data, rows, banks = job.chain, job.data, block.rows, ledger.banks
        tables = ledger.log_tables[None]
        if job.powers:
            tables = np.pad(tables, [(self._limbs - 1, 0), (0, 0)])
        others = [
            bank.limbs(chain, data, rows, job.powers)
            if job.powers
            else bank.log_weights(chain, data, rows)
            for bank in map(banks.__getitem__, ledger.others)
        ]
        parts = [tables, *(own.reshape(self._limbs, -1) for own in others)]
        self._logs = np.hstack(parts) if others else parts[0]

    def carried(self, messages: Floats, rows: Rows, way: int) -> Floats:
        """Return the messages on the other side of some rows, going forwards (1) or back (-1)."""
        shape = self._plan.shape((self._plan.crossed if way == 1 else self._plan.incoming).axes)
        found = np.empty((*shape, *messages.shape[-2:]))
        for section, own, weights in self._by_section(rows):
            nodes = self._swept(section, weights, messages[..., own], way)
            ends = nodes[section.sinks :] if way == 1 else nodes[: section.inner]
            found[..., own] = ends.reshape(*shape, self._limbs, -1)
        return found

    def count(self, pasts: Floats, futures: Floats, multiples: Floats, totals: Totals) -> None:
        """Collect the arcs' posteriors, from the messages on the two sides of every row."""
        counts, offsets = self._ledger.counters()
        for section, own, weights in self._by_section(slice(None)):
            before = self._swept(section, weights, pasts[..., own], 1)
            after = self._swept(section, weights, futures[..., own], -1)
            total = reduced((before + after)[section.sinks :], 1)
            tails, heads, banks, cells, _ = section.arcs
            shares = np.exp(collapsed(before[tails] + weights[:-1] + after[heads] - total))
            wanted = (places := offsets[own].T[banks]) != UNWANTED
            np.add.at(counts, (places + cells[:, None])[wanted], (shares * multiples[own])[wanted])
        self._ledger.collect(counts, slice(0, len(offsets)), totals)

    def options(self, pasts: Floats) -> list[tuple[_Section, Floats]]:
        """Return each row's section, and the weight of reaching a head by each of its arcs."""
        found: dict[int, tuple[_Section, Floats]] = {}
        for section, own, weights in self._by_section(slice(None)):
            before = self._swept(section, weights, pasts[..., own], 1)
            ways = (before[section.arcs.tails] + weights[:-1]).T
            found.update((row, (section, x)) for row, x in zip(own.tolist(), ways, strict=True))
        return [found[row] for row in range(len(found))]

    def _by_section(self, rows: Rows) -> Iterator[tuple[_Section, Ints, Floats]]:
        """Yield each section, its places among `rows`, and its arcs' weights with a last of 0."""
        ledger, trellis = self._ledger, self._ledger.trellis
        numbers, offsets = ledger.sections[rows], ledger.offsets[rows]
        for number in set(numbers.tolist()):
            if (section := trellis.memo.get(key := (_Section, number))) is None:
                section = trellis.memo[key] = _Section(trellis, number)
            own, arcs = np.flatnonzero(numbers == number), section.arcs
            picked = offsets[own]
            picked = picked[:1] if (picked == picked[0]).all() else picked
            places = np.zeros((len(arcs.cells) + 1, len(picked)), np.intp)
            places[:-1] = picked.T[arcs.banks] + arcs.cells[:, None]
            yield section, own, self._logs[:, places].swapaxes(0, 1)

    def _swept(self, section: _Section, weights: Floats, messages: Floats, way: int) -> Floats:
        """Return the weight of every node."""
        nodes = np.zeros((section.size, *messages.shape[-2:]))
        nodes[:, -1] = -np.inf
        given = slice(section.inner) if way == 1 else slice(section.sinks, None)
        nodes[given] = messages.reshape(-1, *nodes.shape[1:])
        for own, arcs, neighbours, summed in section.forwards if way == 1 else section.backwards:
            ways = nodes[neighbours] + weights[arcs]
            nodes[own] = reduced(ways, 1, "sum" if summed else self._operator)
        return nodes


def walked_back(
    section: _Section, ways: Floats, sink: int, uniform: float | None
) -> tuple[int, int]:
    """Return the source of the best way to a sink, or of a drawn one, and its label."""
    node, label = section.sinks + sink, None
    while node >= section.inner:
        first = section.starts[node]
        logs = ways[:, first : section.starts[node + 1]]
        logs = (
            limbs.collapse(logs - limbs.eliminate(logs, "max")[:, None])
            if len(logs) > 1
            else logs[0]
        )
        if uniform is None:
            pick = logs.argmax()
        else:  # what is left of the number serves the next choice
            chances = np.exp(logs - logs.max())
            sums = chances.cumsum()
            pick = min(sums.searchsorted(uniform * sums[-1], "right"), sums.argmax())
            uniform = max(0, (uniform * sums[-1] - sums[pick]) / chances[pick] + 1)
        label = section.arcs.labels[first + pick] if label is None else label
        node = section.arcs.tails[first + pick]
    assert label is not None
    return node, label
