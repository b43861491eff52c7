"""The slots of `scores=`: log weights that come with the data, on any discrete variables."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from dagmm.compiler.indexing import Indexing
from dagmm.compiler.placement import Placed
from dagmm.compiler.plan import Axis
from dagmm.compiler.sites import Sequences, at_sites, length_with, sequence_of, values_at
from dagmm.compiler.step import Computed, Slot, silence
from dagmm.errors import DataError
from dagmm.graph import Factor, Ref
from dagmm.potentials import Density
from dagmm.support.arrays import Floats, Ints, Rows, ranges

_NEAR = 2  # positions further apart cost less as riders than as lags in every message


@dataclass(frozen=True)
class Scored:
    """One array of scores, without its numbers.

    Attributes:
        shape: how many labels each of `refs` has.
        per: what a further, first axis runs over, if the array has one.
    """

    refs: tuple[Ref, ...]
    shape: tuple[int, ...]
    per: Literal["row", "sequence"] | None

    def __str__(self) -> str:
        return f"scores[{', '.join(map(str, self.refs))!r}]"

    @cached_property
    def repeats(self) -> bool:
        """Whether it counts on every row, and not once a sequence."""
        return self.per == "row" or any(ref.relative for ref in self.refs)

    @cached_property
    def delay(self) -> int:
        """How many rows after its own a score applies, so that a lead is a delayed lag."""
        return max([0, *(ref.at or 0 for ref in self.refs if ref.relative)])

    @cached_property
    def span(self) -> int:
        """How many rows back from there it reaches."""
        return self.delay - min([0, *(ref.at or 0 for ref in self.refs if ref.relative)])

    @cached_property
    def positions(self) -> list[int]:
        return [ref.at or 0 for ref in self.refs if ref.positional]

    @cached_property
    def shortest(self) -> int:
        """The length from which a sequence has all of `positions`."""
        return max([1, *map(length_with, self.positions)])

    @cached_property
    def idles(self) -> bool:
        """Whether it repeats, but some rows may be unable to apply it."""
        return self.repeats and (self.span > 0 or self.shortest > 1)

    @cached_property
    def anchor(self) -> int:
        """The position at which it applies, unless it `repeats`."""
        return max([at for at in self.positions if at < 0] or self.positions or [0])

    def offset(self, ref: Ref) -> int | None:
        """Return where a variable lies from the row that applies the score; None if it rides."""
        at = ref.at or 0
        if ref.relative:
            return at - self.delay
        near = (at < 0) == (self.anchor < 0) and self.anchor - at <= _NEAR
        return at - self.anchor if ref.positional and near and not self.repeats else None

    def riders(self, hidden: Collection[str]) -> list[Ref]:
        """Return the positions that the step must hold copies of."""
        positional = (ref for ref in self.refs if ref.positional and ref.name in hidden)
        return [ref for ref in positional if self.offset(ref) is None]

    def idle_rows(self, data: Sequences) -> Ints:
        """Return the rows that apply no repeating score, since a variable would fall outside."""
        if (key := (Scored, self.span, self.shortest)) not in data.memo:
            starts = data.bounds[:-1]
            lengths = data.bounds[1:] - starts
            counts = np.where(lengths < self.shortest, lengths, np.minimum(lengths, self.span))
            data.memo[key] = ranges(starts, counts)
        return data.memo[key]

    def counted_rows(self, data: Sequences) -> Ints:
        """Return the rows whose scores count. One that does not repeat has a sequence's first."""
        if not self.repeats:
            return data.bounds[:-1][np.diff(data.bounds) >= self.shortest]
        rows = np.arange(data.rows)
        return np.delete(rows, self.idle_rows(data)) - self.delay if self.idles else rows

    def taken(self, array: Floats, rows: Ints, sequences: Ints) -> Floats:
        """Return the array for these rows of the data, which come from these sequences."""
        return array.take(rows if self.per == "row" else sequences, 0) if self.per else array


class ScoreTable(Indexing):
    """The place of scores that all rows share. Each data set fills it with its own."""

    is_factor = False

    def __init__(self, placed: Placed, scored: Scored) -> None:
        super().__init__(placed, scored.shape)
        self.scored = scored


class _ScoreRows:
    """Reads scores that differ by row or by sequence. Observed variables index them."""

    def __init__(self, placed: Placed, scored: Scored) -> None:
        self.scored, refs = scored, scored.refs
        observed = [ref for ref in refs if ref not in placed.axes]
        self._observed = [placed.seen_from_row(ref) for ref in observed]
        self._order = [0, *(1 + refs.index(ref) for ref in (*observed, *placed.axes))]

    def log_weights(self, data: Any, rows: Rows) -> Floats:
        cells = data.scores[self.scored].transpose(self._order)[self._index(data, rows)]
        return np.array(cells, np.float64, order="C")

    def collect(self, data: Sequences, rows: Rows, posterior: Floats) -> dict[str, Floats]:
        """Write the posterior to the array in `data.memo[scored]`, if a caller has put one."""
        if (gradient := data.memo.get(self.scored)) is not None:
            gradient.transpose(self._order)[self._index(data, rows)] = posterior
        return {}

    def _index(self, data: Sequences, rows: Rows) -> tuple[Any, ...]:
        first: Any = rows if self.scored.per == "row" else sequence_of(data, rows)
        if isinstance(first, slice) and (self._observed or self.scored.delay):
            first = np.arange(first.start, first.stop)
        if self.scored.delay:  # idle rows then meet just the scores that are ignored
            first = (first - self.scored.delay) % data.rows
        return first, *(values_at(data, ref, rows) for ref in self._observed)


def score_slot(
    scored: Scored, sizes: Mapping[str, int], hidden: Collection[str], copies: Mapping[Ref, Axis]
) -> Slot:
    """Return the slot of some scores, in a step with these hidden variables and riders."""
    refs, title = scored.refs, str(scored)
    if tuple(sizes.get(ref.name) for ref in refs) != scored.shape:
        raise DataError(
            f"{scored} was given for {scored.shape} labels, which this model's variables do not "
            "have. Give each model scores of its own."
        )
    riders = scored.riders(hidden)
    axes = {
        ref: copies[ref] if ref in riders else Axis(ref.name, scored.offset(ref))
        for ref in refs
        if ref.name in hidden
    }
    placed = Placed(Factor(refs[-1], refs[:-1]), scored.delay, axes)
    once = at_sites(frozenset([(scored.shortest, scored.anchor)]), scored.shortest)
    where = None if scored.repeats else once
    term: Any
    if scored.per:
        own = _ScoreRows(placed, scored)
        weights = Density(own.log_weights, own.collect)
        term = Computed(tuple(axes.values()), weights, where=where, evidence=True, title=title)
    else:
        term = ScoreTable(placed, scored).term(where, title, evidence=True)
    return (term, silence(scored.idle_rows)) if scored.idles else (term,)
