"""The live states of a block's rows, and the answers that can be read from them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dagmm.compiler import Plan, Scope
from dagmm.support.arrays import Floats, Ints, ranges, ravel, unravel


class Tokens(NamedTuple):
    """Those of the incoming message, and then each row's.

    Attributes:
        starts: where those of the message begin, and those of each row, and where they all end.
        states: flat over the interface.
        logs: their weights, beside the best of the row.
        ways: for a path, how each was reached, as `kernels.ORIGIN` describes.
    """

    starts: Ints
    states: Ints
    logs: Floats
    ways: Ints

    @classmethod
    def room_for(cls, count: int, rows: int, states: Ints, logs: Floats, paths: bool) -> Tokens:
        """Return arrays that hold so far the tokens of a message."""
        ways = np.empty(count * paths, np.int64)
        own = cls(np.zeros(rows + 2, np.int64), np.empty(count, np.int32), np.empty(count), ways)
        own.starts[1] = len(states)
        own.states[: len(states)], own.logs[: len(states)] = states, logs
        return own

    def of_rows(self, rows: Ints) -> tuple[Ints, Ints]:
        """Return the tokens of some rows, and the place of each one's row among those."""
        firsts = self.starts[rows + 1]
        counts = self.starts[rows + 2] - firsts
        return ranges(firsts, counts), np.arange(len(rows)).repeat(counts)

    def cells(self, chosen: Ints | slice, plan: Plan, scope: Scope) -> Ints:
        """Return some tokens' flat places among the joint states of a part of the interface."""
        states = self.states[chosen]
        if scope == plan.interface:
            return states
        codes = dict(zip(plan.interface, unravel(states, plan.shape(plan.interface)), strict=True))
        return ravel([codes[axis] for axis in scope], plan.shape(scope), states.shape)

    def best(self, rows: Ints, plan: Plan, maximised: Scope) -> tuple[Ints, Floats]:
        """Return a token of each row's best states of some axes, and their log weight in all."""
        chosen, owners = self.of_rows(rows)
        keys = owners * plan.size(maximised) + self.cells(chosen, plan, maximised)
        _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
        sums = np.bincount(groups, np.exp(self.logs[chosen]))
        ranked = np.lexsort((-sums, owners[firsts]))
        tops = ranked[owners[firsts].searchsorted(np.arange(len(rows)))]
        return chosen[firsts[tops]], np.log(sums[tops])

    def drawn(self, rows: Ints, uniforms: Floats) -> Ints:
        """Return a token of each row, in proportion to their weights."""
        chosen, owners = self.of_rows(rows)
        sums = np.append(0, np.exp(self.logs[chosen]).cumsum())
        bounds = owners.searchsorted(np.arange(len(rows) + 1))
        places = sums.searchsorted(sums[bounds[:-1]] + uniforms * np.diff(sums[bounds]), "right")
        return chosen[np.minimum(places, bounds[1:]) - 1]
