"""The search for a sequence that an automaton's two models weigh differently.

Weights are linear in the messages, so only messages outside the span of earlier ones need be
followed (Tzeng's algorithm). Three things keep that sharp in floating point. Spans are judged with
every hidden state on its own scale. A state that is only ever unlikely is followed while it gains.
And each prefix is tried against a basis of suffixes, which picks out entries too small to tilt it.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from math import prod
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr
from scipy.sparse import coo_array, csr_array

from dagmm.proofs.equivalence.automaton import Automaton, Move, Word
from dagmm.support.arrays import Floats, Ints, ranges
from dagmm.support.joins import numbered
from dagmm.support.limits import check_entries

TOLERANCE = 1e-11
"""The relative difference, for each position of a sequence, that counts as rounding."""
_INDEPENDENT = 1e-12  # under `TOLERANCE`, so that no difference that counts is dropped
_UNLIKELY, _GAIN = 1e-3, 1.001  # a state under this share is followed while it gains by this ratio
_INCUMBENT = 4.0  # a message replaces one of the basis only if it spans this much more
_MAX_EXTRA_WORK = 30_000_000  # numbers looked at for messages that add nothing to a span
_FULL = 10  # a matrix with an entry in one of this many cells is quicker dense
_COST_OF_A_CALL = 10_000  # NumPy's overhead for a batch, in numbers looked at


class _Messages(NamedTuple):
    """Messages at one junction, each scaled to a largest entry of 1, and how they got there."""

    contexts: Ints
    vectors: Floats
    length: int = 0
    move: Move | None = None
    previous: _Messages | None = None
    sources: Ints = np.zeros(1, int)
    values: Ints = np.zeros(1, int)

    def take(self, rows: Ints) -> _Messages:
        names = "contexts", "vectors", "sources", "values"
        return self._replace(**{name: getattr(self, name)[rows] for name in names})

    def word(self, row: int) -> Word:
        """Return the readings behind a message, the latest first."""
        word, batch = [], self
        while batch.move and batch.previous:
            word.append((batch.move, int(batch.values[row])))
            batch, row = batch.previous, batch.sources[row]
        return word


class _Reading:
    """A move as matrices, from a context's hidden states to each arc's."""

    def __init__(self, move: Move, before: tuple[int, ...], after: tuple[int, ...]) -> None:
        self.move, self._before, self._after = move, before, after
        self._order = move.contexts.argsort(kind="stable")
        self._starts = np.append(0, np.bincount(move.contexts, minlength=before[0]).cumsum())
        ranks = self._order.argsort() - self._starts[move.contexts]  # among its context's arcs
        self._parts = []
        for (arcs, sources, targets, weights), size in zip(move.transfers, before[1:], strict=True):
            columns, firsts = numbered([arcs, targets], len(arcs))
            rows = move.contexts[arcs] * size + sources
            matrix = csr_array((weights, (rows, columns)), (before[0] * size, len(firsts)))
            full = before[0] == 1 and _FULL * matrix.nnz > prod(matrix.shape)
            self._parts.append(
                (matrix.toarray() if full else matrix, ranks[arcs[firsts]], targets[firsts])
            )

    def advance(self, batch: _Messages) -> _Messages:
        """Return every possible message that this reading makes of some."""
        move, count = self.move, len(batch.contexts)
        low, high = self._starts[batch.contexts], self._starts[batch.contexts + 1]
        check_entries(int((high - low).sum()), "The messages to compare", "Use fewer labels.")
        offsets, products = np.append(0, (high - low).cumsum()), []
        halves = np.split(batch.vectors, [self._before[1]], axis=1)
        for half, (matrix, ranks, targets), first in zip(
            halves, self._parts, (0, self._after[1]), strict=True
        ):
            size = half.shape[1]
            if not isinstance(matrix, np.ndarray):  # each message meets only its own context's rows
                rows, columns = half.nonzero()
                places = rows, batch.contexts[rows] * size + columns
                half = csr_array((half[rows, columns], places), (count, matrix.shape[0]))
            found = coo_array(half @ matrix)
            rows, columns = found.coords
            products.append((offsets[rows] + ranks[columns], first + targets[columns], found.data))
        slots, states, weights = map(np.concatenate, zip(*products, strict=True))
        used = np.bincount(slots[weights > 0], minlength=offsets[-1]) > 0
        shape = int(used.sum()), sum(self._after[1:])
        check_entries(prod(shape), "The messages to compare", "Use fewer labels.")
        vectors, kept = np.zeros(shape), used[slots]
        vectors[(used.cumsum() - 1)[slots[kept]], states[kept]] = weights[kept]
        vectors /= vectors.max(axis=1, keepdims=True)
        arcs, sources = (
            self._order[ranges(low, high - low)[used]],
            np.arange(count).repeat(high - low)[used],
        )
        length = batch.length + move.closes
        return _Messages(
            move.targets[arcs], vectors, length, move, batch, sources, move.values[arcs]
        )


class _Junction:
    """For each context, a well-conditioned basis of the messages seen at one junction."""

    def __init__(self, contexts: int, width: int) -> None:
        self._first = np.zeros((contexts, width))
        self._peaks = np.zeros((contexts, width))
        self._bases: dict[int, Floats] = {}
        self._ranks: dict[int, int] = defaultdict(lambda: 1)
        self.kept: list[_Messages] = []

    def admit(self, batch: _Messages, eager: bool) -> tuple[_Messages, bool]:
        """Return the messages to follow, and whether any enlarges a span.

        If `eager`, these include ones that improve a basis or raise an unlikely state.
        """
        contexts, vectors = batch.contexts, batch.vectors
        _, leaders = np.unique(contexts, return_index=True)
        fresh = leaders[~self._first[contexts[leaders]].any(axis=1)]
        self._first[contexts[fresh]] = vectors[fresh]
        chosen: list[Ints] = [fresh]
        grew = bool(len(fresh))
        # Without hidden states a context has one direction, and this settles all contexts at once.
        first = self._first[contexts]
        novel = np.flatnonzero((np.abs(vectors - first) > _INDEPENDENT * first).any(axis=1))
        for context, rows in _groups(contexts, novel):
            basis = self._bases.get(context, self._first[context, None])
            picked = _pivots(basis, vectors[rows])
            if eager or len(picked) > self._ranks[context]:
                grew |= len(picked) > self._ranks[context]
                self._ranks[context] = max(self._ranks[context], len(picked))
                self._bases[context] = np.vstack([basis, vectors[rows]])[picked]
                chosen.append(rows[picked[picked >= len(basis)] - len(basis)])
            if eager:
                chosen.append(rows[self._gaining(context, vectors[rows])])
        batch = batch.take(np.unique(np.concatenate(chosen)))
        self.kept.append(batch)
        return batch, grew

    def _gaining(self, context: int, vectors: Floats) -> Ints:
        before = np.maximum(self._peaks[context], self._first[context])
        self._peaks[context] = now = np.maximum(before, vectors.max(axis=0))
        return vectors.argmax(axis=0)[(before < _UNLIKELY) & (now > before * _GAIN)]


def _groups(contexts: Ints, rows: Ints) -> Iterator[tuple[int, Ints]]:
    rows = rows[np.argsort(contexts[rows], kind="stable")]
    names, starts = np.unique(contexts[rows], return_index=True)
    return zip(names.tolist(), np.split(rows, starts[1:]), strict=False)


def _pivots(basis: Floats, vectors: Floats) -> Ints:
    """Return rows of the two, stacked, that span them all, preferring the basis."""
    rows = np.vstack([basis, vectors])
    scales = rows.max(axis=0)
    rows = rows[:, scales > 0] / scales[scales > 0]
    rows /= rows.max(axis=1, keepdims=True)
    rows[: len(basis)] *= _INCUMBENT
    _, triangle, order = qr(rows.T, overwrite_a=True, mode="raw", pivoting=True, check_finite=False)
    return order[: np.count_nonzero(np.abs(triangle.diagonal()) > _INDEPENDENT)]


def _explore(
    moves: list[Move],
    shapes: Mapping[int, tuple[int, ...]],
    start: int,
    junctions: dict[int, _Junction],
) -> Iterator[tuple[int, _Messages]]:
    """Yield the messages that reach each junction, breadth first, until no span grows."""
    leaving = defaultdict(list)
    for move in moves:
        leaving[move.source].append(_Reading(move, shapes[move.source], shapes[move.target]))
    queue, extra_work = deque([(start, _Messages(np.zeros(1, int), np.ones((1, 2))))]), 0
    while queue:
        source, before = queue.popleft()
        for reading in leaving[source]:
            move, batch = reading.move, reading.advance(before)
            yield move.target, batch
            if not leaving[move.target]:
                continue
            if move.target not in junctions:
                junctions[move.target] = _Junction(shapes[move.target][0], batch.vectors.shape[1])
            kept, grew = junctions[move.target].admit(batch, extra_work < _MAX_EXTRA_WORK)
            extra_work += 0 if grew else batch.vectors.size + _COST_OF_A_CALL
            if len(kept.contexts):
                queue.append((move.target, kept))


def differences(automaton: Automaton) -> Iterator[Word]:
    """Yield routes that the two models seem to weigh differently, the shortest first."""
    suffixes = _suffixes(automaton)
    waiting: list[tuple[int, float, Word]] = []
    for junction, batch in _explore(automaton.moves, automaton.shapes, 0, {}):
        if junction in suffixes:
            waiting += suffixes[junction].differences(batch, automaton.shapes[junction][1])
        if junction == automaton.end:
            waiting.sort(key=lambda found: found[:2], reverse=True)
            while waiting and waiting[-1][0] <= batch.length:
                yield waiting.pop()[2]
    yield from (word for *_, word in sorted(waiting, key=lambda found: found[:2]))


class _Suffixes:
    """Ways to finish a sequence from one junction, as messages that run backwards."""

    def __init__(self, batches: list[_Messages]) -> None:
        self._rows = [(batch, row) for batch in batches for row in range(len(batch.contexts))]
        self._vectors = np.vstack([batch.vectors for batch in batches])
        self._lengths = np.array([batch.length for batch, _ in self._rows])
        contexts = np.concatenate([batch.contexts for batch in batches])
        self._by_context = dict(_groups(contexts, np.arange(len(contexts))))

    def differences(self, batch: _Messages, split: int) -> Iterator[tuple[int, float, Word]]:
        """Yield for each context its shortest difference: the length, minus its size, the route."""
        for context, rows in _groups(batch.contexts, np.arange(len(batch.contexts))):
            if (ends := self._by_context.get(context)) is None:
                continue
            starts, finishes = batch.vectors[rows], self._vectors[ends]
            first, second = (starts[:, h] @ finishes[:, h].T for h in np.s_[:split, split:])
            gaps = np.abs(first - second) / np.maximum(first + second, np.finfo(float).tiny) * 2
            lengths = batch.length + self._lengths[ends]
            if len(apart := np.flatnonzero(gaps.max(axis=0) > TOLERANCE * lengths)):
                end = min(apart, key=lambda column: (lengths[column], -gaps[:, column].max()))
                row = gaps[:, end].argmax()
                suffix, place = self._rows[ends[end]]
                word = batch.word(rows[row])[::-1] + suffix.word(place)
                yield lengths[end], -gaps[row, end], word


def _suffixes(automaton: Automaton) -> dict[int, _Suffixes]:
    """Return the empty suffix for the end, and a basis for each junction with hidden states."""
    suffixes = {automaton.end: _Suffixes([_Messages(np.zeros(1, int), np.ones((1, 2)))])}
    hidden = {junction for junction, shape in automaton.shapes.items() if max(shape[1:]) > 1}
    if hidden:
        junctions: dict[int, _Junction] = {}
        moves = [move.backwards() for move in automaton.moves]
        deque(_explore(moves, automaton.shapes, automaton.end, junctions), 0)
        suffixes |= {j: _Suffixes(junctions[j].kept) for j in hidden & junctions.keys()}
    return suffixes
