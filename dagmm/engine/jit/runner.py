"""Run a program with compiled kernels."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from dagmm.engine.banks import Bank, Totals
from dagmm.engine.blocks import LANES, Block
from dagmm.engine.jit.arithmetic import LOGS, SCALED, WIDE, Arithmetic, in_limbs
from dagmm.engine.jit.backward import backward, sparse_counts
from dagmm.engine.jit.batch import Batch, Carried, Pieces
from dagmm.engine.jit.cache import compiled
from dagmm.engine.jit.forward import forward
from dagmm.engine.jit.frame import Frame, Layout, Storage
from dagmm.engine.jit.source import Rendered
from dagmm.engine.jit.tables import Tables, aligned
from dagmm.engine.jit.trace import trace
from dagmm.engine.jit.windows import Windows
from dagmm.engine.program import Pass, Program, Run
from dagmm.support.arrays import Floats, Ints
from dagmm.support.threads import core_count

_CACHED_ENTRIES = max(2**17, 2**21 // max(core_count(), 2))  # the cores share one large cache
_MOST_ENTRIES = 2**22
_MOST_WORK = 2**31  # multiplications in a block, few enough that an interrupt is noticed soon
_SHARE_WORK = 2**23
_MOST_GUESSED_STATES = 2**16  # past this, comparing messages costs more than the lanes gain


@lru_cache(maxsize=512)
def _rendered(render: Callable[[Layout], Frame], layout: Layout) -> tuple[Frame, Rendered]:
    frame = render(layout)
    return frame, frame.source.finish()


class Kernel:
    """A rendered kernel with its fixed arguments."""

    def __init__(self, frame: Frame, rendered: Rendered, tables: Tables) -> None:
        self.names = [name for name, _ in rendered.arguments]
        self.function = compiled(rendered)
        self.fixed = tables.arguments(frame)
        self.scratch = frame.scratch * frame.source.planes if "scratch" in self.names else 0

    def __call__(self, arguments: dict[str, Any]) -> int:
        arguments |= self.fixed
        if self.scratch:
            # Zeros, because sparse terms read a little past a tensor.
            arguments["scratch"] = aligned(self.scratch, np.zeros)
        return self.function(*[arguments[name] for name in self.names])


class JitRunner:
    """See `Runner`."""

    def __init__(self, program: Program, lanes: int, arithmetic: Arithmetic) -> None:
        self.program = program.borrowed()
        self.plan = plan = program.plan
        query = program.query
        self.arithmetic = arithmetic
        self.planes = len(arithmetic.zero)
        self.states = plan.capacity(plan.interface, query.room)
        self.narrowed = plan.narrowed
        self.tables = program.memo.get(Tables) or program.memo.setdefault(Tables, Tables(program))
        self.traces = query.kind in ("decode", "sample")
        self.layout = Layout(
            plan,
            query,
            program.marginals,
            program.traced if self.traces else (),
            tuple(map(_storage, program.banks)),
            frozenset(self.tables.sparse),
            arithmetic,
            lanes,
        )
        work = sum(terms.cells.size for s, terms in self.tables.sparse.items() if s in plan.steps)
        self.most_rows, self.block_rows, self.share_rows = _block_sizes(
            self.layout, work, program.width
        )

    @classmethod
    def of(cls, program: Program, many: bool, arithmetic: Arithmetic | None = None) -> JitRunner:
        """Return the runner for `many` pieces at a time, or for one."""
        if program.query.limbs > 1:
            arithmetic = in_limbs(program.query.limbs)
        elif arithmetic is None:
            arithmetic = LOGS if program.query.maximised else WIDE if program.query.logs else SCALED
        if (many, arithmetic) not in program.memo:
            program.memo[many, arithmetic] = cls(program, LANES if many else 1, arithmetic)
        return program.memo[many, arithmetic]

    def for_rows(self, rows: int) -> JitRunner:
        """Return the runner to start with. Zeros among densities usually defeat scaling."""
        risky = "rows" in self.layout.slots and self.tables.with_zeros
        return self.exact() if risky and rows < self.share_rows // 8 else self

    def exact(self) -> JitRunner:
        wide = self.arithmetic is SCALED
        return self.of(self.program, self.layout.lanes > 1, WIDE) if wide else self

    def for_one_sequence(self) -> JitRunner:
        return self.of(self.program, False, self.arithmetic)

    def guesser(self, run: Run, whole: Block) -> Windows | None:
        # Riders are never forgotten, nor need a state be that has fallen hugely behind.
        if (
            run.powers
            or self.states > _MOST_GUESSED_STATES
            or any(axis.offset is None for axis in self.plan.interface)
        ):
            return None
        return Windows.if_forgetful(self.of(self.program, True, self.arithmetic), run, whole)

    def weigh(self, run: Run, block: Block) -> Batch:
        return Batch(self, run, block)

    def forward(self, run: Run, block: Block, message: Carried | None, batch: Batch) -> Pass:
        firsts, count, order = block.bounds[:-1], block.pieces, None
        lengths = block.bounds[1:] - firsts
        if self.layout.lanes > 1 and count > 1:
            longest = lengths.max()
            order = (longest - lengths).astype(np.min_scalar_type(longest)).argsort(kind="stable")
            firsts, lengths = firsts[order], lengths[order]
        pieces = Pieces(firsts, lengths, count, int(not block.ends), count == 1, True)
        scores, outgoing = batch.forward(pieces, *message or [self.initial])
        if order is not None:
            scores[order] = scores.copy()
        nbytes = 0 if block.ends else batch.nbytes
        return Pass(block, scores, Carried(outgoing, batch.gentle), (batch, pieces), nbytes)

    def backward(self, run: Run, done: Pass, message: Any, totals: Totals) -> Any:
        batch, pieces = done.saved
        return batch.backward(pieces, self.blank if message is None else message, totals)

    @cached_property
    def forward_kernel(self) -> Kernel:
        return Kernel(*_rendered(forward, self.layout), self.tables)

    @cached_property
    def backward_kernel(self) -> Kernel:
        render = trace if self.traces else backward
        return Kernel(*_rendered(render, self.layout), self.tables)

    @cached_property
    def initial(self) -> Floats:
        # Narrowed axes come first and start at state 0, so the message is already compact.
        rest = tuple(axis for axis in self.plan.incoming.axes if axis not in self.narrowed)
        possible = np.flatnonzero(self.program.initial(rest) == 0)
        message = self.zeros.copy()
        message[..., possible] = self.ones[..., possible]
        return message

    @cached_property
    def ones(self) -> Floats:
        return self._filled(self.arithmetic.one)

    @cached_property
    def zeros(self) -> Floats:
        return self._filled(self.arithmetic.zero)

    @cached_property
    def blank(self) -> Floats | Ints:
        """What the backward kernel starts from when it knows nothing of later rows."""
        return np.zeros((1, 1, len(self.plan.interface)), np.int64) if self.traces else self.ones

    @cached_property
    def sparse_counts(self) -> list[Ints | None]:
        """For each slot whose counts the kernel packs, their places in its table."""
        steps = (sparse_counts(self.layout, step) for step in self.layout.marginals)
        return [step and self.tables.sparse[step].cells.ravel() for step in steps]

    def _filled(self, number: tuple[float, ...]) -> Floats:
        return np.array(number).repeat(self.states).reshape(self.planes, 1, -1)


@lru_cache(maxsize=512)
def _block_sizes(layout: Layout, sparse_work: int, width: int) -> tuple[int, int, int]:
    """Return `most_rows`, `block_rows` and `share_rows`."""
    plan, two_way = layout.plan, layout.query.two_way
    slots = zip(plan.slots, layout.slots, strict=True)
    held = sum(plan.size(slot.axes) for slot, storage in slots if storage == "rows")
    entries = 1 + (held + two_way * plan.usual_size(plan.interface)) * layout.query.limbs
    work = sparse_work + sum(
        plan.usual_size(s.clique) for s in plan.steps if s not in layout.sparse
    )
    most = max(1, min(_MOST_ENTRIES // max(entries, width), _MOST_WORK // work))
    most = min(most, layout.query.most_rows or most)
    share = _SHARE_WORK // ((work + 32 * held + 128) * (1 + two_way)) + 1
    return most, min(max(_CACHED_ENTRIES // entries, 2048), most), share


def _storage(bank: Bank) -> Storage:
    return "rows" if bank.table is None else "steady" if bank.steady else "table"
