"""One block's arrays, as the kernels take them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dagmm.compiler import TILE
from dagmm.compiler.trellis.tiling import WIDE_TILE
from dagmm.engine.banks import Totals, add_totals
from dagmm.engine.blocks import LANES, Block
from dagmm.engine.jit import densities
from dagmm.engine.jit.code import SCALED
from dagmm.engine.jit.kernels.backward import counts_arcs
from dagmm.engine.jit.kernels.forward import EXTREME
from dagmm.engine.jit.trellis import TrellisBatch
from dagmm.engine.jit.workspace import aligned, aligned_zeros
from dagmm.engine.room import known_codes
from dagmm.engine.runner import Job, Underflow
from dagmm.support.arrays import Floats, Ints
from dagmm.support.limbs import ROUNDED, Extreme

if TYPE_CHECKING:
    from dagmm.engine.jit.runner import JitRunner

_ALWAYS = 2**62  # rows: more than any sequence has


class Carried(NamedTuple):
    """A message between blocks, and whether its zeros are surely not underflow."""

    numbers: Floats
    exact_zeros: bool


class Pieces(NamedTuple):
    """Runs of a block's rows, the longest first. The kernels' arguments have these names.

    Attributes:
        unfinished: how many of them, from the first, do not end their sequence.
        joined: whether they are parts of one sequence, each with a message of its own.
        writes: whether to write results, beside the messages.
    """

    firsts: Ints
    lengths: Ints
    number: int
    unfinished: int
    joined: bool
    writes: bool

    @classmethod
    def joined_at(cls, cuts: Ints, block: Block, writes: bool) -> Pieces:
        count, ends = len(cuts) - 1, block.ends and cuts[-1] == block.size
        return cls(cuts[:-1], cuts[1:] - cuts[:-1], count, count - int(ends), True, writes)

    @classmethod
    def trials(cls, firsts: Ints, length: int) -> Pieces:
        return cls(firsts, np.full(len(firsts), length), len(firsts), len(firsts), True, False)

    def shares(self, threads: int) -> list[int]:
        """Return where to cut them among some threads, into whole groups of like work."""
        groups = -(-self.number // LANES)
        if (threads := min(threads, groups)) < 2 or not self.writes:  # trials are short
            return [0, self.number]
        cuts = [groups * i // threads for i in range(1, threads)]
        if self.lengths[0] > self.lengths[-1] + 1 and groups > threads:
            work = self.lengths[::LANES].cumsum()
            cuts = work.searchsorted(work[-1] * np.arange(1, threads) / threads).clip(1).tolist()
        return [0, *(LANES * cut for cut in cuts), self.number]


class Batch:
    """A block's weights and lattice. Messages are (planes, pieces, states) arrays.

    Attributes:
        gentle: whether the weights span too little for a possible state to round to zero.
    """

    def __init__(self, runner: JitRunner, job: Job, block: Block) -> None:
        self.runner, self.job, self.block = runner, job, block
        self.tables = runner.tables(job.chain)
        self.arguments: dict[str, Any] = {"position": block.position, **runner.arguments}
        lowest = self._add_weights()
        self.trellis, crossed = runner.program.crossing and TrellisBatch(runner, job, block), 0.0
        if self.trellis:
            self._check_shifts(self.trellis.shifts)
            self.arguments |= self.trellis.arguments
            crossed = self.trellis.lowest
        self.gentle = sum(lowest, crossed) > -SCALED.GENTLE_LOG_RANGE
        # On a sequence's first row, only the weights before the guard can have hidden a state.
        early = sum(map(lowest.__getitem__, runner.early_slots), crossed)
        self._safe_rows = int(not block.position and early > -SCALED.GENTLE_LOG_RANGE)
        self._copied: dict[str, Floats] = {}
        for i, output in enumerate(job.outputs):
            self._add_output(f"out{i}", output)
        if job.increments is not None:
            self._add_output("increments", job.increments)
        if job.uniforms is not None:
            self.arguments["uniforms"] = job.uniforms[block.rows].ravel()
        if runner.program.query.weighted:
            self.arguments["multiples"] = job.multiples(block)
        if runner.keeps_lattice:
            self._add_lattice()

    @property
    def nbytes(self) -> int:
        return sum(getattr(value, "nbytes", 0) for value in self.arguments.values())

    def forward(
        self, pieces: Pieces, start: Floats, exact_zeros: bool = True
    ) -> tuple[Floats, Floats]:
        """Return each piece's score, and the last messages of joined ones."""
        runner, scores = self.runner, np.empty(pieces.number)
        message = runner.zeros.repeat(start.shape[1], 1)
        if runner.keeps_lattice and pieces.number:
            self._first_message[...] = start[:, 0]
        own: dict[str, Any] = {"start": start.ravel(), "scores": scores, "message": message.ravel()}
        own["exact_zeros"] = _ALWAYS if self.gentle and exact_zeros else self._safe_rows
        if failure := runner.forward_kernel(self, pieces, own):
            raise Extreme if failure == EXTREME else Underflow
        for name, output in self._copied.items():
            output[...] = self.arguments[name].reshape(output.shape)
        return scores, message

    def backward(self, pieces: Pieces, start: Any, totals: Totals) -> Any:
        """Return the backward messages, or traced states, before joined pieces."""
        runner = self.runner
        if runner.traces:
            state = start.repeat(pieces.number // start.shape[1], 1) if pieces.number else start
            runner.backward_kernel(self, pieces, {"state": state.ravel()})
            return state
        message = runner.zeros.repeat(start.shape[1], 1)
        arguments: dict[str, Any] = {"start": start.ravel(), "message": message.ravel()}
        if trellis := self.trellis if counts_arcs(runner.blueprint) else None:
            arguments |= trellis.counters()
        if runner.program.query.kind == "smooth":
            runner.backward_kernel(self, pieces, arguments)
        else:
            self._count(arguments, pieces, totals)
        if trellis and pieces.writes:
            own = self._written(pieces)
            trellis.ledger.collect(arguments["counts"], own, totals, densities.collect)
        return message

    def _written(self, pieces: Pieces) -> slice:
        """Return the pieces' rows, within the block."""
        if not pieces.joined:
            return slice(0, self.block.size)
        return slice(int(pieces.firsts[0]), int(pieces.firsts[-1] + pieces.lengths[-1]))

    def _check_shifts(self, shifts: Floats | None) -> None:
        checked = self.runner.arithmetic.shifted and self.runner.program.query.fragile
        if checked and shifts is not None and np.minimum.reduce(shifts) < -ROUNDED:
            raise Extreme

    def _add_output(self, name: str, output: Floats) -> None:
        own = output[:, self.block.rows]
        self.arguments[name] = own.reshape(-1)
        if len(own) > 1:  # the rows of several limbs are not adjacent, so that is a copy
            self._copied[name] = own

    def _add_weights(self) -> list[float]:
        """Add each slot's entries or weights, and return the log of its smallest scaled weight."""
        runner, arguments, data, rows = self.runner, self.arguments, self.job.data, self.block.rows
        lowest = self.tables.lowest.copy()
        for slot, bank in enumerate(runner.program.banks):
            if table := runner.program.tables.get(slot):
                arguments[f"entries{slot}"] = table.entries(data, rows)
                continue
            values, shifts, lowest[slot] = densities.weights(
                bank, self.job, rows, runner.arithmetic, runner.any_size
            )
            arguments[f"weights{slot}"], arguments[f"shifts{slot}"] = values, shifts
            self._check_shifts(shifts)
        for i, axis in enumerate(runner.plan.narrowed):
            arguments[f"codes{i}"] = known_codes(runner.program.known, axis, data, rows)
        return lowest

    def _add_lattice(self) -> None:
        """Make room for each row's message, with a margin of zeros that sparse terms may read."""
        runner, plan, rows = self.runner, self.runner.plan, self.block.size
        used = (rows + 1) * runner.states
        if runner.plan.narrowed:
            sizes = np.full(rows + 2, plan.usual_size(plan.interface))
            for i, axis in enumerate(runner.plan.narrowed):
                if axis in plan.interface:
                    sizes[2:][self.arguments[f"codes{i}"] < 0] *= plan.sizes[axis.name]
            sizes[:2] = TILE, runner.states
            self.arguments["places"] = places = sizes.cumsum()
            used = int(places[-1]) - TILE
        length = used + -used % TILE + TILE + WIDE_TILE
        self.arguments["lattice"] = aligned(runner.planes * length)
        lattice = self.arguments["lattice"].reshape(runner.planes, length)
        if runner.plan.narrowed and runner.blueprint.sparse:
            lattice.fill(0)
        lattice[:, :TILE] = lattice[:, TILE + used :] = 0
        self._first_message = lattice[:, TILE : TILE + runner.states]

    def _count(self, arguments: dict[str, Any], pieces: Pieces, totals: Totals) -> None:
        """Run the backward kernel, adding tables' counts to `totals` and collecting the rest."""
        runner, block = self.runner, self.block
        slots = list(enumerate(zip(runner.program.banks, runner.sparse_counts, strict=True)))
        for slot, (bank, cells) in slots:
            if not pieces.writes:
                output = np.empty(0)
            elif table := runner.program.tables.get(slot):
                if bank not in totals:
                    shape = table.table_shape
                    totals[bank] = aligned_zeros(shape[0] * bank.size).reshape(shape)
                output = totals[bank] if cells is None else np.zeros(len(cells))
            else:
                output = (np.zeros if runner.plan.narrowed else aligned)(block.size * bank.size)
            arguments[f"out{slot}"] = output
        runner.backward_kernel(self, pieces, arguments, [f"out{i}" for i in runner.program.tables])
        if not pieces.writes:
            return
        own = self._written(pieces)
        rows = slice(block.rows.start + own.start, block.rows.start + own.stop)
        for slot, (bank, cells) in slots:
            output = arguments[f"out{slot}"]
            if not bank.tabular:
                posterior = output.reshape(-1, *bank.shape)[own]
                add_totals(totals, densities.collect(bank, self.job, rows, posterior))
            elif cells is not None:
                np.add.at(totals[bank].reshape(-1), cells, output)
