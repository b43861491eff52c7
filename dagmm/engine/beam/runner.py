"""Run a program with a beam, and account for what it has dropped."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from dagmm.compiler import TILE, Axis
from dagmm.engine.banks import Totals, add_totals
from dagmm.engine.beam import Pruning, kernels
from dagmm.engine.beam.fans import Fans
from dagmm.engine.beam.lazy import Lazy
from dagmm.engine.beam.tokens import Tokens
from dagmm.engine.beam.weights import BlockWeights
from dagmm.engine.blocks import Block
from dagmm.engine.driver import drive
from dagmm.engine.jit import densities
from dagmm.engine.jit.code import Function, compiled
from dagmm.engine.method import Method
from dagmm.engine.program import Program
from dagmm.engine.runner import Job, Pass, Runner
from dagmm.errors import Undecided, Unsupported
from dagmm.support.arrays import Floats, Ints, logarithm, unravel

_MOST_TOKENS = 2**24  # in a block: 320 MB
_USUAL_CROWD = 64  # tokens a row to make room for at first
_MOST_ENTRIES = 2**22  # of the weights that are worked out for a block beforehand: 32 MB
_MOST_ARCS = 2**31  # that a block's tokens may follow, so that an interrupt is noticed soon
_USUAL_ROWS, _SHARE_ROWS = 4096, 512  # a block's fixed cost, and a thread's, are then small
_HUGE = 2.0**36  # nats. Beside a row's weight of this size, a float keeps five decimals
_MERGES: dict[str, kernels.Merge] = {"decode": "best", "sample": "draw"}


class _Crowded(Exception):
    """A block has too many tokens, so the job must begin again with shorter blocks."""


def searched(program: Program, job: Job, method: Method) -> tuple[Floats, Totals]:
    """Return what `drive` does, and raise the method's measures to those of this search."""
    beam, data = method.approximation, job.data
    assert isinstance(beam, Pruning)
    while True:
        with suppress(_Crowded):
            runner = BeamRunner(program, job, beam.width)
            scores, totals = drive(runner, program.query, job)
            break
    (peaks, kept, lost, dropped), starts = runner.tallies.T, data.bounds[:-1]
    for sequence in np.flatnonzero((scores == -np.inf) & (np.add.reduceat(dropped, starts) > 0)):
        row = starts[sequence] + np.argmin(kept[starts[sequence] :] > 0)
        raise Undecided(
            f"{beam!r} has lost every path at {data.locate(int(row))}. The data may be possible, "
            "by a path that it dropped. Widen the beam, or leave out approximate=."
        )
    if program.query.fragile and (huge := np.isfinite(peaks) & (abs(peaks) > _HUGE)).any():
        raise Unsupported(
            f"The log weights at {data.locate(int(huge.argmax()))} are so large that {beam!r} "
            "would lose the digits of all others. Check that row, or leave out approximate=."
        )
    left = np.add.reduceat(np.log1p(lost / kept.clip(1)), starts)
    found = {"pruned": -np.expm1(-left.max()).item(), "most_states": runner.most_states}
    method.quality.update({n: max(x, method.quality.get(n, 0)) for n, x in found.items()})
    return scores, totals


class BeamRunner(Runner):
    """See `Runner`. It serves one job, and a message is the states and logs of some tokens.

    Attributes:
        tallies: for each row: the log of its best state's weight, beside that of the row before;
            the weights kept and dropped, beside that best; and whether any state was dropped.
    """

    fewest_pieces, share_rows = 1, _SHARE_ROWS

    def __init__(self, program: Program, job: Job, width: float) -> None:
        crossing = program.crossing
        assert crossing
        self.program, self.plan, self.query = program, program.plan, program.query
        self._width, self._merge = width, _MERGES.get(self.query.kind, "sum")
        trellis = crossing.route(job.data, narrow=False).trellis
        self._fans, self._states = Fans.of(trellis), self.plan.size(self.plan.interface)
        if (key := (Lazy, program)) not in job.chain.memo:
            job.chain.memo[key] = Lazy(crossing, job.chain)
        self._lazy: Lazy = job.chain.memo[key]
        if Tokens not in program.memo:
            possible = np.flatnonzero(program.initial(self.plan.incoming.axes) == 0)
            program.memo[Tokens] = possible, np.zeros(len(possible))
        self.tallies, self.most_states = np.zeros((job.data.rows, 4)), 0

        banks = (bank for i, bank in enumerate(crossing.banks) if i != self._lazy.number)
        outputs = (crossing.banks[number] for number in program.crossed_outputs.values())
        held = sum(b.size for b in banks if not b.tabular) + sum(b.size for b in outputs)
        self._most_tokens = min(
            _MOST_TOKENS, _MOST_ARCS * self._states // (int(trellis.sizes.max()) + 1)
        )
        crowd = self._fans.crowds.setdefault(width, min(_USUAL_CROWD, self._states))
        # With room for the crowd to grow fourfold, a job seldom begins again.
        most = min(self._most_tokens // (4 * crowd), _MOST_ENTRIES // max(held, program.width))
        self.most_rows = max(1, most)
        self.block_rows = min(self.most_rows, _USUAL_ROWS)

    def weigh(self, job: Job, block: Block) -> BlockWeights:
        return BlockWeights(self.program, job, block, self._lazy)

    def forward(self, job: Job, block: Block, message: Any, weights: BlockWeights) -> Pass:
        states, logs = message or self.program.memo[Tokens]
        tokens = self._tokens(block, states, logs, weights)
        peaks, kept = self.tallies[block.rows].T[:2]
        firsts, lasts, sums = block.bounds[:-1], block.bounds[1:] - 1, logarithm(kept)
        scores, ends = np.add.reduceat(peaks, firsts), None
        if not weights.defined:
            scores[:] = np.nan
        elif block.ends and self._merge == "best":
            alive = kept[lasts] > 0
            maximised = tuple(a for a in self.plan.interface if a.name in self.query.maximised)
            ends, best = tokens.best(lasts[alive], self.plan, maximised)
            scores[alive] += best
        elif block.ends:
            scores += sums[lasts]
        if job.increments is not None:
            earlier = np.roll(sums, 1)
            earlier[firsts] = logarithm(np.exp(logs).sum()) if block.position else 0
            job.increments[0, block.rows] = peaks + sums - np.where(kept > 0, earlier, 0)
        if self.query.kind == "filter" and job.outputs:
            chosen, owners = tokens.of_rows(np.arange(block.size))
            own = tokens.logs[chosen] - sums[owners]
            self._write(job, block, tokens, own if self.query.logs else np.exp(own))
        last = slice(*tokens.starts[-2:])
        nbytes = sum(getattr(x, "nbytes", 0) for x in (*tokens, weights.arguments["weights"]))
        leaving = tokens.states[last].copy(), tokens.logs[last].copy()
        return Pass(block, scores, leaving, (weights, tokens, ends), nbytes)

    def backward(self, job: Job, done: Pass, message: Any, totals: Totals) -> Any:
        """Its message is the posterior of a row's tokens, or the place of one among them."""
        if self._merge != "sum":
            return self._trace(job, done, message)
        (weights, tokens, _), block, query = done.saved, done.block, self.query
        shares, ledger = np.zeros(tokens.starts[-1]), weights.ledger
        if block.ends or query.blind:
            rows = np.arange(block.size) if query.blind else block.bounds[1:] - 1
            times = job.multiples(block)[rows] if query.weighted else 1
            chosen, owners = tokens.of_rows(rows)
            scales = times / self.tallies[block.rows.start + rows, 1]
            shares[chosen] = np.exp(tokens.logs[chosen]) * scales[owners]
        else:
            shares[tokens.starts[-2] :] = message
        (counts, offsets), collects = ledger.counters(), query.kind == "expect"
        sums = np.zeros(self._lazy.coefficients.shape if collects else 0)
        own = {"token_shares": shares, "counts": counts, "count_offsets": offsets, "sums": sums}
        flags = {"carries": int(not query.blind), "collects": int(collects)}
        self._call(kernels.backward(), weights, tokens, own | flags)
        ledger.collect(counts, slice(0, block.size), totals, densities.collect)
        if collects:
            add_totals(totals, self._lazy.totals(sums))
        else:
            found = shares[tokens.starts[1] :]
            self._write(job, block, tokens, logarithm(found) if query.logs else found)
        return shares[: tokens.starts[1]]

    def _tokens(self, block: Block, states: Ints, logs: Floats, weights: BlockWeights) -> Tokens:
        """Run the forward kernel, and again with more room whenever that runs out."""
        fans, paths = self._fans, self._merge != "sum"
        kernel = kernels.forward("best or sum" if fans.sums else self._merge)
        own = {"width": np.array([self._width], float), "tallies": self.tallies[block.rows]}
        while True:
            crowd = fans.crowds[self._width]
            if block.size > 1 and block.size * crowd > self._most_tokens:
                raise _Crowded
            room = len(states) + block.size * crowd
            tokens = Tokens.room_for(room + TILE, block.size, states, logs, paths)
            if self._call(kernel, weights, tokens, own | {"room": room}) != kernels.NO_ROOM:
                break
            fans.crowds[self._width] = min(4 * crowd, self._states)
        self.most_states = max(int(np.diff(tokens.starts[1:]).max()), self.most_states)
        return tokens

    def _call(self, kernel: Function, weights: BlockWeights, tokens: Tokens, own: Any) -> int:
        named = {f"token_{name}": array for name, array in tokens._asdict().items()}
        with self._fans.scratch() as scratch:
            arguments = self._fans.arguments | weights.arguments | scratch | named | own
            return compiled(kernel)(kernel.ordered(arguments))

    def _write(self, job: Job, block: Block, tokens: Tokens, numbers: Floats) -> None:
        """Write the marginals of the interface, from a number for each of the rows' tokens."""
        chosen, logs = slice(tokens.starts[1], tokens.starts[-1]), self.query.logs
        rows = np.arange(block.size).repeat(np.diff(tokens.starts[1:]))
        for number, step in enumerate(self.program.marginals):
            if number not in self.program.crossed_outputs:
                output = job.outputs[number][0, block.rows]
                output.fill(-np.inf if logs else 0)
                cells = rows * output.shape[1] + tokens.cells(chosen, self.plan, step.result.axes)
                (np.logaddexp if logs else np.add).at(output.reshape(-1), cells, numbers)

    def _trace(self, job: Job, done: Pass, message: Any) -> int:
        (weights, tokens, ends), block, plan = done.saved, done.block, self.plan
        chosen, lasts = np.full(block.size, -1), block.bounds[1:] - 1
        if not block.ends:
            ends = tokens.starts[-2] + message
        elif job.uniforms is not None:
            ends = tokens.drawn(lasts, job.uniforms[block.rows.start + lasts, -1])
        chosen[lasts] = ends
        self._call(kernels.trace(), weights, tokens, {"chosen": chosen})
        labelled, codes = weights.ledger.crossing.ends.labelled, dict[Axis, Ints]()
        for axes, flat in [
            (plan.interface, tokens.states[chosen]),
            (labelled, self._fans.labels[tokens.ways[chosen] >> kernels.ARC_BITS]),
        ]:
            codes.update(zip(axes, unravel(flat, plan.shape(axes)), strict=True))
        for axis, output in zip(self.program.traced, job.outputs, strict=True):
            output[0, block.rows] = codes[axis]
        return int(tokens.ways[chosen[0]] & kernels.ORIGIN)
