"""Run a program with compiled kernels: prepare a block's arrays, and call them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from dagmm.arrays import Floats, Ints
from dagmm.compiler import needed_steps
from dagmm.engine.banks import Totals, add_totals
from dagmm.engine.blocks import Block
from dagmm.engine.jit import passes
from dagmm.engine.jit.arithmetic import LOGS, SCALED, WIDE, Arithmetic
from dagmm.engine.jit.cache import compiled
from dagmm.engine.jit.frame import TILE, Frame, Layout, narrowed_axes
from dagmm.engine.jit.source import Rendered
from dagmm.engine.jit.tables import Tables, aligned, numbers
from dagmm.engine.jit.trace import trace
from dagmm.engine.program import Pass, Program, Run, Underflow

LANES = 8
_BLOCK_ENTRIES = 2**17
_BLOCK_WORK = 2**28  # multiplications, few enough that an interrupt is noticed soon
_SHARE_WORK = 2**23
_ALWAYS = 2**62


class Carried(NamedTuple):
    """A message between blocks, and whether its zeros are surely not underflow."""

    numbers: Floats
    exact_zeros: bool


@lru_cache(maxsize=512)
def _rendered(render: Callable[[Layout], Frame], layout: Layout) -> tuple[Frame, Rendered]:
    frame = render(layout)
    return frame, frame.source.finish()


_conversion = lru_cache(maxsize=64)(passes.conversion)


class Kernel:
    """A rendered kernel with its fixed arguments."""

    def __init__(self, frame: Frame, rendered: Rendered, tables: Tables) -> None:
        self.names = [name for name, _ in rendered.arguments]
        self.function = compiled(rendered)
        self.fixed = tables.arguments(frame)
        self.scratch = frame.scratch * frame.source.planes if "scratch" in self.names else 0

    def __call__(self, arguments: dict[str, Any]) -> int:
        arguments = arguments | self.fixed
        if self.scratch:
            arguments["scratch"] = aligned(self.scratch)
            arguments["scratch"].fill(0)  # sparse terms read a little past a tensor
        return self.function(*[arguments[name] for name in self.names])


class JitRunner:
    """See `Runner`."""

    def __init__(self, program: Program, lanes: int, arithmetic: Arithmetic | None = None) -> None:
        self.program = program
        self.plan = plan = program.plan
        query = program.query
        if arithmetic is None:
            arithmetic = (
                LOGS if query.maximised else WIDE if query.logs or program.resumes else SCALED
            )
        self.arithmetic = arithmetic
        self.planes = len(arithmetic.zero)
        self.states = plan.size(plan.interface)
        self.narrowed = narrowed_axes(plan)
        self.tables = program.memo.get(Tables) or program.memo.setdefault(Tables, Tables(program))
        slots = tuple(
            "rows" if bank.table is None else "steady" if bank.steady else "table"
            for bank in program.banks
        )
        sparse = frozenset(self.tables.sparse)
        traced = program.traced if query.kind in ("decode", "sample") else ()
        self.layout = Layout(
            plan, query, program.marginals, traced, slots, sparse, arithmetic, lanes
        )  # type: ignore[arg-type]

        self._size_blocks()

    @cached_property
    def _exact(self) -> JitRunner:
        return (
            JitRunner(self.program, self.layout.lanes, WIDE) if self.arithmetic is SCALED else self
        )

    def exact(self) -> JitRunner:
        return self._exact

    def ignorance(self) -> Carried:
        return Carried(self._ones, exact_zeros=True)

    def logs(self, message: Carried | Floats | Ints) -> Floats:
        held = message.numbers if isinstance(message, Carried) else message
        if held.dtype.kind == "i":
            # Differences between states show as unequal ratios beside the leading zero.
            return np.append(0.0, held[: len(self.plan.interface)])
        planes = held.reshape(self.planes, -1)
        with np.errstate(divide="ignore"):
            logs = planes[0] if self.arithmetic is LOGS else np.log(planes[0])
        return logs + planes[1] * np.log(2) if self.arithmetic is WIDE else logs

    def _size_blocks(self) -> None:
        plan, query, sparse = self.plan, self.program.query, self.tables.sparse
        held = sum(plan.size(bank.tensor.axes) for bank in self.program.banks if bank.table is None)
        entries = 1 + held + query.two_way * plan.usual_size(plan.interface)
        work = sum(
            min(
                plan.usual_size(step.clique), sparse[step].cells.size if step in sparse else _ALWAYS
            )
            for step in plan.steps
        )
        in_cache = max(_BLOCK_ENTRIES // entries, min(2048, 16 * _BLOCK_ENTRIES // entries))
        self.block_rows = max(1, min(in_cache, _BLOCK_WORK // work))
        self.share_rows = _SHARE_WORK // ((work + 32 * held + 128) * (1 + query.two_way)) + 1

    def forward(self, run: Run, block: Block, message: Carried | None) -> Pass:
        query = self.program.query
        arguments, order = self._pieces(block)
        lowest = self._add_weights(arguments, run, block)
        gentle = sum(lowest.values()) > -SCALED.GENTLE_LOG_RANGE
        if gentle and (message is None or message.exact_zeros):
            arguments["exact_zeros"] = _ALWAYS
        else:
            # On a sequence's first row, only the weights before the guard can have hidden a state.
            early = sum(lowest.get(slot, 0) for slot in self._early_slots)
            arguments["exact_zeros"] = int(message is None and early > -SCALED.GENTLE_LOG_RANGE)
        start = self._initial if message is None else message.numbers
        scores, outgoing = np.empty(block.pieces), self._zeros.copy()
        if query.two_way:
            self._add_lattice(arguments, block, start)
        elif query.kind == "filter":
            arguments |= self._outputs(run, block)
            if run.increments is not None:
                arguments["increments"] = run.increments[block.rows]
        if self._forward(arguments | {"start": start, "scores": scores, "message": outgoing}):
            raise Underflow
        if order is not None:
            scores[order] = scores.copy()
        nbytes = sum(getattr(v, "nbytes", 0) for v in arguments.values()) if not block.ends else 0
        return Pass(block, scores, Carried(outgoing, gentle), arguments, nbytes)

    def backward(self, run: Run, done: Pass, message: Any, totals: Totals) -> Any:
        block, kind = done.block, self.program.query.kind
        arguments = done.saved | self._outputs(run, block)
        if kind in ("decode", "sample"):
            size = self.layout.lanes * len(self.plan.interface)
            arguments["state"] = np.zeros(size, np.int64) if message is None else message.copy()
            if run.uniforms is not None:
                arguments["uniforms"] = run.uniforms[block.rows].ravel()
            self._backward(arguments)
            return arguments["state"]
        arguments["start"] = self._ones if message is None else message
        arguments["message"] = self._zeros.copy()
        if kind == "expect":
            self._count(arguments, run, block, totals)
        else:
            self._backward(arguments)
        return arguments["message"]

    @property
    def _render_backward(self) -> Callable[[Layout], Frame]:
        return trace if self.program.query.kind in ("decode", "sample") else passes.backward

    @cached_property
    def _forward(self) -> Kernel:
        return Kernel(*_rendered(passes.forward, self.layout), self.tables)

    @cached_property
    def _backward(self) -> Kernel:
        return Kernel(*_rendered(self._render_backward, self.layout), self.tables)

    @cached_property
    def _initial(self) -> Floats:
        # Narrowed axes come first and start at state 0, so the message is already compact.
        return numbers(self.program.initial.ravel(), self.arithmetic)

    @cached_property
    def _ones(self) -> Floats:
        return numbers(np.zeros(self.states), self.arithmetic)

    @cached_property
    def _zeros(self) -> Floats:
        return np.repeat(self.arithmetic.zero, self.states)

    @cached_property
    def _early_slots(self) -> list[int]:
        steps = needed_steps(self.plan.steps, [passes.guarded_step(self.plan).result])
        return [i for i, t in enumerate(self.plan.slots) if any(t in s.operands for s in steps)]

    def _pieces(self, block: Block) -> tuple[dict[str, Any], Ints | None]:
        firsts, order = block.bounds[:-1], None
        lengths = block.bounds[1:] - firsts
        if self.layout.lanes > 1 and len(lengths) > 1:
            longest = lengths.max()
            order = (longest - lengths).astype(np.min_scalar_type(longest)).argsort(kind="stable")
            firsts, lengths = firsts[order], lengths[order]
        sizes = {"pieces": len(firsts), "position": block.position, "ends": int(block.ends)}
        return {"firsts": firsts, "lengths": lengths, **sizes}, order

    def _add_weights(self, arguments: dict[str, Any], run: Run, block: Block) -> dict[int, float]:
        """Add each slot's entries or weights, and return the log of its smallest scaled weight."""
        lowest = dict(self.tables.lowest) if self.arithmetic is SCALED else {}
        for slot, bank in enumerate(self.program.banks):
            if bank.table is not None:
                arguments[f"entries{slot}"] = bank.entries(run.data, block.rows)
                continue
            values = logs = bank.log_weights(run.data, block.rows).reshape(-1)
            if self.arithmetic is not LOGS:
                values = logs if self.planes == 1 else aligned(self.planes * len(logs))
                shifts, low = np.empty(block.size), np.empty(1)
                convert = compiled(_conversion(len(logs) // block.size, self.arithmetic))
                convert(logs, values, block.size, shifts, low)
                arguments[f"shifts{slot}"], lowest[slot] = shifts, low[0]
            arguments[f"weights{slot}"] = values
        for i, axis in enumerate(self.narrowed):
            start, stop = (
                max(0, row + (axis.offset or 0)) for row in (block.rows.start, block.rows.stop)
            )
            codes = arguments[f"codes{i}"] = np.zeros(block.size, np.int32)
            codes[block.size - (stop - start) :] = self.program.known[axis.name](
                run.data, slice(start, stop)
            )
        return lowest

    def _add_lattice(self, arguments: dict[str, Any], block: Block, start: Floats) -> None:
        used = (block.size + 1) * self.states
        if self.narrowed:
            sizes = np.full(block.size + 2, self.plan.usual_size(self.plan.interface))
            for i, axis in enumerate(self.narrowed):
                if axis in self.plan.interface:
                    sizes[2:][arguments[f"codes{i}"] < 0] *= self.plan.sizes[axis.name]
            sizes[:2] = TILE, self.states
            arguments["places"] = places = sizes.cumsum()
            used = int(places[-1]) - TILE
        length = used + -used % TILE + 2 * TILE
        arguments["lattice"] = aligned(self.planes * length)
        lattice = arguments["lattice"].reshape(self.planes, length)
        if self.narrowed and self.layout.sparse:
            lattice.fill(0)
        lattice[:, :TILE] = lattice[:, TILE + used :] = 0
        lattice[:, TILE : TILE + self.states] = start.reshape(self.planes, -1)

    def _outputs(self, run: Run, block: Block) -> dict[str, Any]:
        return {f"out{i}": output[block.rows].reshape(-1) for i, output in enumerate(run.outputs)}

    def _count(self, arguments: dict[str, Any], run: Run, block: Block, totals: Totals) -> None:
        """Run the backward kernel, adding tables' counts to `totals` and collecting the rest."""
        slots = list(enumerate(zip(self.program.banks, self._sparse_counts, strict=True)))
        for slot, (bank, cells) in slots:
            if bank.table is None:
                size = block.size * self.plan.size(bank.tensor.axes)
                output = np.zeros(size) if self.narrowed else np.empty(size)
            else:
                if slot not in totals:
                    totals[slot] = aligned(bank.table.size).reshape(bank.table.shape)
                    totals[slot].fill(0)
                output = totals[slot].reshape(-1) if cells is None else np.zeros(len(cells))
            arguments[f"out{slot}"] = output
        self._backward(arguments)
        for slot, (bank, cells) in slots:
            output = arguments[f"out{slot}"]
            if bank.table is None:
                add_totals(
                    totals, bank.collect(run.data, block.rows, output.reshape(-1, *bank.shape))
                )
            elif cells is not None:
                np.add.at(totals[slot].reshape(-1), cells, output)

    @cached_property
    def _sparse_counts(self) -> list[Ints | None]:
        steps = (passes.sparse_counts(self.layout, step) for step in self.layout.marginals)
        return [step and self.tables.sparse[step].cells.ravel() for step in steps]
