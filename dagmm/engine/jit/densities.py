"""Turn log weights into an arithmetic's numbers, and collect a computed slot's sums."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dagmm.engine.banks import Bank, Product, Totals
from dagmm.engine.jit.code import LOGS, Arithmetic, Function, compiled
from dagmm.engine.jit.kernels import densities as kernels
from dagmm.engine.jit.kernels.densities import PITCH, ROWS, Shape
from dagmm.engine.runner import Job
from dagmm.potentials import Quadratic
from dagmm.support.arrays import Floats

_ALIGNED_ENTRIES = 1024  # below this, finding a cache line takes longer than crossing a few


class Weights(NamedTuple):
    """Rows, or a table's entries, as one flat array of an arithmetic's planes.

    Attributes:
        shifts: if the arithmetic is `shifted`, the log of each row's peak, which is divided out.
        lowest: the log of the smallest positive weight that is left.
    """

    values: Floats
    shifts: Floats | None = None
    lowest: float = 0.0


def aligned(size: int, make: Callable[[int], Floats] = np.empty) -> Floats:
    """Return a new array. A large one starts on a cache line, for whole loads."""
    if size < _ALIGNED_ENTRIES:
        return make(size)
    space = make(size + 8)
    return space[-space.__array_interface__["data"][0] // 8 % 8 :][:size]


def converted(logs: Floats, target: Arithmetic, *, by_row: bool) -> Weights:
    """Convert (rows, ...) logarithms. A block's are used up, and a table's are not."""
    count, flat, planes = len(logs), logs.reshape(-1), len(target.zero)
    if not target.shifted:
        return Weights(flat if planes == 1 else np.append(np.zeros((planes - 1) * flat.size), flat))
    lowered = flat if by_row else aligned(flat.size)
    values = lowered if planes == 1 else aligned(planes * flat.size)
    # Tables are few, so one kernel serves every size of them.
    kernel = kernels.conversion(flat.size // count if by_row else None, target)
    return _scaled(
        kernel, values, count, {"given": flat, "lowered": lowered, "size": flat.size // count}
    )


def weights(bank: Bank | Product, job: Job, rows: slice, target: Arithmetic) -> Weights:
    """Return the weights of some rows, for a slot that is no table."""
    if job.powers:
        return Weights(bank.limbs(job.chain, job.data, rows, job.powers).ravel())
    count = rows.stop - rows.start
    if isinstance(bank, Product):
        logs = np.zeros(count * bank.size)
        for each in bank.banks:
            if each.tabular:
                _between(kernels.gathering, each, job, rows, logs, each.table(job.chain))
            else:
                logs += weights(each, job, rows, LOGS).values
        return converted(logs.reshape(count, -1), target, by_row=True)
    if not (quadratic := bank.quadratic(job.chain)):
        return converted(bank.log_weights(job.chain, job.data, rows), target, by_row=True)
    shape, arguments = _quadratic_arguments(quadratic, job, rows)
    planes = len(target.zero)
    arguments["turned"] = aligned(planes * shape.states * PITCH)
    values = aligned(planes * count * shape.states)
    return _scaled(kernels.evaluation(shape, target), values, count, arguments)


def collect(bank: Bank | Product, job: Job, rows: slice, posterior: Floats) -> Totals:
    """Return what `Bank.collect` does, or a `Quadratic` term's sums."""
    if isinstance(bank, Product):
        found = (collect(each, job, rows, posterior) for each in bank.banks)
        return {key: total for totals in found for key, total in totals.items()}
    if bank.tabular:
        counts = np.zeros(bank.table_shape)
        _between(kernels.scattering, bank, job, rows, posterior, counts)
        return {bank: counts}
    if not (quadratic := bank.quadratic(job.chain)):
        return bank.collect(job.chain, job.data, rows, posterior)
    shape, arguments = _quadratic_arguments(quadratic, job, rows)
    sums = np.zeros(shape[:3])
    own = {"posterior": posterior, "turned": aligned(shape.states * PITCH), "sums": sums}
    _call(kernels.summation(shape), arguments | own)
    order = bank.state_order
    return {(bank.terms[0], "quadratic"): sums if order is None else sums[order.argsort()]}


def _call(function: Function, arguments: dict[str, Any]) -> None:
    compiled(function)(function.ordered(arguments))


def _scaled(kernel: Function, values: Floats, count: int, arguments: dict[str, Any]) -> Weights:
    shifts, lowest = np.empty(count), np.empty(1)
    _call(
        kernel, arguments | {"rows": count, "weights": values, "shifts": shifts, "lowest": lowest}
    )
    return Weights(values, shifts, lowest.item())


def _between(
    build: Callable[[int], Function],
    bank: Bank,
    job: Job,
    rows: slice,
    by_row: Floats,
    table: Floats,
) -> None:
    entries = bank.entries(job.data, rows)
    arguments = {"rows": len(entries), "entries": entries, "by_row": by_row, "table": table}
    _call(build(bank.size), arguments)


def _quadratic_arguments(
    quadratic: Quadratic, job: Job, rows: slice
) -> tuple[Shape, dict[str, Any]]:
    values, centre, pairs, coefficients = quadratic
    shape = Shape._make((*coefficients.shape, len(centre)))
    lines = 1 + shape.columns + shape.features + shape.states * shape.parts
    return shape, {
        "values": values(job.data, rows).ravel(),
        "rows": rows.stop - rows.start,
        "centre": centre,
        "pairs": pairs,
        "coefficients": coefficients.ravel(),
        "work": aligned(lines * ROWS),
    }
