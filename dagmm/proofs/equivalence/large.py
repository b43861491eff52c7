"""What settles most comparisons of large automata, at about the cost of their entries.

If the two starts have the same future state by state, the models are equal: so it is after
relabelling, splitting states or flattening. If not, a difference usually shows on a sequence that
makes some state likely. Neither test can settle the opposite.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from dagmm.proofs.equivalence.automaton import Automaton, Word
from dagmm.proofs.equivalence.spans import TOLERANCE
from dagmm.proofs.lumping import Links, lumped
from dagmm.support.arrays import Floats, Ints
from dagmm.support.joins import numbered

_GAIN = 2.0  # a message is followed if it gives a state this many times its best share so far
_NEGLIGIBLE = 1e-20  # a smaller share is dropped from a message, which keeps it sparse
_ROUND_WORK = 200_000  # products in one round, past which the messages that gain least are dropped
_MOST_WORK = 200_000_000  # products in all, which take some seconds
_COST_OF_A_ROUND = 5_000  # NumPy's overhead, in products


class StateGraph:
    """An automaton's states, in both models and at all junctions, with a kind for each arc."""

    def __init__(self, automaton: Automaton) -> None:
        self._moves = automaton.moves
        self._firsts = np.cumsum([0, *(len(move.values) for move in self._moves)])
        ends = [
            np.array([[junction, 0, side, 0]]) for junction in (0, automaton.end) for side in (0, 1)
        ]
        sources, targets, kinds, weights = [], [], [], []
        for move, first in zip(self._moves, self._firsts, strict=False):
            for side, (arcs, before, after, own) in enumerate(move.transfers):
                sources.append(_stacked(move.source, move.contexts[arcs], side, before))
                targets.append(_stacked(move.target, move.targets[arcs], side, after))
                kinds.append(first + arcs)
                weights.append(own)
        rows = np.vstack([*ends, *sources, *targets])
        states, firsts = numbered(list(rows.T), len(rows))
        self._starts, self._ends = states[:2], states[2:4]
        self._places, _ = numbered(list(rows[firsts, :2].T), len(firsts))
        self._sides = rows[firsts, 2]
        before, after = np.split(states[4:], 2)
        self._links = Links(before, np.concatenate(kinds), after, np.concatenate(weights))

    def starts_alike(self) -> bool:
        """Whether the two starts fall into one class of the coarsest lumping."""
        first, second = lumped(self._places, self._links)[self._starts]
        return bool(first == second)

    def differences(self) -> Iterator[Word]:
        """Yield routes that the models seem to weigh differently, among those that are tried."""
        sources, kinds, targets, weights = self._links
        columns, firsts = numbered([kinds, targets], len(kinds))
        count = len(self._sides)
        matrix = csr_array((weights, (sources, columns)), (count, len(firsts)))
        exits, leaving = self._exits()
        by_side = exits[:, None] * (self._sides[:, None] == [0, 1])
        costs, best = np.diff(matrix.indptr).astype(float), np.zeros(count)
        messages = csr_array((np.ones(2), ([0, 0], self._starts)), (1, count))
        history: list[tuple[Ints, Ints]] = []
        work = 0.0
        while messages.shape[0] and work < _MOST_WORK:
            work += _COST_OF_A_ROUND + costs[messages.indices].sum()
            messages, origins, read = _advanced(
                messages @ matrix, kinds[firsts], targets[firsts], count
            )
            gaps = _gaps(messages @ by_side)
            if gaps.max(initial=0) > TOLERANCE * (len(history) + 1):
                row = int(gaps.argmax())
                route = [read[row], *_traced(history, origins[row])][::-1]
                yield self._word(
                    [*route, *self._finish(messages[[row]], matrix, firsts, by_side, leaving)]
                )
            kept = _gaining(messages, best, costs)
            messages = messages[kept]
            history.append((origins[kept], read[kept]))

    def _exits(self) -> tuple[Floats, np.ndarray]:
        """Return each state's weight of all the shortest ways to the end, and the kinds on them."""
        sources, kinds, targets, weights = self._links
        exits, leaving = np.zeros(len(self._sides)), np.zeros(self._firsts[-1], bool)
        exits[self._ends], done = 1, set()
        for turn, move in reversed(list(enumerate(self._moves))):
            if move.source not in done:  # if it is, this move enters the loop
                done.add(move.source)
                leaving[self._firsts[turn] : self._firsts[turn + 1]] = True
                own = (self._firsts[turn] <= kinds) & (kinds < self._firsts[turn + 1])
                exits += np.bincount(sources[own], (weights * exits[targets])[own], len(exits))
        return exits, leaving

    def _finish(
        self, message: Any, matrix: Any, firsts: Ints, by_side: Floats, leaving: np.ndarray
    ) -> Iterator[int]:
        """Yield kinds that lead a message to the end. Where sums differ, so does a term."""
        kinds, targets = self._links.kinds[firsts], self._links.targets[firsts]
        while True:
            messages, _, read = _advanced(message @ matrix, kinds, targets, len(by_side))
            if not leaving[read].any():
                return
            row = int(np.where(leaving[read], _gaps(messages @ by_side), -1).argmax())
            message = messages[[row]]
            yield read[row]

    def _word(self, kinds: list[int]) -> Word:
        turns = self._firsts.searchsorted(kinds, "right") - 1
        arcs = kinds - self._firsts[turns]
        return [
            (self._moves[t], int(self._moves[t].values[a]))
            for t, a in zip(turns, arcs, strict=True)
        ]


def _stacked(junction: int, contexts: Ints, side: int, hidden: Ints) -> Ints:
    return np.column_stack(np.broadcast_arrays(junction, contexts, side, hidden))


def _advanced(products: Any, kinds: Ints, targets: Ints, count: int) -> tuple[Any, Ints, Ints]:
    """Return a message, of peak 1, for each old one and kind of arc; and those two, for each."""
    products = products.tocoo()
    old, columns = (own[products.data > 0] for own in products.coords)
    weights = products.data[products.data > 0]
    rows, firsts = numbered([old, kinds[columns]], len(old))
    peaks = np.zeros(len(firsts))
    np.maximum.at(peaks, rows, weights)
    shares = weights / peaks[rows]
    kept = shares > _NEGLIGIBLE
    messages = csr_array((shares[kept], (rows[kept], targets[columns[kept]])), (len(firsts), count))
    return messages, old[firsts], kinds[columns[firsts]]


def _gaps(totals: Floats) -> Floats:
    """Return the relative difference of the two models' weights in each row."""
    sums = totals.sum(axis=1)
    return np.where(sums > 0, 2 * abs(totals[:, 0] - totals[:, 1]) / np.where(sums > 0, sums, 1), 0)


def _gaining(messages: Any, best: Floats, costs: Floats) -> Ints:
    """Return the messages to follow, and raise the `best` share of each state to theirs."""
    entries = messages.tocoo()
    rows, states = entries.coords
    gains = np.flatnonzero(entries.data > _GAIN * best[states])
    gains = gains[np.lexsort((-entries.data[gains], states[gains]))]
    leaders = gains[np.unique(states[gains], return_index=True)[1]]
    scores = np.bincount(rows[leaders], entries.data[leaders], messages.shape[0])
    order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
    spent = np.bincount(rows, costs[states], messages.shape[0])[order].cumsum()
    kept = order[: 1 + spent.searchsorted(_ROUND_WORK)]
    followed = np.isin(rows, kept)
    np.maximum.at(best, states[followed], entries.data[followed])
    return kept


def _traced(history: list[tuple[Ints, Ints]], row: int) -> Iterator[int]:
    """Yield the kinds that led to a message, the latest first."""
    for origins, read in reversed(history):
        yield read[row]
        row = origins[row]
