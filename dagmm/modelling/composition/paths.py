"""The moves along transcripts, each as a product of the units' own weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dagmm.data.dataset import bounds_of
from dagmm.support.arrays import Floats, Ints, logarithm, ranges
from dagmm.support.limits import check_entries


class Edges(NamedTuple):
    """Some entries of a table.

    Attributes:
        cells: their flat places, in increasing order.
        uses: a sparse array of how often each multiplies each of the units' weights.
    """

    cells: Ints
    uses: Any

    def weights(self, weights: Floats) -> Floats:
        return np.exp(self.uses @ logarithm(weights))


class Paths(NamedTuple):
    """The emitting states of some transcripts in a row, and the moves among them.

    Attributes:
        places, units, states: (transcripts, size): the place in the transcript, or -1 past its
            end; the unit there; and which of its states this is.
        start, end: in tables of that shape.
        moves: in a table of shape (transcripts, size, size).
    """

    places: Ints
    units: Ints
    states: Ints
    start: Edges
    moves: Edges
    end: Edges


class _Moves(NamedTuple):
    """Moves of one kind: where each unit's begin, their states, and their places in the weights."""

    bounds: Ints
    origins: Ints
    targets: Ints
    cells: Ints

    def of(self, units: Ints) -> tuple[Ints, Ints]:
        """Return all the moves of these units: which unit each belongs to, and its number."""
        counts = np.diff(self.bounds)[units]
        return np.arange(len(units)).repeat(counts), ranges(self.bounds[units], counts)


class Wiring:
    """The moves that some units may make, from masks laid out as their `weights` are."""

    def __init__(self, possible: Sequence[np.ndarray]) -> None:
        self._possible = possible
        self.sizes = np.array([len(mask) - 1 for mask in possible])
        self._bounds = bounds_of((self.sizes + 1) ** 2)
        cells = np.flatnonzero(np.concatenate([mask.ravel() for mask in possible]))
        units = self._bounds.searchsorted(cells, "right") - 1
        rows, targets = np.divmod(cells - self._bounds[units], self.sizes[units] + 1)
        entering, leaving = rows == 0, targets == self.sizes[units]
        self._within, self._entries, self._exits, self._skips = (
            _Moves(
                units[kind].searchsorted(np.arange(len(possible) + 1)),
                rows[kind] - 1,
                targets[kind],
                cells[kind],
            )
            for kind in (
                ~entering & ~leaving,
                entering > leaving,
                leaving > entering,
                entering & leaving,
            )
        )

    def fewest_rows(self) -> Floats:
        """Return how few rows each unit can be passed through in."""
        from scipy.sparse.csgraph import shortest_path

        graphs = (np.pad(mask, [(0, 1), (1, 0)]) for mask in self._possible)
        return np.array([shortest_path(graph, indices=0)[-1] - 1 for graph in graphs])

    def paths(self, transcripts: Sequence[Ints], size: int) -> Paths:
        """Return the paths through some transcripts, none of which has over `size` states."""
        count, units = len(transcripts), np.concatenate(transcripts)
        bounds = bounds_of(np.array([len(own) for own in transcripts]))
        owners = np.arange(count).repeat(np.diff(bounds))
        before = bounds_of(self.sizes[units])
        firsts = before[:-1] - before[bounds[owners]]  # of each token's states, in its transcript

        tokens: Ints = np.arange(len(units)).repeat(self.sizes[units])
        states = np.arange(len(tokens)) - before[tokens]
        layout = np.zeros((3, count, size), np.int64)
        layout[0] = -1
        places = tokens - bounds[owners[tokens]]
        layout[:, owners[tokens], firsts[tokens] + states] = places, units[tokens], states

        tokens, own = self._within.of(units)
        rows = owners[tokens] * size + firsts[tokens] + self._within.origins[own]
        cells = rows * size + firsts[tokens] + self._within.targets[own]
        moves = [(cells, self._within.cells[own, None])]

        def onward(
            rows: Ints, tokens: Ints, stops: Ints, used: Ints
        ) -> tuple[list[Any], list[Any]]:
            """Return the edges from some rows of a table into these tokens, and past the last."""
            entered, ended, total = [], [], 0
            while True:
                over = tokens == stops
                ended.append((rows[over], used[over]))
                rows, tokens, stops, used = (each[~over] for each in (rows, tokens, stops, used))
                which, own = self._entries.of(units[tokens])
                cells = rows[which] * size + firsts[tokens[which]] + self._entries.targets[own]
                entered.append((cells, np.column_stack([used[which], self._entries.cells[own]])))
                total += entered[-1][1].size
                check_entries(
                    total, "The moves over runs of tee models", "Shorten those runs.", 2**24
                )
                which, own = self._skips.of(units[tokens])
                if not len(which):
                    return entered, ended
                rows, tokens, stops = rows[which], tokens[which] + 1, stops[which]
                used = np.column_stack([used[which], self._skips.cells[own]])

        start, _ = onward(np.arange(count), bounds[:-1], bounds[1:], np.empty((count, 0), int))
        tokens, own = self._exits.of(units)
        rows = owners[tokens] * size + firsts[tokens] + self._exits.origins[own]
        between, end = onward(
            rows, tokens + 1, bounds[owners[tokens] + 1], self._exits.cells[own, None]
        )
        return Paths(*layout, *map(self._edges, (start, moves + between, end)))

    def _edges(self, groups: Sequence[tuple[Ints, Ints]]) -> Edges:
        """Join groups of cells, each with a row of the weights that it multiplies."""
        from scipy.sparse import csr_array

        cells = np.concatenate([own for own, _ in groups])
        used = np.concatenate([own.ravel() for _, own in groups])
        counts = np.concatenate([np.full(len(own), own.shape[1]) for _, own in groups])
        shape = len(cells), self._bounds[-1]
        order = cells.argsort()
        return Edges(
            cells[order], csr_array((np.ones(len(used)), used, bounds_of(counts)), shape)[order]
        )
