"""Run a program with NumPy: find each row's messages, then treat all rows as one batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from dagmm.compiler import (
    Axis,
    Contraction,
    Operator,
    Tensor,
    adjoint_of,
    backward_steps,
    needed_steps,
)
from dagmm.engine.banks import Totals, add_totals
from dagmm.engine.blocks import LANES, Block
from dagmm.engine.einsum.contract import Values, collapsed, contract, evaluate, normalised
from dagmm.engine.einsum.sweeps import by_scan, by_steps, transfer_matrices
from dagmm.engine.einsum.trellis import Crossings, walked_back
from dagmm.engine.program import Program
from dagmm.engine.runner import Job, Pass, Runner
from dagmm.support import limbs
from dagmm.support.arrays import Floats, Ints, Rows, ravel, unravel
from dagmm.support.limits import check_entries


class Weights(NamedTuple):
    """A block's weights: each slot's on some of its rows, and those of the trellis."""

    on_rows: Callable[[Rows], Values]
    crossings: Crossings | None


_BLOCK_ENTRIES = 2**20  # 8 MB an array, which the shared cache holds
_MOST_SCANNED_STATES = 32  # a scan is cubic in the states, and past this slower than a Python loop
_CALL_SECONDS, _ENTRY_SECONDS = 6e-6, 4e-9  # measured: a contraction's fixed cost, and an entry's
_SHARE_ROWS = 2**16  # NumPy holds the GIL between calls, so only long blocks gain from threads
_SHARED_ENTRIES = 1024  # a larger table is worth checking whether all rows take one entry of it


def estimated_seconds(program: Program, rows: int, sequences: int) -> float:
    """Return roughly how long this engine would take."""
    costs = _sweep_seconds(program, rows, rows // sequences)
    return (min(costs) + 1e-4) * (3 if program.query.two_way else 1) * program.query.limbs


def _sweep_seconds(program: Program, rows: int, steps: int) -> tuple[float, float]:
    """Return the cost of a sweep by scan, and by steps."""
    plan = program.plan
    states, work = plan.size(plan.interface), sum(plan.size(s.clique) for s in plan.steps)
    calls, crossing = len(plan.steps) + 2, program.crossing
    if crossing:
        calls, work = calls + 2 * crossing.depth + 6, work + 3 * crossing.work
    stepping = steps * calls * _CALL_SECONDS + 2 * rows * work * _ENTRY_SECONDS
    linear = len({step.operator for step in (*plan.steps, *plan.closing) if step.eliminated}) < 2
    if crossing or not linear or states > _MOST_SCANNED_STATES:
        return np.inf, stepping
    products = states / (3 if program.query.maximised else 64)  # BLAS can only sum
    entries = rows * (2 * work + states**2 * (4 + products))
    return rows.bit_length() * 6 * _CALL_SECONDS + entries * _ENTRY_SECONDS, stepping


def _batch_last(array: Floats) -> Floats:
    """Return (limbs, rows, *axes) as (*axes, limbs, rows)."""
    return np.ascontiguousarray(array.transpose(*range(2, array.ndim), 0, 1))


def _with_limbs(logs: Floats, count: int) -> Floats:
    """Return modest logarithms as the last of `count` limbs."""
    return logs[None] if count == 1 else np.stack([*[np.zeros_like(logs)] * (count - 1), logs])


class EinsumRunner(Runner):
    """See `Runner`. Logarithms cannot underflow, so this is its own exact form."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.plan = plan = program.plan
        check_entries(
            max(map(plan.size, plan.messages)),
            "A message over every value that the gaps might have",
            "Use engine='auto', which opens only the gaps that the data has.",
        )
        self.shape = plan.shape(plan.interface)
        self.states = plan.size(plan.interface)
        self.operator: Operator = "max" if program.query.maximised else "sum"
        self.limbs = count = program.query.limbs
        arcs = program.crossing.work if program.crossing else 0
        entries = count * max(
            plan.largest_clique, arcs, program.width, min(self.states, _MOST_SCANNED_STATES) ** 2
        )
        self.block_rows = self.most_rows = max(1, min(_SHARE_ROWS, _BLOCK_ENTRIES // entries))
        self.share_rows, self.fewest_pieces = _SHARE_ROWS, LANES
        self.initial = _with_limbs(program.initial(plan.incoming.axes), count).T

    @np.errstate(all="ignore")
    def forward(self, job: Job, block: Block, message: Floats | None, weights: Weights) -> Pass:
        plan, query = self.plan, self.program.query
        first = self.initial if message is None else message
        values, transfers = weights.on_rows(slice(None)), None
        scan, stepping = _sweep_seconds(self.program, block.size, int(np.diff(block.bounds).max()))
        if scan < stepping and self.states > 1:
            transfers = transfer_matrices(plan, values, self.limbs, block.size)
        values[plan.incoming] = incoming = self._sweep(weights, transfers, first, block, 1)
        if weights.crossings:
            values[plan.crossed] = weights.crossings.carried(incoming, slice(None), 1)
        evaluate(plan, plan.steps, values)
        # Each message entered with its largest entry at one, so a row's peak is its growth.
        outgoing, peaks = normalised(values[plan.outgoing], "max")
        growth = self._checked(peaks)
        scores = np.add.reduceat(growth, block.bounds[:-1])
        if block.ends:
            last = {plan.outgoing: outgoing[..., block.bounds[1:] - 1]}
            scores += collapsed(evaluate(plan, plan.closing, last)[plan.closing[-1].result])
        if job.increments is not None:
            before = normalised(incoming, self.operator)[1]
            before[:, block.bounds[:-1]] *= message is not None
            after = normalised(outgoing, self.operator)[1]
            gains = peaks + after - before
            job.increments[:, block.rows] = np.where(growth > -np.inf, gains, peaks)
        if query.kind == "filter":
            for output, logs in zip(
                job.outputs, self._marginals(values, block).values(), strict=True
            ):
                output[:, block.rows] = logs if query.logs else np.exp(limbs.collapse(logs))
        saved = (weights, transfers, values) if query.two_way else None
        nbytes = sum(value.nbytes for value in (*values.values(), transfers) if value is not None)
        return Pass(block, scores, outgoing[..., -1].reshape(self.states, -1), saved, nbytes)

    @np.errstate(all="ignore")
    def backward(self, job: Job, done: Pass, message: Any, totals: Totals) -> Any:
        plan, program, block = self.plan, self.program, done.block
        weights, transfers, values = done.saved
        if program.query.kind in ("decode", "sample"):
            return self._trace(job, block, values, weights.crossings, message)
        steps = (*plan.steps, *backward_steps(plan))
        before, after = adjoint_of(plan.crossed), adjoint_of(plan.outgoing)
        last = np.zeros((self.states, self.limbs)) if message is None else message
        if program.query.blind:
            future = np.zeros((*self.shape, self.limbs, block.size))
        else:
            future = self._sweep(weights, transfers, last, block, -1)
        wanted = [before, *(tensor for step in program.marginals for tensor in step.operands)]
        values = {**values, after: future}
        evaluate(plan, [s for s in needed_steps(steps, wanted) if s.result not in values], values)
        multiples = job.multiples(block) if program.query.weighted else np.ones(block.size)
        for index, found in self._marginals(values, block).items():
            logs = limbs.collapse(found)
            if program.query.kind == "smooth":
                job.outputs[index][0, block.rows] = logs if program.query.logs else np.exp(logs)
            else:
                bank = program.banks[index]
                posterior = (np.exp(logs) * multiples[:, None]).reshape(-1, *bank.shape)
                add_totals(totals, bank.collect(job.chain, job.data, block.rows, posterior))
        past = values[before][..., :1]
        if crossings := weights.crossings:
            if program.query.kind == "expect" or program.crossed_outputs:
                crossings.count(values[plan.incoming], values[before], multiples, totals)
            past = crossings.carried(past, slice(1), -1)
        return normalised(past, "max")[0].reshape(self.states, -1)

    @np.errstate(all="ignore")
    def weigh(self, job: Job, block: Block) -> Weights:
        sources: list[tuple[Tensor, Floats, Ints | None]] = []
        chain, data, rows = job.chain, job.data, block.rows
        for slot, bank in enumerate(self.program.banks):
            if tabular := self.program.tables.get(slot):
                if (key := (self, slot)) not in chain.memo:
                    chain.memo[key] = _batch_last(_with_limbs(tabular.table(chain), self.limbs))
                sources.append((bank.tensor, chain.memo[key], tabular.entries(data, rows)))
            elif job.powers:
                sources.append(
                    (bank.tensor, _batch_last(bank.limbs(chain, data, rows, job.powers)), None)
                )
            else:
                sources.append(
                    (bank.tensor, _batch_last(bank.log_weights(chain, data, rows)[None]), None)
                )

        def on_rows(rows: Rows) -> Values:
            values = {}
            for tensor, table, entries in sources:
                if entries is None:
                    values[tensor] = table[..., rows]
                else:
                    picked = entries[rows]
                    shared = table.size > _SHARED_ENTRIES and picked.min() == picked.max()
                    values[tensor] = (
                        table[..., picked[0], None] if shared else table.take(picked, -1)
                    )
            return values

        crossings = Crossings(self.program, job, block) if self.program.crossing else None
        return Weights(on_rows, crossings)

    def _checked(self, peaks: Floats) -> Floats:
        """Return each row's growth, unless it is so large that the message has lost digits."""
        growth = collapsed(peaks)
        if (
            self.program.query.fragile
            and abs(growth).max(where=growth > -np.inf, initial=0) > limbs.FAR
        ):
            raise limbs.Extreme
        return growth

    def _sweep(
        self,
        weights: Weights,
        transfers: Floats | None,
        first: Floats,
        block: Block,
        way: int,
    ) -> Floats:
        """Return the message that enters each row, going forwards (1) or backwards (-1)."""
        plan = self.plan

        def advance(messages: Floats, rows: Rows) -> Floats:
            steps = plan.steps if way == 1 else self._receding
            source = plan.crossed if way == 1 else adjoint_of(plan.outgoing)
            messages = messages.reshape(*self.shape, self.limbs, -1)
            if weights.crossings and way == 1:
                messages = weights.crossings.carried(messages, rows, way)
            values = {**weights.on_rows(rows), source: messages}
            messages = evaluate(plan, steps, values)[steps[-1].result]
            if weights.crossings and way == -1:
                messages = weights.crossings.carried(messages, rows, way)
            return messages.reshape(*first.shape, -1)

        if self.states == 1:
            messages = np.zeros((self.limbs, block.size))
        elif transfers is None:
            starts = block.bounds[:-1] if way == 1 else block.bounds[1:] - 1
            messages = by_steps(advance, first, starts, np.diff(block.bounds), way)
        else:
            restarts = np.zeros(block.size, bool)
            restarts[block.bounds[1:-1] - (way == 1)] = True
            transfers = transfers if way == 1 else transfers.swapaxes(0, 1)[..., ::-1]
            messages = by_scan(transfers, first, restarts[::way], self.operator)[..., ::way]
        return messages.reshape(*self.shape, self.limbs, -1)

    @cached_property
    def _receding(self) -> list[Contraction]:
        steps = (*self.plan.steps, *backward_steps(self.plan))
        return needed_steps(steps, [adjoint_of(self.plan.crossed)])

    def _marginals(self, values: Values, block: Block) -> dict[int, Floats]:
        """Return the contractions' marginals by number, as normalised logs, (limbs, rows, size)."""
        found = {}
        for number, step in enumerate(self.program.marginals):
            if step.operands:
                own = step._replace(operator=self.operator)
                logs = contract(self.plan, own, [values[tensor] for tensor in step.operands])
                logs = normalised(logs, self.operator)[0].reshape(-1, self.limbs, block.size)
                found[number] = logs.transpose(1, 2, 0)
        return found

    def _trace(
        self, job: Job, block: Block, values: Values, crossings: Crossings | None, state: int | None
    ) -> int:
        """Choose how each row would reach each outgoing state, then follow the choices back."""
        plan, rows = self.plan, np.arange(block.size)[:, None]
        uniforms = None if job.uniforms is None else job.uniforms[block.rows]
        every = unravel(np.arange(self.states), self.shape)
        chosen = dict(zip(plan.interface, every, strict=True))
        self._choose(plan.steps, values, chosen, rows, uniforms)
        pointers = self._flat(chosen, plan.crossed, (block.size, self.states)).tolist()

        ends = block.bounds[1:, None] - 1
        final: dict[Axis, Ints] = {}
        closed = evaluate(plan, plan.closing, dict(values))
        self._choose(
            plan.closing, closed, final, ends, None if uniforms is None else uniforms[:, ::-1]
        )
        lasts = self._flat(final, plan.outgoing, ends.shape)[:, 0].tolist()
        path, labels = [0] * block.size, np.zeros(block.size, np.intp)
        options = crossings.options(values[plan.incoming]) if crossings else []
        draw = sum(bool(step.eliminated) for step in plan.steps)
        for piece, current in enumerate(lasts if state is None else [state]):
            for row in range(block.bounds[piece + 1] - 1, block.bounds[piece] - 1, -1):
                path[row], current = current, pointers[row][current]
                if options:
                    uniform = None if uniforms is None else uniforms[row, draw]
                    current, labels[row] = walked_back(*options[row], current, uniform)
        labelled = self.program.crossing.ends.labelled if self.program.crossing else ()
        chosen.update(zip(labelled, unravel(labels[:, None], plan.shape(labelled)), strict=True))
        for output, axis in zip(job.outputs, self.program.traced, strict=True):
            states = np.broadcast_to(chosen[axis], (block.size, self.states))
            output[0, block.rows] = states[rows[:, 0], path]
        return current

    def _choose(
        self,
        steps: Sequence[Contraction],
        values: Values,
        chosen: dict[Axis, Ints],
        rows: Ints,
        uniforms: Floats | None,
    ) -> None:
        """Extend `chosen` to the axes that `steps` eliminate: the best states, or drawn ones."""
        for draw, step in enumerate(s for s in reversed(steps) if s.eliminated):
            shape = self.plan.shape(step.eliminated)
            options = unravel(np.arange(np.prod(shape))[:, None, None], shape)
            index = {**chosen, **dict(zip(step.eliminated, options, strict=True))}
            logs = reduce(
                np.add,
                (
                    values[t].swapaxes(-1, -2)[
                        (*(index[a] for a in t.axes), rows % values[t].shape[-1])
                    ]
                    for t in step.operands
                ),
            )
            logs = np.moveaxis(logs, -1, 0)
            if self.limbs > 1:
                logs = logs - limbs.eliminate(logs, "max")[:, None]
            logs = limbs.collapse(logs)
            if uniforms is None:
                picks = logs.argmax(axis=0)
            else:
                sums = np.exp(logs - logs.max(axis=0)).cumsum(axis=0)
                picks = (sums > uniforms[rows, draw] * sums[-1]).argmax(axis=0)
            chosen.update(zip(step.eliminated, unravel(picks, shape), strict=True))

    def _flat(self, chosen: dict[Axis, Ints], tensor: Tensor, shape: tuple[int, ...]) -> Ints:
        return ravel([chosen[axis] for axis in tensor.axes], self.plan.shape(tensor.axes), shape)
