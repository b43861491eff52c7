"""Where a kernel keeps each tensor, and how it walks the rows.

A kernel advances several pieces in step, one in each lane. That hides the latency of small
messages, and lets large tables be read once for several lanes.

A `known` axis runs only over the states that its row allows: one, or all at a gap. Messages hold
just those states, and rows with no gap have code of their own, so a gap costs only where it is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

from dagmm.compiler import Axis, Contraction, Plan, Scope, Tensor
from dagmm.engine.jit import loops
from dagmm.engine.jit.arithmetic import LOGS, Arithmetic
from dagmm.engine.jit.loops import Write
from dagmm.engine.jit.source import Size, Source, View, product, total
from dagmm.engine.program import Query

TILE = 8
"""Sparse tables work on this many states at once, and every buffer has this much margin."""

LAST_STEP = "lengths[group + lane] - 1"
LANE = Axis("", None)

Storage = Literal["steady", "table", "rows"]
"""One table for nearly all rows, a table entry for each row, or weights for each row."""

_COMBINE = {"sum": "add", "max": "maximum"}
_STACK_ENTRIES = 64
_SHARED_ENTRIES = 1024
_SIDES = 4


class Layout(NamedTuple):
    """All that decides a kernel's source.

    Attributes:
        sparse: the contractions that skip a table's zeros.
    """

    plan: Plan
    query: Query
    marginals: tuple[Contraction, ...]
    traced: Scope
    slots: tuple[Storage, ...]
    sparse: frozenset[Contraction]
    arithmetic: Arithmetic
    lanes: int


class Frame:
    """The state of one kernel's rendering.

    Attributes:
        tables: for each table argument, its slot and the order of its axes.
        sparse_tables: for each group of sparse arguments, its contraction.
        scratch: how many numbers of working space the kernel needs.
    """

    def __init__(self, layout: Layout, *, on_lattice: bool) -> None:
        self.layout = layout
        self.plan = plan = layout.plan
        self.source = Source(layout.arithmetic)
        self.narrowed = {axis: i for i, axis in enumerate(plan.narrowed)}
        self.tables: dict[str, tuple[int, Scope]] = {}
        self.sparse_tables: dict[str, Contraction] = {}
        self.scratch = 2 * TILE
        self._slots = {tensor: i for i, tensor in enumerate(plan.slots)}
        self._places: dict[Tensor, int] = {}
        self._on_lattice = on_lattice
        self._gapless = False
        self._pending: list[Callable[[], None]] = []

    def extents(self, axes: Iterable[Axis]) -> dict[Axis, Size]:
        sizes = self.plan.sizes
        spans: dict[Axis, Size] = {
            a: 1 if self._gapless else f"n{i}" for a, i in self.narrowed.items()
        }
        return {axis: spans.get(axis, sizes[axis.name]) for axis in axes}

    def capacity(self, axes: Scope) -> int:
        return self.plan.capacity(axes, self.layout.query.room)

    def compact(self, buffer: str, base: str, axes: Scope) -> View:
        """View a buffer that holds only the states that this row allows."""
        return View(buffer, base, _strides(self.extents(axes)))

    def whole(self, buffer: str, index: str, axes: Scope) -> View:
        """View one of a buffer's equal parts, each of which holds every state."""
        strides = _strides({axis: self.plan.sizes[axis.name] for axis in axes})
        skips = [product(f"lo{self.narrowed[a]}", strides[a]) for a in axes if a in self.narrowed]
        return View(buffer, total(product(index, self.plan.size(axes)), *skips), strides)

    def view(self, tensor: Tensor, last: Scope = (), lane: str = "lane") -> View:
        """View any tensor of the step. A table is laid out with the axes of `last` at its end."""
        source, plan = self.source, self.plan
        if tensor in self._slots:
            slot = self._slots[tensor]
            if self.layout.slots[slot] == "rows":
                return self.whole(source.buffer(f"weights{slot}"), "row", tensor.axes)
            axes = tuple(sorted(tensor.axes, key=lambda axis: axis in last))
            name = f"table{slot}_" + "_".join(str(tensor.axes.index(axis)) for axis in axes)
            self.tables[name] = slot, axes
            return self.whole(source.buffer(name), f"entry{slot}", axes)
        if self._on_lattice and tensor in (plan.incoming, plan.outgoing):
            base = "before" if tensor == plan.incoming else "after"
            return self.compact(source.buffer("lattice"), base, tensor.axes)
        size, lanes = self.capacity(tensor.axes), self.layout.lanes
        if lanes == 1 and size <= _STACK_ENTRIES and not self.layout.sparse:
            buffer = source.local(f"tensor_{tensor.name}", f"stack({size}, {source.planes})")
            return self.compact(buffer, "0", tensor.axes)
        padded = size + -size % TILE
        if tensor not in self._places:
            self._places[tensor] = self.scratch - TILE
            self.scratch += padded * lanes
        base = total(self._places[tensor], product(lane, padded))
        return self.compact(source.buffer("scratch"), base, tensor.axes)

    def message(self, name: str, axes: Scope) -> View:
        """View this piece's message in a buffer. Whole sequences share one."""
        piece = f"{self.source.integer('joined')} * (group + lane)"
        base = product(piece, self.capacity(self.plan.interface))
        return self.compact(self.source.buffer(name), str(base), axes)

    def mapped(self, function: str) -> Write:
        """Return a way to write that first applies `function`, a template with one `{}`."""
        return lambda view, index, value, width: self.source.store(
            view, index, function.format(value)
        )

    def emit(self, result: View, operands: Sequence[View], combine: str, write: Write) -> None:
        axes = dict.fromkeys(axis for view in (*operands, result) for axis in view.strides)
        loops.contraction(self.source, self.extents(axes), [result], [operands], combine, write)

    def copy(self, target: View, origin: View, function: str = "{}") -> None:
        """Copy a message, naming its axes as `origin` does."""
        renamed = self.compact(target.buffer, target.base, tuple(origin.strides))
        self.emit(renamed, [origin], "add", self.mapped(function))

    def fold(self, tensors: Sequence[Tensor], combine: str, function: str = "{}") -> str:
        """Reduce a product of tensors to one number, and return the variable that holds it."""
        name = self.source.fresh("folded")

        def keep(view: View, index: str, value: str, width: int) -> None:
            self.source.line(f"{name} = {function.format(value)}")

        self.emit(View("", "0", {}), [self.view(tensor) for tensor in tensors], combine, keep)
        return name

    def operands(self, step: Contraction, lane: str = "lane") -> list[View]:
        return [self.view(tensor, step.result.axes, lane) for tensor in step.operands]

    def contract(self, step: Contraction) -> None:
        terms = set(self.extents(step.eliminated).values()) - {1}
        if step in self.layout.sparse:
            self._contract_sparse(step)
        elif terms and step.operator == "sum" and self.layout.arithmetic is LOGS:
            self._sum_logs(self.view(step.result), self.operands(step))
        else:
            combine = _COMBINE[step.operator]
            self.emit(self.view(step.result), self.operands(step), combine, self.source.store)

    def _sum_logs(self, result: View, operands: list[View]) -> None:
        """Find the peaks first, so that the exponentials do not wait for each other."""

        def restore(view: View, index: str, value: str, width: int) -> None:
            peak = f"inverse(load({view.buffer}, {index}, {width}, 1))"
            self.source.store(view, index, f"times(scaled.logarithm({value}), {peak})")

        self.emit(result, operands, "maximum", self.mapped("inverse(finite({}))"))
        self.emit(result, [*operands, result], "scaled.add", restore)

    def _contract_sparse(self, step: Contraction) -> None:
        result, total_name = self.view(step.result), self.source.fresh("acc")
        with self.sparse_tiles(step) as (tile, terms, weight):
            self.source.line(f"{total_name} = zeros({TILE})")
            with self.source.block(terms):
                self.source.line(
                    f"{total_name} = {_COMBINE[step.operator]}({total_name}, {weight})"
                )
            self.source.store(result, total(result.base, tile), total_name, TILE)

    @contextmanager
    def sparse_tiles(self, step: Contraction) -> Iterator[tuple[str, str, str]]:
        """Loop over a sparse result. Yield a tile's index, its loop over terms, and a product."""
        source = self.source
        table = next(tensor for tensor in step.operands if tensor in self._slots)
        other = self.view(next(tensor for tensor in step.operands if tensor != table))
        name = f"sparse_{step.result.name}"
        self.sparse_tables[name] = step
        starts, shifts = (
            source.array(f"{name}_starts", "int32"),
            source.array(f"{name}_at", "int32"),
        )
        tiles = -(-self.plan.size(step.result.axes) // TILE)
        own = f"entry{self._slots[table]} * {tiles} + tile"
        with source.block(f"for tile in range({tiles})"):
            yield (
                f"tile * {TILE}",
                f"for term in range({starts}[{own}], {starts}[{own} + 1])",
                f"times(load({other.buffer}, {other.base} + {shifts}[term], {TILE}, 1), "
                f"load({source.buffer(name)}, term * {TILE}, {TILE}, 1))",
            )

    # The walk over rows

    @contextmanager
    def groups(self) -> Iterator[None]:
        """Loop over the pieces, longest first, a group of lanes at a time."""
        source, lanes = self.source, self.layout.lanes
        source.array("firsts", "int64")
        source.array("lengths", "int64")
        with source.block(f"for group in range(0, {source.integer('number')}, {lanes})"):
            source.line(f"filled = min({lanes}, number - group)" if lanes > 1 else "filled = 1")
            yield

    @contextmanager
    def each_piece(self, step: str) -> Iterator[None]:
        """Loop over a group's pieces, at one of their rows."""
        with self.source.block("for lane in range(filled)"):
            self.source.line(f"step = {step}")
            self._bind_row()
            yield

    @contextmanager
    def rows(self, *, backwards: bool) -> Iterator[None]:
        """Loop over a group's steps. Use `then` and `run` for the work of each."""
        source = self.source
        source.line(f"active = {1 if backwards else 'filled'}")
        span = "lengths[group] - 1, -1, -1" if backwards else "lengths[group]"
        with source.block(f"for step in range({span})"):
            if self.layout.lanes > 1 and backwards:
                with source.block("while active < filled and lengths[group + active] > step"):
                    source.line("active += 1")
            elif self.layout.lanes > 1:
                with source.block("while lengths[group + active - 1] <= step"):
                    source.line("active -= 1")
            yield
            self._flush()

    def then(self, emit: Callable[[], None]) -> None:
        """Add work for every active lane. Only tensors last from one such piece to the next."""
        self._pending.append(emit)

    def together(self, tensor: Tensor) -> View:
        """View a tensor in all the lanes, along the axis `LANE`, once their work so far is done."""
        self._flush()
        view, size = self.view(tensor, lane="0"), self.capacity(tensor.axes)
        return view._replace(strides={LANE: size + -size % TILE, **view.strides})

    def run(self, steps: Iterable[Contraction]) -> None:
        for step in steps:
            if (slot := self._shared_slot(step)) is None:
                self.then(lambda step=step: self.contract(step))  # type: ignore[misc]
            else:
                self._flush()
                self._side_by_side(step, slot)

    def _flush(self) -> None:
        if not self._pending:
            return
        no_gap = " and ".join(f"n{i} == 1" for i in self.narrowed.values())
        variants = {f"if {no_gap}": True, "else": False} if no_gap else {"if True": False}
        with self.source.block("for lane in range(active)"):
            self._bind_row()
            for header, self._gapless in variants.items():
                with self.source.block(header):
                    for emit in self._pending:
                        emit()
        self._pending.clear()

    def _bind_row(self) -> None:
        source, plan = self.source, self.plan
        source.line("row = firsts[group + lane] + step")
        source.line(f"since = row if {source.integer('joined')} else step")
        for slot, kind in enumerate(self.layout.slots):
            entry = "row" if kind == "rows" else f"{source.array(f'entries{slot}', 'int32')}[row]"
            source.line(f"entry{slot} = {entry}")
        for axis, i in self.narrowed.items():
            inside = f"{source.integer('position')} + since >= {-(axis.offset or 0)}"
            source.line(
                f"code = {source.array(f'codes{i}', 'int32')}[row] if {inside} else 0",
                f"lo{i} = max(code, 0)",
                f"n{i} = 1 if code >= 0 else {plan.sizes[axis.name]}",
            )
        if self.layout.query.two_way:
            # The lattice starts with the first message, and then has each row's outgoing one.
            if self.narrowed:
                place = source.array("places", "int64") + "[{}]"
            else:
                place = f"{TILE} + ({{}}) * {plan.size(plan.interface)}"
            source.line(f"before = {place.format('row if since else 0')}")
            source.line(f"after = {place.format('row + 1')}")

    def _shared_slot(self, step: Contraction) -> int | None:
        """Return the slot of a large table that several lanes of this step could share."""
        slots = [self._slots[tensor] for tensor in step.operands if tensor in self._slots]
        on_lattice = self._on_lattice and self.plan.incoming in step.operands
        if self.layout.lanes == 1 or len(slots) != 1 or on_lattice or step in self.layout.sparse:
            return None
        large = self.plan.size(self.plan.slots[slots[0]].axes) >= _SHARED_ENTRIES
        plain = step.eliminated and not self.narrowed.keys() & step.clique
        return slots[0] if large and plain and self.layout.slots[slots[0]] == "steady" else None

    def _side_by_side(self, step: Contraction, slot: int) -> None:
        source = self.source
        entry = source.array(f"entries{slot}", "int32") + "[firsts[group + {}] + step]"
        lanes = [f"lane{side}" for side in range(_SIDES)]
        source.line("last = -1")
        with source.block("while last + 1 < active"):
            source.line("last += 1", "lane0 = last", f"entry{slot} = {entry.format('last')}")
            # A lane that cannot join repeats the one before it.
            for lane in lanes[1:]:
                joins = f"last + 1 < active and {entry.format('last + 1')} == entry{slot}"
                source.line(f"last += {joins}", f"{lane} = last")
            loops.contraction(
                source,
                self.extents(step.clique),
                [self.view(step.result, lane=lane) for lane in lanes],
                [self.operands(step, lane) for lane in lanes],
                _COMBINE[step.operator],
                self.source.store,
            )


def _strides(extents: dict[Axis, Size]) -> dict[Axis, Size]:
    sizes = list(extents.values())
    return {axis: product(*sizes[i + 1 :]) for i, axis in enumerate(extents)}
