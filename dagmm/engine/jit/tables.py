"""A program's tables, in the arithmetic and layouts that its kernels read."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from math import log
from typing import Any

import numpy as np

from dagmm.compiler import Contraction
from dagmm.engine.banks import Bank
from dagmm.engine.jit.arithmetic import SCALED, Arithmetic
from dagmm.engine.jit.frame import Frame
from dagmm.engine.jit.sparse import Diagonals, sparse_steps
from dagmm.engine.program import Program
from dagmm.support.arrays import Floats

_ALIGNED_ENTRIES = 64


def aligned(size: int, make: Callable[[int], Floats] = np.empty) -> Floats:
    """Return a new array. A large one starts on a cache line, for whole loads."""
    if size < _ALIGNED_ENTRIES:
        return make(size)
    space = make(size + 8)
    return space[-space.__array_interface__["data"][0] // 8 % 8 :][:size]


@np.errstate(under="ignore", invalid="ignore")
def numbers(logs: Floats, arithmetic: Arithmetic) -> Floats:
    """Return log weights as one flat array of an arithmetic's planes."""
    result = aligned(len(arithmetic.zero) * logs.size)
    planes = result.reshape(-1, *logs.shape)
    if not arithmetic.shifted:
        planes[:-1], planes[-1] = 0, logs
    elif arithmetic is SCALED:
        np.exp(logs, out=planes[0, ...])
    else:
        planes[1] = exponents = np.rint(logs / log(2))
        planes[0] = np.exp(np.fmin(np.fmax(logs - exponents * log(2), -1), 1))
    return result


class Tables:
    """What a program's kernels read on every block."""

    def __init__(self, program: Program) -> None:
        self.program = program.borrowed()
        self.plan = program.plan

    @cached_property
    def shifts(self) -> dict[int, Floats]:
        """For each table, the peak of each entry. Entries are scaled to a peak of one."""
        return {
            slot: np.maximum(bank.table.reshape(len(bank.table), -1).max(axis=1), -1e308)
            for slot, bank in enumerate(self.program.banks)
            if bank.table is not None
        }

    @cached_property
    def lowest(self) -> dict[int, float]:
        """For each table, the log of its smallest positive scaled weight."""
        return {slot: x.min(where=x > -np.inf, initial=0) for slot, x in self._scaled.items()}

    @cached_property
    def sparse(self) -> dict[Contraction, Diagonals]:
        """The contractions that are cheaper without their table's zeros."""
        both_ways = self.program.query.kind in ("smooth", "expect")
        return {
            step: terms
            for bank in self.with_zeros
            for step, terms in sparse_steps(self.plan, bank, both_ways).items()
        }

    @cached_property
    def with_zeros(self) -> list[Bank]:
        """The banks whose usual entries rule something out."""
        return [b for b in self.program.banks if b.table is not None and b.usual.min() == -np.inf]

    def arguments(self, frame: Frame) -> dict[str, Any]:
        """Return the arguments of a rendered kernel that are the same for every block."""
        arithmetic, plan = frame.layout.arithmetic, self.plan
        found: dict[str, Any] = {}
        if arithmetic.shifted:
            found = {f"shifts{slot}": shifts for slot, shifts in self.shifts.items()}
        for name, (slot, axes) in frame.tables.items():
            order = [0, *(1 + plan.slots[slot].axes.index(axis) for axis in axes)]
            found[name] = numbers(self._logs(slot, arithmetic).transpose(order), arithmetic)
        for name, step in frame.sparse_tables.items():
            starts, at, cells = self.sparse[step]
            slot = next(i for i, tensor in enumerate(plan.slots) if tensor in step.operands)
            logs = np.where(cells < 0, -np.inf, self._logs(slot, arithmetic).ravel()[cells])
            found |= {name: numbers(logs, arithmetic), f"{name}_starts": starts, f"{name}_at": at}
        return found

    def _logs(self, slot: int, arithmetic: Arithmetic) -> Floats:
        table = self.program.banks[slot].table
        assert table is not None
        return self._scaled[slot] if arithmetic.shifted else table

    @cached_property
    def _scaled(self) -> dict[int, Floats]:
        tables: list[Any] = [bank.table for bank in self.program.banks]
        return {slot: (tables[slot].T - shifts).T for slot, shifts in self.shifts.items()}
