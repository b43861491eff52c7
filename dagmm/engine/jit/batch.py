"""One block's arrays, as the kernels take them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dagmm.engine.banks import Totals, add_totals
from dagmm.engine.blocks import Block
from dagmm.engine.jit import densities
from dagmm.engine.jit.arithmetic import SCALED
from dagmm.engine.jit.forward import EXTREME, early_slots
from dagmm.engine.jit.frame import TILE
from dagmm.engine.jit.tables import aligned
from dagmm.engine.program import Run, Underflow
from dagmm.engine.room import known_codes
from dagmm.support.arrays import Floats, Ints
from dagmm.support.limbs import ROUNDED, Extreme

if TYPE_CHECKING:
    from dagmm.engine.jit.runner import JitRunner

_ALWAYS = 2**62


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


class Batch:
    """A block's weights and lattice. Messages are (planes, pieces, states) arrays.

    Attributes:
        gentle: whether the weights span too little for a possible state to round to zero.
    """

    def __init__(self, runner: JitRunner, run: Run, block: Block) -> None:
        self.runner, self.run, self.block = runner, run, block
        self.arguments: dict[str, Any] = {"position": block.position}
        lowest = self._add_weights()
        self.gentle = sum(lowest.values()) > -SCALED.GENTLE_LOG_RANGE
        # On a sequence's first row, only the weights before the guard can have hidden a state.
        early = sum(lowest.get(slot, 0) for slot in early_slots(runner.plan))
        self._safe_rows = int(not block.position and early > -SCALED.GENTLE_LOG_RANGE)
        outputs = {f"out{i}": output for i, output in enumerate(run.outputs)}
        outputs |= {} if run.increments is None else {"increments": run.increments}
        self.arguments |= {name: x[:, block.rows].reshape(-1) for name, x in outputs.items()}
        # The rows of several limbs are not adjacent, so the kernel writes to a copy.
        self._copied = {name: x[:, block.rows] for name, x in outputs.items() if len(x) > 1}
        if run.uniforms is not None:
            self.arguments["uniforms"] = run.uniforms[block.rows].ravel()
        if runner.program.query.two_way:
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
        if runner.program.query.two_way and pieces.number:
            self._first_message[...] = start[:, 0]
        own: dict[str, Any] = {"start": start.ravel(), "scores": scores, "message": message.ravel()}
        own["exact_zeros"] = _ALWAYS if self.gentle and exact_zeros else self._safe_rows
        if failure := runner.forward_kernel(self.arguments | pieces._asdict() | own):
            raise Extreme if failure == EXTREME else Underflow
        for name, output in self._copied.items():
            output[...] = self.arguments[name].reshape(output.shape)
        return scores, message

    def backward(self, pieces: Pieces, start: Any, totals: Totals) -> Any:
        """Return the backward messages, or traced states, before joined pieces."""
        runner, arguments = self.runner, self.arguments | pieces._asdict()
        if runner.traces:
            state = start.repeat(pieces.number // start.shape[1], 1) if pieces.number else start
            runner.backward_kernel(arguments | {"state": state.ravel()})
            return state
        message = runner.zeros.repeat(start.shape[1], 1)
        arguments |= {"start": start.ravel(), "message": message.ravel()}
        if runner.program.query.kind == "smooth":
            runner.backward_kernel(arguments)
        else:
            self._count(arguments, pieces, totals)
        return message

    def _add_weights(self) -> dict[int, float]:
        """Add each slot's entries or weights, and return the log of its smallest scaled weight."""
        runner, arguments, data, rows = self.runner, self.arguments, self.run.data, self.block.rows
        lowest = dict(runner.tables.lowest) if runner.arithmetic is SCALED else {}
        for slot, bank in enumerate(runner.program.banks):
            if bank.table is not None:
                arguments[f"entries{slot}"] = bank.entries(data, rows)
                continue
            if self.run.powers:
                arguments[f"weights{slot}"] = bank.limbs(data, rows, self.run.powers).ravel()
                continue
            values, shifts, low = densities.weights(bank, data, rows, runner.arithmetic)
            arguments[f"weights{slot}"] = values
            if runner.arithmetic.shifted:
                arguments[f"shifts{slot}"], lowest[slot] = shifts, low
                if runner.program.query.fragile and shifts.min() < -ROUNDED:
                    raise Extreme
        for i, axis in enumerate(runner.narrowed):
            arguments[f"codes{i}"] = known_codes(runner.program, axis, data, rows)
        return lowest

    def _add_lattice(self) -> None:
        runner, plan, rows = self.runner, self.runner.plan, self.block.size
        used = (rows + 1) * runner.states
        if runner.narrowed:
            sizes = np.full(rows + 2, plan.usual_size(plan.interface))
            for i, axis in enumerate(runner.narrowed):
                if axis in plan.interface:
                    sizes[2:][self.arguments[f"codes{i}"] < 0] *= plan.sizes[axis.name]
            sizes[:2] = TILE, runner.states
            self.arguments["places"] = places = sizes.cumsum()
            used = int(places[-1]) - TILE
        length = used + -used % TILE + 2 * TILE
        self.arguments["lattice"] = aligned(runner.planes * length)
        lattice = self.arguments["lattice"].reshape(runner.planes, length)
        if runner.narrowed and runner.layout.sparse:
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
            elif bank.table is None:
                size = block.size * runner.plan.size(bank.tensor.axes)
                output = np.zeros(size) if runner.narrowed else np.empty(size)
            else:
                if slot not in totals:
                    totals[slot] = aligned(bank.table.size).reshape(bank.table.shape)
                    totals[slot].fill(0)
                output = totals[slot].reshape(-1) if cells is None else np.zeros(len(cells))
            arguments[f"out{slot}"] = output
        runner.backward_kernel(arguments)
        if not pieces.writes:
            return
        first = int(pieces.firsts[0]) if pieces.joined else 0
        stop = int(pieces.firsts[-1] + pieces.lengths[-1]) if pieces.joined else block.size
        rows = slice(block.rows.start + first, block.rows.start + stop)
        for slot, (bank, cells) in slots:
            output = arguments[f"out{slot}"]
            if bank.table is None:
                posterior = output.reshape(-1, *bank.shape)[first:stop]
                add_totals(totals, densities.collect(bank, self.run.data, rows, posterior))
            elif cells is not None:
                np.add.at(totals[slot].reshape(-1), cells, output)
