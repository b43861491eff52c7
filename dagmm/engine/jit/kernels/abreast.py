"""A walk whose lanes share each register, so that vectors run across the pieces.

They are then full for any number of states, no sum runs along one, and each weight of a table is
loaded once for all the lanes. Every tensor of the kernel's own has the lanes as its last axis.
What lies outside, a row at a time, is gathered into such a tensor or scattered from one.

A lane with no piece, or whose piece has ended, holds zeros and is at the first lane's row.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import and_, or_
from typing import Any

from dagmm.compiler import Axis, Contraction, Scope, Tensor, adjoint_of
from dagmm.engine.blocks import LANES
from dagmm.engine.jit.code import Buffer, Index, Integer, Lanes, Number, Size
from dagmm.engine.jit.kernels.frame import Blueprint, Row
from dagmm.engine.jit.kernels.loops import View, pairs
from dagmm.engine.jit.kernels.walk import Walk, Work

LANE = Axis("", None)
Origins = list[tuple[Integer, Integer]]
"""Each lane's piece, and the first row of that."""

_STACK_STATES = 32  # a tensor of 2 kB; the compiler keeps the smaller ones in registers
_OUTER_ENTRIES = 25  # from here on, counts are quicker with vectors along the states


def walk_for(blueprint: Blueprint, *, on_lattice: bool) -> Walk:
    return (Abreast if blueprint.abreast else Walk)(blueprint, on_lattice=on_lattice)


class Abreast(Walk):
    """See `Walk`."""

    width = LANES
    _live: Integer
    _entering: Integer | None

    def __init__(self, blueprint: Blueprint, *, on_lattice: bool) -> None:
        super().__init__(blueprint, on_lattice=on_lattice)
        steady = (slot for slot, kind in enumerate(blueprint.slots) if kind == "steady")
        self._unusual: dict[int, Any] = dict.fromkeys(steady)
        """For each steady slot, whether any lane takes another entry of it than the first."""

    def live(self, holds: Integer) -> Integer:
        return holds & self._live

    def only(self, lanes: Integer | None, number: Number, otherwise: Number) -> Number:
        return number.where(self._live if lanes is None else lanes, otherwise)

    def shift(self, slot: int) -> Number:
        if slot not in self._unusual:
            return super().shift(slot)
        found = self.code.variable("shift", self.code.numbers(f"shifts{slot}").load(0, LANES, 0))
        with self.code.when(self._unusual[slot], rarely=True):
            self.code.set(found, super().shift(slot))
        return found

    # Tensors

    def extents(self, axes: Iterable[Axis]) -> dict[Axis, Size]:
        ordered = sorted(axes, key=LANE.__eq__)
        return {axis: LANES if axis == LANE else self.sizes[axis.name] for axis in ordered}

    def compact(self, buffer: Buffer, base: Index, axes: Scope) -> View:
        own = tuple(axis for axis in axes if axis != LANE)
        return super().compact(buffer, base, own if isinstance(base, Lanes) else (*own, LANE))

    def view(self, tensor: Tensor, last: Scope = ()) -> View:
        if self.slots.get(tensor) in self._unusual:
            return super().view(tensor, last)
        if (size := self.plan.size(tensor.axes)) > _STACK_STATES:
            return self._in_scratch(tensor)
        return self.compact(Buffer(tensor.name, self.arithmetic, size=size * LANES), 0, tensor.axes)

    def copy(
        self, target: View, origin: View, convert: Callable[[Number], Number] = lambda value: value
    ) -> None:
        if isinstance(origin.base, Lanes):
            for at, count in pairs(self.code, self._states(origin)):
                place = target.base + at * LANES
                new = convert(origin.buffer.load(origin.base + at, count))
                if self._entering is not None:
                    new = new.where(self._entering, target.buffer.load(place, new.width))
                self.code.store(target.buffer, place, new)
        elif isinstance(target.base, Lanes):
            self._scatter(target, origin, convert, self.code.store)
        else:
            super().copy(target, origin, convert)

    def output(
        self,
        result: View,
        operands: Sequence[View],
        convert: Callable[[Number], Number],
        adds: bool = False,
    ) -> None:
        self.emit(found := self.view(self._spare("found", tuple(result.strides))), operands)
        self._scatter(result, found, convert, self.code.add_to if adds else self.code.store)

    def contract(self, step: Contraction) -> None:
        self._by_waves(step, step.result, lambda: Walk.contract(self, step))

    def marginal(
        self,
        result: View,
        share: View,
        step: Contraction,
        convert: Callable[[Number], Number],
        adds: bool = False,
    ) -> None:
        found = self.view(tensor := self._spare("found", step.result.axes))
        self._by_waves(step, tensor, lambda: self.emit(found, [share, *self.operands(step)]))
        self._scatter(result, found, convert, self.code.add_to if adds else self.code.store)

    def count_steady(self, slot: int, share: View, step: Contraction) -> None:
        """Add a marginal times `share`, summed over the lanes, to the counts of a steady slot."""
        table, own = self.plan.slots[slot], self.view(self._spare("part", ()))
        others = [tensor for tensor in step.operands if self.slots.get(tensor) not in self._unusual]
        rows = [tensor for tensor in others if tensor.axes[-1:] == table.axes[-1:]]
        outer = self._steady(step) == [slot] and (len(others), len(rows)) == (2, 1)
        outer = outer and not step.eliminated and self.plan.size(table.axes) >= _OUTER_ENTRIES
        with self._waves([slot, *self._steady(step)]) as lanes:
            self.copy(own, share, lambda x: x.where(lanes, self.zero))
            counts = self.whole(self.code.numbers(f"out{slot}"), self.row.entries[slot], table.axes)
            if outer:
                others.remove(rows[0])
                self._count_outer(counts, self.view(table).buffer, own, *others, *rows)
            else:
                super().output(counts, [own, *self.operands(step)], Number.plain, adds=True)

    def _count_outer(
        self, counts: View, table: Buffer, share: View, column: Tensor, row: Tensor
    ) -> None:
        """Sum the lanes' outer products, with vectors along `row`, and only then weigh them."""
        weighted = self.view(self._spare("weighted", column.axes))
        self.emit(weighted, [share, self.view(column)])
        scratch, pitch = self.numbers("scratch"), self.room(row.axes)
        first = self._place(self._spare("apart", row.axes))
        apart = self.compact(scratch, Lanes(tuple(range(LANES))) * pitch + first, row.axes)
        self.copy(apart, self.view(row))

        def count(view: View, index: Size, total: Number) -> None:
            self.code.add_to(view.buffer, index, (total * table.load(index, total.width)).plain())

        operands = [weighted, View(scratch, first, {LANE: pitch, **apart.strides})]
        self.emit(counts, operands, "add", count)

    def _scatter(
        self,
        target: View,
        origin: View,
        convert: Callable[[Number], Number],
        put: Callable[[Buffer, Index, Number], None],
    ) -> None:
        for at, count in pairs(self.code, self._states(origin)):
            values = origin.buffer.load(origin.base + at * LANES, count * LANES)
            put(target.buffer, target.base + at, convert(values))

    def _in_scratch(self, tensor: Tensor) -> View:
        return self.compact(self.numbers("scratch"), self._place(tensor), tensor.axes)

    def _states(self, view: View) -> int:
        return self.plan.size(axis for axis in view.strides if axis != LANE)

    def _spare(self, name: str, axes: Scope) -> Tensor:
        """Return a working tensor. Those of one name and size share their space."""
        return Tensor(f"{name}{self.plan.size(axes)}", axes)

    # Lanes that take different entries of a steady table

    def _steady(self, step: Contraction) -> list[int]:
        return [self.slots[x] for x in step.operands if self.slots.get(x) in self._unusual]

    def _by_waves(self, step: Contraction, result: Tensor, work: Work) -> None:
        """Work out a tensor for each wave, and keep each one's own lanes."""
        if not (slots := self._steady(step)):
            work()
            return
        found, kept = self.view(result), self._in_scratch(self._spare("kept", result.axes))
        with self._waves(slots) as lanes:
            work()
            with self.code.when(~lanes.equals(self._live), rarely=True):

                def merge(view: View, index: Size, new: Number) -> None:
                    place = index - view.base + kept.base
                    old = kept.buffer.load(place, new.width).where(self._live, self.zero)
                    merged = self.code.let("merged", new.where(lanes, old))
                    self.code.store(kept.buffer, place, merged)
                    self.code.store(view.buffer, index, merged)

                self.emit(found, [found], write=merge)

    @contextmanager
    def _waves(self, slots: Sequence[int]) -> Iterator[Integer]:
        """Loop over the sets of lanes that take the same entries of some slots: nearly always one.

        Yield their bits. Meanwhile `row` has those entries.
        """
        code, row, slots = self.code, self.row, list(dict.fromkeys(slots))
        waiting = code.counter("waiting", self._live)
        with code.as_long_as(waiting):
            lanes, entries = code.counter("lanes", waiting), {s: code.counter("own") for s in slots}
            with code.when(reduce(or_, (self._unusual[slot] for slot in slots)), rarely=True):
                for slot, entry in entries.items():
                    for lane, own in enumerate(row.entries[slot].each):
                        code.set(entry, (waiting & 2**lane).choose(own, entry))
                alike = (row.entries[slot].mask(entry.equals) for slot, entry in entries.items())
                code.set(lanes, reduce(and_, alike, waiting))
            self.row = row._replace(entries=[entries.get(*x) for x in enumerate(row.entries)])
            yield lanes
            code.set(waiting, waiting - lanes)
        self.row = row

    # The walk

    def _walk_group(
        self, filled: Any, begin: Work, row: Work, end: Work, reads: Collection[Tensor]
    ) -> None:
        """Go in stretches of steps, over each of which the same lanes are at work."""

        def steps(active: Integer, origins: Origins, *span: Any) -> None:
            with self.code.loop("step", *span) as step:
                self._stand(self._bits(active), origins, step)
                self._gather(reads)
                row()

        (self._backwards if self.on_lattice else self._forwards)(filled, begin, steps, end)

    def _forwards(
        self, filled: Integer, begin: Work, steps: Callable[..., None], end: Work
    ) -> None:
        code, incoming = self.code, self.view(self.plan.incoming)
        active, start = code.counter("active", filled), code.counter("reached")
        self._stand(self._bits(filled), self._origins(filled), 0)
        begin()
        with code.as_long_as(active):
            live, origins = code.let("live", self._bits(active)), self._origins(active)
            self.copy(incoming, incoming, lambda weights: weights.where(live, self.zero))
            stop = code.let("length", self._length(active - 1))
            steps(active, origins, start, stop)
            with code.as_long_as(
                (active > 0) & self._length((active - 1).at_least(0)).equals(stop)
            ):
                code.set(active, active - 1)
            code.set(start, stop)
            self._stand(live - self._bits(active), origins, stop - 1)
            end()

    def _backwards(
        self, filled: Integer, begin: Work, steps: Callable[..., None], end: Work
    ) -> None:
        code, after = self.code, self.view(adjoint_of(self.plan.outgoing))
        active = code.counter("active")
        following = (active < filled).choose(self._length(active.at_most(filled - 1)), 0)
        with code.as_long_as(active < filled):
            stop, earlier = code.let("length", following), code.let("earlier", self._bits(active))
            self.copy(after, after, lambda weights: weights.where(earlier, self.zero))
            with code.as_long_as(following.equals(stop)):
                code.set(active, active + 1)
            live, origins = self._bits(active), self._origins(active)
            self._stand(live, origins, stop - 1, live - earlier)
            begin()
            steps(active, origins, stop - 1, following - 1, -1)
        self._stand(self._bits(filled), self._origins(filled), 0)
        end()

    def _length(self, lane: Size) -> Integer:
        return self._lengths.item(self.group + lane)

    @staticmethod
    def _bits(count: Any) -> Integer:
        return (1 << count) - 1

    def _origins(self, active: Any) -> Origins:
        pieces = (self.group + (active > lane).choose(lane, 0) for lane in range(LANES))
        named = [self.code.let("piece", piece) for piece in pieces]
        return [(piece, self.code.let("origin", self._firsts.item(piece))) for piece in named]

    def _stand(
        self, live: Integer, origins: Origins, step: Size, entering: Integer | None = None
    ) -> None:
        """Put the lanes at a step. If some are `entering`, only those take what is gathered."""
        rows = [self._row_of(0, piece, first, step) for piece, first in origins]
        _, piece, _, number, since, _, _, _, before, after = map(Lanes, zip(*rows, strict=True))
        entries = list(map(Lanes, zip(*(row.entries for row in rows), strict=True)))
        self.row = Row(0, piece, step, number, since, entries, {}, {}, before, after)
        self._live, self._entering = live, entering
        for slot in self._unusual:
            self._unusual[slot] = self.code.let("unusual", reduce(or_, entries[slot].each))  # type: ignore[type-var]

    def _gather(self, reads: Collection[Tensor]) -> None:
        """Fetch the row's weights, and the messages that it reads from the lattice."""
        weights = (tensor for tensor, slot in self.slots.items() if slot not in self._unusual)
        for tensor in (*weights, *reads):
            self.copy(self.view(tensor), super().view(tensor))
