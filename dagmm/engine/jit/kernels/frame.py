"""Where a kernel keeps each tensor, and how it contracts them.

A `known` axis runs only over the states that its row allows: one, or all at a gap. Messages hold
just those states, and rows with no gap have code of their own, so a gap costs only where it is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from operator import mul
from typing import Any, Literal, NamedTuple, TypeVar

from dagmm.compiler import TILE, Axis, Contraction, Plan, Scope, Tensor
from dagmm.compiler.trellis.tiling import WIDE_TILE
from dagmm.engine.jit.code import (
    LOGS,
    Arithmetic,
    Buffer,
    Builder,
    Index,
    Integer,
    Number,
    Size,
    constant,
)
from dagmm.engine.jit.code.tree import Combine
from dagmm.engine.jit.kernels import loops
from dagmm.engine.jit.kernels.loops import View, Write, storing
from dagmm.engine.program import Query

Storage = Literal["steady", "table", "rows"]
"""One table for nearly all rows, a table entry for each row, or weights for each row."""

Count = TypeVar("Count", int, Size)
COMBINE: dict[str, Combine] = {"sum": "add", "max": "maximum"}
_STACK_ENTRIES = 64  # a tensor that the compiler can keep in eight registers


class Blueprint(NamedTuple):
    """All that decides a kernel.

    Attributes:
        sparse: the contractions that skip a table's zeros.
        lanes: how many pieces advance together.
        abreast: whether those share each register, or else take turns.
        any_size: whether the variables' sizes are arguments. Such a kernel is slower, but every
            model with the same formula shares it.
        adds: whether a decoding's trellis has nodes that add their arcs up.
        labelled: the axes whose states are read from the trellis's arcs.
        records: whether a decoding keeps the trellis's choices, in bits, and no lattice.
    """

    plan: Plan
    query: Query
    marginals: tuple[Contraction, ...]
    traced: Scope
    slots: tuple[Storage, ...]
    sparse: frozenset[Contraction]
    arithmetic: Arithmetic
    lanes: int
    abreast: bool = False
    any_size: bool = False
    adds: bool = False
    labelled: Scope = ()
    records: bool = False


@dataclass(frozen=True, eq=False)
class Needs:
    """What a kernel must be given, beside a block's own arrays.

    Attributes:
        tables: each table's argument and slot, and how to transpose it if at all.
        sparse_tables: each sparse table's argument, slot and contraction.
        scratch: how many floats of working space in each plane.
        sweeps: the directions in which it crosses the trellis.
    """

    tables: list[tuple[str, int, tuple[int, ...] | None]]
    sparse_tables: list[tuple[str, int, Contraction]]
    scratch: int
    sweeps: tuple[str, ...]


class Row(NamedTuple):
    """The row that a lane is at. For lanes that are abreast, most of these are `Lanes`.

    Attributes:
        step: its place in its piece.
        number: its place in the block.
        since: how many rows of its sequence, within the block, come before it.
        entries: each slot's entry of its table, or the row itself.
        lows, spans: for each narrowed axis, its first possible state and how many there are.
        before, after: where the row's incoming and outgoing messages are in the lattice.
    """

    lane: Size
    piece: Any
    step: Size
    number: Any
    since: Any
    entries: Sequence[Any]
    lows: dict[Axis, Size]
    spans: dict[Axis, Size]
    before: Any
    after: Any


class Frame:
    """The tensors of one kernel under construction, as seen from `row`."""

    row: Row

    def __init__(self, blueprint: Blueprint, *, on_lattice: bool) -> None:
        self.blueprint, self.plan, self.code = blueprint, blueprint.plan, Builder()
        self.arithmetic = arithmetic = blueprint.arithmetic
        self.zero, self.one = (constant(arithmetic, x) for x in (arithmetic.zero, arithmetic.one))
        self.on_lattice = on_lattice
        self.sizes: dict[str, Size] = {
            name: self.code.integer(f"size{i}") if blueprint.any_size else size
            for i, (name, size) in enumerate(self.plan.sizes.items())
        }
        self.slots = {tensor: i for i, tensor in enumerate(self.plan.slots)}
        self._tables: dict[str, tuple[int, tuple[int, ...] | None]] = {}
        self._sparse_tables: dict[str, tuple[int, Contraction]] = {}
        self._places: dict[Tensor, Size] = {}
        # Sparse terms read a little past a tensor, and a trellis's write zeros there.
        self._padding = WIDE_TILE if self.plan.inside else 0
        self._free: Size = TILE + self._padding
        bare = (
            self.plan.inside
            and not self.plan.slots
            and self.plan.crossed.axes == self.plan.interface
        )
        self.swaps = bool(bare) and not on_lattice
        """Whether the trellis is all of the plan, so that two messages can just change places."""
        self.sweeps: set[str] = set()

    def needs(self) -> Needs:
        room = self.blueprint.query.room
        tiles = sum(_tiles(self.plan.capacity(tensor.axes, room)) for tensor in self._places)
        scratch = (tiles * self.blueprint.lanes + 2) * TILE + self._padding * (
            len(self._places) + 1
        )
        return Needs(
            [(name, *own) for name, own in self._tables.items()],
            [(name, *own) for name, own in self._sparse_tables.items()],
            scratch if self._places else 0,
            tuple(self.sweeps),
        )

    def numbers(self, name: str) -> Buffer:
        return self.code.numbers(name, self.arithmetic)

    def extents(self, axes: Iterable[Axis]) -> dict[Axis, Size]:
        return {axis: self.row.spans.get(axis, self.sizes[axis.name]) for axis in axes}

    def size(self, axes: Scope) -> Size:
        return _product([self.sizes[axis.name] for axis in axes])

    def capacity(self, axes: Scope) -> Size:
        """Return the most states that a row's gaps can leave open."""
        room = self.blueprint.query.room
        return self.plan.capacity(axes, room) if room else self.size(axes)

    def room(self, axes: Scope) -> Size:
        """Return the space that one lane's tensor takes, in whole tiles."""
        return _tiles(self.capacity(axes)) * TILE + self._padding

    def compact(self, buffer: Buffer, base: Index, axes: Scope) -> View:
        """View a buffer that holds only the states that this row allows."""
        return View(buffer, base, _strides(self.extents(axes)))

    def whole(self, buffer: Buffer, index: Index, axes: Scope) -> View:
        """View one of a buffer's equal parts, each of which holds every state."""
        strides = _strides({axis: self.sizes[axis.name] for axis in axes})
        skipped = (self.row.lows.get(axis, 0) * strides[axis] for axis in axes)
        return View(buffer, sum(skipped, index * self.size(axes)), strides)

    def view(self, tensor: Tensor, last: Scope = ()) -> View:
        """View any tensor of the step. A table is laid out with the axes of `last` at its end."""
        plan, blueprint, row = self.plan, self.blueprint, self.row
        if (slot := self.slots.get(tensor)) is not None:
            if blueprint.slots[slot] == "rows":
                return self.whole(self.numbers(f"weights{slot}"), row.number, tensor.axes)
            axes = tuple(sorted(tensor.axes, key=lambda axis: axis in last))
            order = None if axes == tensor.axes else (0, *(1 + tensor.axes.index(a) for a in axes))
            name = "_".join([f"table{slot}", *map(str, order or ())])
            self._tables[name] = slot, order
            return self.whole(self.numbers(name), row.entries[slot], axes)
        if self.on_lattice and tensor in (plan.incoming, plan.outgoing):
            base = row.before if tensor == plan.incoming else row.after
            return self.compact(self.numbers("lattice"), base, tensor.axes)
        size, alone = self.capacity(tensor.axes), blueprint.lanes == 1 and not blueprint.sparse
        if alone and not plan.inside and isinstance(size, int) and size <= _STACK_ENTRIES:
            return self.compact(Buffer(tensor.name, self.arithmetic, size=size), 0, tensor.axes)
        if self.swaps and tensor in (plan.incoming, plan.crossed, plan.outgoing):
            first, second = self._place(plan.incoming), self._place(plan.crossed)
            turn = (row.step + int(tensor != plan.incoming)) & 1
            return self.compact(
                self.numbers("scratch"), first + turn * (second - first), tensor.axes
            )
        # Once a trellis is crossed, nothing reads the incoming message, so the next can replace it.
        home = plan.incoming if plan.inside and tensor == plan.outgoing else tensor
        base = self._place(home) + row.lane * self.room(tensor.axes)
        return self.compact(self.numbers("scratch"), base, tensor.axes)

    def _place(self, tensor: Tensor) -> Size:
        if tensor not in self._places:
            self._places[tensor] = self._free
            self._free += self.room(tensor.axes) * self.blueprint.lanes
        return self._places[tensor]

    def message(self, name: str, axes: Scope) -> View:
        """View this piece's message in a buffer. Whole sequences share one."""
        base = self.row.piece * self.code.integer("joined") * self.capacity(self.plan.interface)
        return self.compact(self.numbers(name), base, axes)

    def operands(self, step: Contraction) -> list[View]:
        return [self.view(tensor, step.result.axes) for tensor in step.operands]

    def emit(
        self,
        result: View,
        operands: Sequence[View],
        combine: Combine = "add",
        write: Write | None = None,
        convert: Callable[[Number], Number] = lambda product: product,
    ) -> None:
        """Add a contraction of views, over whatever axes they have."""
        extents = self.extents(axis for view in (*operands, result) for axis in view.strides)
        write = write or storing(self.code)
        loops.contraction(self.code, extents, result, operands, combine, write, convert)

    def copy(
        self, target: View, origin: View, convert: Callable[[Number], Number] = lambda value: value
    ) -> None:
        """Copy a message, naming its axes as `origin` does."""
        renamed = self.compact(target.buffer, target.base, tuple(origin.strides))
        self.emit(renamed, [origin], write=storing(self.code, convert))

    def output(
        self,
        result: View,
        operands: Sequence[View],
        convert: Callable[[Number], Number],
        adds: bool = False,
    ) -> None:
        """Write a row's contraction outside the kernel, or add it to what is there."""
        put = self.code.add_to if adds else self.code.store
        self.emit(result, operands, "add", lambda view, at, x: put(view.buffer, at, convert(x)))

    def fold(
        self,
        tensors: Sequence[Tensor],
        combine: Combine,
        convert: Callable[[Number], Number] = lambda product: product,
    ) -> Number:
        """Reduce a product of tensors to one number, and return the variable that holds it."""
        views, found = [self.view(tensor) for tensor in tensors], []

        def keep(view: View, index: Size, value: Number) -> None:
            found.append(self.code.variable("total", value))

        self.emit(self.compact(views[0].buffer, 0, ()), views, combine, keep, convert)
        return found[0]

    def contract(self, step: Contraction) -> None:
        terms = set(self.extents(step.eliminated).values()) - {1}
        if step in self.blueprint.sparse:
            self._contract_sparse(step)
        elif terms and step.operator == "sum" and self.arithmetic is LOGS:
            self._sum_logs(self.view(step.result), self.operands(step))
        else:
            self.emit(self.view(step.result), self.operands(step), COMBINE[step.operator])

    def _sum_logs(self, result: View, operands: list[View]) -> None:
        """Find the peaks first, so that the exponentials do not wait for each other."""

        def restore(view: View, index: Size, total: Number) -> None:
            peak = view.buffer.load(index, total.width).inverse()
            self.code.store(view.buffer, index, total.logarithm().exponential(LOGS) * peak)

        self.emit(result, operands, "maximum", storing(self.code, lambda x: x.finite().inverse()))
        self.emit(result, [*operands, result], "add", restore, Number.plain)

    def _contract_sparse(self, step: Contraction) -> None:
        code, result = self.code, self.view(step.result)
        with self.sparse_tiles(step) as tile:
            total = code.variable("sum", constant(self.arithmetic, self.arithmetic.zero, TILE))
            with self.sparse_terms(step, tile) as (_, product):
                code.set(total, total.combined(COMBINE[step.operator], product))
            code.store(result.buffer, result.base + tile * TILE, total)

    @contextmanager
    def sparse_tiles(self, step: Contraction) -> Iterator[Integer]:
        """Loop over the tiles of a sparse contraction's result."""
        with self.code.loop("tile", 0, _tiles(self.size(step.result.axes))) as tile:
            yield tile

    @contextmanager
    def sparse_terms(self, step: Contraction, tile: Integer) -> Iterator[tuple[Integer, Number]]:
        """Loop over a tile's diagonals. Yield each one's number, and its product."""
        code, name = self.code, f"sparse_{step.result.name}"
        table = next(tensor for tensor in step.operands if tensor in self.slots)
        other = self.view(next(tensor for tensor in step.operands if tensor != table))
        self._sparse_tables[name] = self.slots[table], step
        starts, shifts = code.integers(f"{name}_starts", 32), code.integers(f"{name}_at", 32)
        own = self.row.entries[self.slots[table]] * _tiles(self.size(step.result.axes)) + tile
        with code.loop("term", starts.item(own), starts.item(own + 1)) as term:
            weights = self.numbers(name).load(term * TILE, TILE)
            yield term, other.buffer.load(other.base + shifts.item(term), TILE) * weights


def _strides(extents: dict[Axis, Size]) -> dict[Axis, Size]:
    sizes = list(extents.values())
    return {axis: _product(sizes[i + 1 :]) for i, axis in enumerate(extents)}


def _product(sizes: list[Size]) -> Size:
    return reduce(mul, reversed(sizes), 1)


def _tiles(size: Count) -> Count:
    return (size + (TILE - 1)) // TILE
