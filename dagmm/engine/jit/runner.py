"""Run a program with compiled kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property, lru_cache
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from dagmm.compiler.trellis.arcs import Trellis
from dagmm.compiler.trellis.tiling import WIDE_TILE, tiling
from dagmm.engine.banks import Bank, Totals
from dagmm.engine.blocks import LANES, Block
from dagmm.engine.chain import Chain
from dagmm.engine.jit.batch import Batch, Carried, Pieces
from dagmm.engine.jit.code import LOGS, SCALED, WIDE, Arithmetic, Function, compiled, in_limbs
from dagmm.engine.jit.kernels.backward import backward, sparse_counts
from dagmm.engine.jit.kernels.forward import early_slots, forward
from dagmm.engine.jit.kernels.frame import Blueprint, Frame, Needs
from dagmm.engine.jit.kernels.trace import trace
from dagmm.engine.jit.tables import Tables
from dagmm.engine.jit.team import MOST_PARTS, together
from dagmm.engine.jit.windows import Windows
from dagmm.engine.jit.workspace import aligned_zeros
from dagmm.engine.program import Program
from dagmm.engine.runner import Job, Pass, Runner
from dagmm.support.arrays import Floats, Ints
from dagmm.support.threads import core_count

_CACHED_ENTRIES = max(2**17, 2**21 // max(core_count(), 2))  # the cores share one large cache
_MOST_ENTRIES = 2**22  # 32 MB a block
_MOST_RECORDED = 2**24  # 128 MB of choices, which are written once and hardly read
_MOST_WORK = 2**31  # multiplications in a block, few enough that an interrupt is noticed soon
_SHARE_WORK = 2**23  # about 0.2 ms, which is what waking a thread costs
_TEAM_SHARES = 64  # past this much work, Python's threads lose little, and can share all of it
_ROW_WORK, _DENSITY_WORK = 128, 32  # a row's bookkeeping and an exponential, in multiplications
_FEW_GATHERED, _PRODUCTS_A_GATHER = 64, 8  # measured: where the two kinds of lanes run level
_FEWEST_ROWS = 2048  # in a block, so that its fixed cost is small
_ANY_SIZE_STATES = (
    4096  # trellises come in many sizes, as in alignment, and small ones share kernels
)
_MOST_GUESSED_STATES = 2**16  # past this, comparing messages costs more than the lanes gain


@lru_cache(maxsize=128)
def _built(build: Callable[[Blueprint], Frame], blueprint: Blueprint) -> tuple[Function, Needs]:
    frame = build(blueprint)
    return frame.code.finish(), frame.needs()


class _Sweep:
    """A compiled pass over a block, which finds its own tables and working space."""

    def __init__(self, build: Callable[[Blueprint], Frame], blueprint: Blueprint) -> None:
        function, self.needs = _built(build, blueprint)
        self.kernel, self.ordered = compiled(function), function.ordered
        self.planes = len(blueprint.arithmetic.zero)
        self._callees = {name: compiled(callee) for name, callee in function.callees.items()}

    def __call__(
        self, batch: Batch, pieces: Pieces, own: dict[str, Any], sums: Sequence[str] = ()
    ) -> int:
        """Run some pieces, with their `own` arguments. The kernel adds to those named in `sums`."""
        arguments = batch.arguments | pieces._asdict() | own | batch.tables.arguments(self.needs)
        if not batch.trellis:
            return self._shared(
                arguments, pieces.shares(batch.job.threads), self.needs.scratch, sums
            )
        arguments |= {name: callee.address for name, callee in self._callees.items()}
        size = self.needs.scratch + batch.trellis.inner_size + WIDE_TILE
        with batch.trellis.swept(self.needs.sweeps) as tilings:
            arguments |= tilings | {"inner_at": self.needs.scratch}
            return self._shared(arguments, [0, pieces.number], size, ())

    def _shared(
        self, arguments: dict[str, Any], cuts: list[int], scratch: int, sums: Sequence[str]
    ) -> int:
        parts, addends = list[Any](), list[tuple[Floats, Floats]]()
        totals = [arguments[name] for name in sums]
        for arguments["first"], arguments["stop"] in pairwise(cuts):
            # Zeros, because sparse terms read a little past a tensor.
            arguments["scratch"] = scratch and aligned_zeros(self.planes * scratch)
            for name, total in zip(sums, totals if parts else (), strict=False):
                arguments[name] = aligned_zeros(total.size).reshape(total.shape)
                addends.append((total, arguments[name]))
            parts.append(self.ordered(arguments))
        result = together(self.kernel, parts)
        for total, more in addends:
            total += more
        return result


class JitRunner(Runner):
    """See `Runner`."""

    def __init__(
        self, program: Program, lanes: int, arithmetic: Arithmetic, any_size: bool
    ) -> None:
        self.program, self.plan, query = program, program.plan, program.query
        self.arithmetic, self.planes = arithmetic, len(arithmetic.zero)
        self.states = self.plan.capacity(self.plan.interface, query.room)
        self.traces = query.kind in ("decode", "sample")
        self.any_size, crossing = any_size, program.crossing
        if crossing and not self.plan.known and self.states <= _ANY_SIZE_STATES:
            any_size = True
        choices = any(step.eliminated for step in self.plan.steps) or self.plan.known
        records = bool(crossing) and query.kind == "decode" and arithmetic is LOGS and not choices
        self.keeps_lattice = query.two_way and not records
        self.trellis: Trellis | None = None
        self.blueprint = Blueprint(
            self.plan,
            query,
            program.marginals,
            program.traced if self.traces else (),
            tuple(
                "steady" if b.steady else "table" if b.tabular else "rows" for b in program.banks
            ),
            frozenset(program.sparse),
            arithmetic,
            lanes,
            lanes > 1 and _goes_abreast(program),
            any_size,
            bool(crossing and crossing.adds),
            crossing.ends.labelled if crossing else (),
            records,
        )
        self.arguments = {
            f"size{i}": size for i, size in enumerate(self.plan.sizes.values()) if any_size
        }
        self.fewest_pieces = 1 if crossing else LANES
        self.early_slots = early_slots(self.plan)
        self.most_rows, self.block_rows, self.share_rows = _block_sizes(program)

    @classmethod
    def of(
        cls,
        program: Program,
        many: bool,
        arithmetic: Arithmetic | None = None,
        any_size: bool = False,
    ) -> JitRunner:
        """Return the runner for `many` pieces at a time, or for one."""
        if program.query.limbs > 1:
            arithmetic = in_limbs(program.query.limbs)
        elif arithmetic is None:
            arithmetic = LOGS if program.query.maximised else WIDE if program.query.logs else SCALED
        lanes = LANES if many and not program.crossing else 1
        if (key := (lanes, arithmetic, any_size)) not in program.memo:
            program.memo[key] = cls(program, *key)
        return program.memo[key]

    def sized_for(self, trellis: Trellis | None) -> JitRunner:
        """Return this runner with blocks that suit the trellis of some data, if there is one."""
        if trellis is None:
            return self
        if (runner := trellis.memo.get(self)) is None:
            runner = trellis.memo[self] = copy(self)
            runner.trellis, words = trellis, None
            if self.blueprint.records:
                words = int(tiling(trellis, 1).words.max())
            sizes = _block_sizes(self.program, trellis, words)
            runner.most_rows, runner.block_rows, runner.share_rows = sizes
        return runner

    def team_size(self, job: Job, threads: int) -> int:
        program, rows = self.program, job.data.rows
        if program.crossing or self.any_size or job.powers or rows > _TEAM_SHARES * self.share_rows:
            return 0
        for bank in program.banks:
            if not (bank.tabular or (isinstance(bank, Bank) and bank.quadratic(job.chain))):
                return 0
        counts = (prod(bank.table_shape) for bank in program.tables.values())
        if program.query.kind == "expect" and sum(counts) > rows * self.states:
            return 0  # each part would have its own
        return min(threads, MOST_PARTS)

    def tables(self, chain: Chain) -> Tables:
        if (tables := chain.memo.get(key := (self.program, self.arithmetic))) is None:
            tables = chain.memo[key] = Tables(self.program, chain, self.arithmetic)
        return tables

    def exact(self) -> JitRunner:
        return self._like(self.blueprint.lanes > 1, WIDE) if self.arithmetic is SCALED else self

    def for_one_sequence(self) -> JitRunner:
        return self._like(False, self.arithmetic)

    def guesser(self, job: Job, whole: Block) -> Windows | None:
        # Riders are never forgotten, nor need a state be that has fallen hugely behind.
        rides = any(axis.offset is None for axis in self.plan.interface)
        if rides or job.powers or self.any_size or self.states > _MOST_GUESSED_STATES:
            return None
        return Windows.if_forgetful(self._like(True, self.arithmetic), job, whole)

    def weigh(self, job: Job, block: Block) -> Batch:
        return Batch(self, job, block)

    def forward(self, job: Job, block: Block, message: Carried | None, batch: Batch) -> Pass:
        firsts, count, order = block.bounds[:-1], block.pieces, None
        lengths = block.bounds[1:] - firsts
        if (
            self.blueprint.lanes > 1
            and count > 1
            and (longest := lengths.max()) * count > block.size
        ):
            order = (longest - lengths).astype(np.min_scalar_type(longest)).argsort(kind="stable")
            firsts, lengths = firsts[order], lengths[order]
        pieces = Pieces(firsts, lengths, count, int(not block.ends), count == 1, True)
        scores, outgoing = batch.forward(pieces, *message or [self.initial])
        if order is not None:
            scores[order] = scores.copy()
        nbytes = 0 if block.ends else batch.nbytes
        return Pass(block, scores, Carried(outgoing, batch.gentle), (batch, pieces), nbytes)

    def backward(self, job: Job, done: Pass, message: Any, totals: Totals) -> Any:
        batch, pieces = done.saved
        return batch.backward(pieces, self.blank if message is None else message, totals)

    @cached_property
    def forward_kernel(self) -> _Sweep:
        return _Sweep(forward, self.blueprint)

    @cached_property
    def backward_kernel(self) -> _Sweep:
        return _Sweep(trace if self.traces else backward, self.blueprint)

    @cached_property
    def initial(self) -> Floats:
        # Narrowed axes come first and start at state 0, so the others make up a compact message.
        rest = tuple(axis for axis in self.plan.incoming.axes if axis not in self.plan.narrowed)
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
        steps = (sparse_counts(self.blueprint, slot) for slot in range(len(self.plan.slots)))
        return [step and self.program.sparse[step].cells.ravel() for step in steps]

    def _like(self, many: bool, arithmetic: Arithmetic) -> JitRunner:
        return self.of(self.program, many, arithmetic, self.any_size).sized_for(self.trellis)

    def _filled(self, number: tuple[float, ...]) -> Floats:
        return np.array(number).repeat(self.states).reshape(self.planes, 1, -1)


def _goes_abreast(program: Program) -> bool:
    """Whether lanes can share registers, and gain more by it than gathering their weights costs."""
    plan = program.plan
    if plan.known or program.sparse or program.query.limbs > 1:
        return False
    gathered = sum(bank.size for bank in program.banks if not bank.steady)
    return gathered <= max(_FEW_GATHERED, plan.cost // _PRODUCTS_A_GATHER)


def _block_sizes(
    program: Program, trellis: Trellis | None = None, words: int | None = None
) -> tuple[int, int, int]:
    """Return `most_rows`, `block_rows` and `share_rows`. A row may keep `words` of choices."""
    plan, query, sparse = program.plan, program.query, program.sparse
    banks = (*program.banks, *(program.crossing.banks if program.crossing else ()))
    held, kept = (
        sum(bank.size for bank in banks if not bank.tabular),
        plan.usual_size(plan.interface),
    )
    work = sum(
        sparse[s].cells.size if s in sparse else plan.usual_size(s.clique) for s in plan.steps
    )
    room = _MOST_ENTRIES
    if trellis:
        work, kept = (
            work * bool(plan.slots) + int(trellis.sizes.max()) + 1,
            kept + trellis.most_inner,
        )
    if words is not None:
        kept, room = words // 2 + len(banks) + len(plan.interface), _MOST_RECORDED
    entries = 1 + (held + query.two_way * kept) * query.limbs
    most = min(room // entries, _MOST_ENTRIES // max(held, program.width), _MOST_WORK // work)
    most = max(1, min(most, query.most_rows or most))
    share = _SHARE_WORK // ((work + _DENSITY_WORK * held + _ROW_WORK) * (1 + query.two_way)) + 1
    # A trellis often needs two planes, and its rows are slow enough to hide a short block's cost.
    cached = max(_CACHED_ENTRIES // entries, _FEWEST_ROWS) // (
        4 if trellis and words is None else 1
    )
    return most, min(cached, most), share
