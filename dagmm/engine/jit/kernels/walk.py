"""How a kernel walks the rows.

It advances several pieces in step, one in each lane, which hides the latency of small messages.
Here the lanes take turns, and vectors run along the states. `abreast` has the other way.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import reduce
from operator import and_

from dagmm.compiler import TILE, Axis, Contraction, Tensor
from dagmm.engine.jit.code import Integer, Number, Size
from dagmm.engine.jit.code.tree import Combine
from dagmm.engine.jit.kernels.frame import Blueprint, Frame, Row
from dagmm.engine.jit.kernels.loops import View

Work = Callable[[], None]


class Walk(Frame):
    """A frame that moves over a block's pieces, which come longest first.

    Attributes:
        width: how many lanes a number such as a message's sum has. A comparison has as many bits.
    """

    width = 1
    group: Integer

    def __init__(self, blueprint: Blueprint, *, on_lattice: bool) -> None:
        super().__init__(blueprint, on_lattice=on_lattice)
        self._firsts, self._lengths = self.code.integers("firsts"), self.code.integers("lengths")

    def over_rows(self, begin: Work, row: Work, end: Work, reads: Collection[Tensor] = ()) -> None:
        """Add the whole pass: forwards, or on a lattice backwards.

        Args:
            begin, end: the work before a piece's first step, and after its last.
            reads: the tensors that a row needs, of those that the lattice holds.
        """
        code, lanes, pieces = self.code, self.blueprint.lanes, self.code.integer("stop")
        with code.loop("group", code.integer("first"), pieces, lanes) as self.group:
            filled = code.let("filled", (pieces - self.group).at_most(lanes)) if lanes > 1 else 1
            self._walk_group(filled, begin, row, end, reads)

    @property
    def ends_sequence(self) -> Integer:
        return self.live(self.row.piece >= self.code.integer("unfinished"))

    def live(self, holds: Integer) -> Integer:
        """Return a condition's bits for the lanes that are at work."""
        return holds

    def only(self, lanes: Integer | None, number: Number, otherwise: Number) -> Number:
        """Return a number in the lanes that passed a `when`, by default all those at work."""
        return number

    def total(self, tensors: Sequence[Tensor], combine: Combine) -> Number:
        """Return a variable with what `fold` does, which is one in a lane that is not at work."""
        return self.code.variable("total", self.only(None, self.fold(tensors, combine), self.one))

    def not_all(self, holds: Integer) -> Integer:
        return ~holds.equals(2**self.width - 1) if self.width > 1 else ~holds

    def shift(self, slot: int) -> Number:
        """Return the log of what has been divided out of the row's weights in a slot."""
        return self.code.numbers(f"shifts{slot}").load(self.row.entries[slot])

    def marginal(
        self,
        result: View,
        share: View,
        step: Contraction,
        convert: Callable[[Number], Number],
        adds: bool = False,
    ) -> None:
        """Write a contraction times `share` outside the kernel, or add it to what is there."""
        self.output(result, [share, *self.operands(step)], convert, adds)

    def _walk_group(
        self, filled: Size, begin: Work, row: Work, end: Work, reads: Collection[Tensor]
    ) -> None:
        self._each_piece(filled, begin, at_end=self.on_lattice)
        with self._steps(filled) as (active, step), self._lanes(active) as lane:
            self._move_to(lane, step)
            self._by_gaps(row)
        self._each_piece(filled, end, at_end=not self.on_lattice)

    def _by_gaps(self, work: Work) -> None:
        """Add a row's work. Where axes may open at gaps, rows with none get code of their own."""
        if spans := (row := self.row).spans:
            with self.code.when(reduce(and_, (span.equals(1) for span in spans.values()))):  # type: ignore[union-attr]
                self.row = row._replace(spans=dict.fromkeys(spans, 1))
                work()
            self.row = row
        with self.code.otherwise() if spans else nullcontext():
            work()

    def _each_piece(self, filled: Size, work: Work, *, at_end: bool) -> None:
        """Do some work for each of a group's pieces, at its first row or its last."""
        with self._lanes(filled) as lane:
            self._move_to(lane, self._lengths.item(self.group + lane) - 1 if at_end else 0)
            work()

    @contextmanager
    def _steps(self, filled: Size) -> Iterator[tuple[Size, Integer]]:
        """Loop over a group's steps. Yield how many lanes have a row there, and the step."""
        code, longest, backwards = self.code, self._lengths.item(self.group), self.on_lattice
        active = 1 if filled == 1 else code.counter("active", 1 if backwards else filled)
        span = (longest - 1, -1, -1) if backwards else (0, longest, 1)
        with code.loop("step", *span) as step:
            if isinstance(active, Integer) and backwards:
                following = self._lengths.item(self.group + active.at_most(filled - 1))
                with code.as_long_as((active < filled) & (following > step)):
                    code.set(active, active + 1)
            elif isinstance(active, Integer):
                with code.as_long_as(step >= self._lengths.item(self.group + active - 1)):
                    code.set(active, active - 1)
            yield active, step

    @contextmanager
    def _lanes(self, count: Size) -> Iterator[Size]:
        if count == 1:
            yield 0
            return
        with self.code.loop("lane", 0, count) as lane:
            yield lane

    def _move_to(self, lane: Size, step: Size) -> None:
        piece = self.group + lane
        self.row = self._row_of(lane, piece, self._firsts.item(piece), step)

    def _row_of(self, lane: Size, piece: Integer, first: Integer, step: Size) -> Row:
        """Return the row that a piece is at on this step."""
        code, plan = self.code, self.plan
        row = code.let("row", first + step)
        since = code.integer("joined").choose(row, step)
        entries = [
            row
            if kind == "rows"
            else code.let("entry", code.integers(f"entries{slot}", 32).item(row))
            for slot, kind in enumerate(self.blueprint.slots)
        ]
        lows: dict[Axis, Size] = {}
        spans: dict[Axis, Size] = {}
        for i, axis in enumerate(plan.narrowed):
            inside = code.integer("position") + since >= -(axis.offset or 0)
            state = code.let("state", inside.choose(code.integers(f"codes{i}", 32).item(row), 0))
            lows[axis] = code.let("low", state.at_least(0))
            spans[axis] = code.let("span", (state >= 0).choose(1, plan.sizes[axis.name]))
        # The lattice starts with the first message, and then has each row's outgoing one.
        before, after = (self._kept(i) for i in (since.choose(row, 0), row + 1))
        return Row(lane, piece, step, row, since, entries, lows, spans, before, after)

    def _kept(self, message: Integer) -> Size:
        if not self.blueprint.query.two_way:
            return 0
        if self.plan.narrowed:
            return self.code.let("place", self.code.integers("places").item(message))
        return self.code.let("place", TILE + message * self.size(self.plan.interface))  # type: ignore[type-var]
