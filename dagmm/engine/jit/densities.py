"""Turn log weights into an arithmetic's numbers, and collect a computed slot's sums."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from dagmm.engine.banks import Bank, Product, Totals
from dagmm.engine.chain import Chain
from dagmm.engine.jit.code import LOGS, Arithmetic, Function, compiled
from dagmm.engine.jit.kernels import densities as kernels
from dagmm.engine.jit.kernels.densities import Shape
from dagmm.engine.jit.team import together
from dagmm.engine.jit.workspace import aligned
from dagmm.engine.runner import Job
from dagmm.support.arrays import Floats, Ints

Form = tuple[Floats, Ints, Floats]
"""The centre, pairs and coefficients of a `Quadratic`."""


class Weights(NamedTuple):
    """Rows, or a table's entries, as one flat array of an arithmetic's planes.

    Attributes:
        shifts: if the arithmetic is `shifted`, the log of each row's peak, which is divided out.
        lowest: the log of the smallest positive weight that is left.
    """

    values: Floats
    shifts: Floats | None = None
    lowest: float = 0.0


def converted(logs: Floats, target: Arithmetic, any_size: bool = True) -> Weights:
    """Convert (rows, ...) logarithms, which are used up."""
    count, flat, planes = len(logs), logs.reshape(-1), len(target.zero)
    if not target.shifted:
        return Weights(flat if planes == 1 else np.append(np.zeros((planes - 1) * flat.size), flat))
    size, values = flat.size // count, flat if planes == 1 else aligned(planes * flat.size)
    kernel = kernels.conversion(None if any_size else size, target)
    shifts, lowest = aligned(count), np.empty(1)
    results = {"weights": values, "shifts": shifts, "lowest": lowest}
    call(kernel, {"given": flat, "size": size, "rows": count, **results})
    return Weights(values, shifts, lowest.item())


def weights(
    bank: Bank | Product, job: Job, rows: slice, target: Arithmetic, any_size: bool
) -> Weights:
    """Return the weights of some rows, for a slot that is no table."""
    if job.powers:
        return Weights(bank.limbs(job.chain, job.data, rows, job.powers).ravel())
    if isinstance(bank, Product):
        count = rows.stop - rows.start
        logs = np.zeros(count * bank.size)
        for each in bank.banks:
            if each.tabular:
                _between(
                    kernels.gathering(None if any_size else bank.size),
                    each,
                    job,
                    rows,
                    logs,
                    each.table(job.chain),
                )
            else:
                logs += weights(each, job, rows, LOGS, any_size).values
        return converted(logs.reshape(count, -1), target, any_size)
    if any_size or not (quadratic := bank.quadratic(job.chain)):
        logs = bank.log_weights(job.chain if any_size else _with_kernels(job.chain), job.data, rows)
        return converted(logs, target, any_size)
    return quadratic_weights(quadratic[1:], quadratic.values(job.data, rows), target, job.threads)


def collect(bank: Bank | Product, job: Job, rows: slice, posterior: Floats) -> Totals:
    """Return what `Bank.collect` does, or a `Quadratic` term's sums."""
    if isinstance(bank, Product):
        found = (collect(each, job, rows, posterior) for each in bank.banks)
        return {key: total for totals in found for key, total in totals.items()}
    if bank.tabular:
        counts = np.zeros(bank.table_shape)
        _between(kernels.scattering(bank.size), bank, job, rows, posterior, counts)
        return {bank: counts}
    if not (quadratic := bank.quadratic(job.chain)):
        return bank.collect(_with_kernels(job.chain), job.data, rows, posterior)
    sums = quadratic_sums(quadratic[1:], quadratic.values(job.data, rows), posterior, job.threads)
    return quadratic_totals(bank, sums)


def quadratic_totals(bank: Bank, sums: Floats) -> Totals:
    """Return the sums of a bank's `Quadratic` as its term collects them."""
    order = bank.state_order
    return {(bank.terms[0], "quadratic"): sums if order is None else sums[order.argsort()]}


def quadratic_weights(form: Form, values: Floats, target: Arithmetic, threads: int = 1) -> Weights:
    """Return the weights of some values under a `Quadratic`."""
    shape, arguments = _quadratic_arguments(form, values)
    space, shifts = aligned(len(target.zero) * len(values) * shape.states), aligned(len(values))
    arguments |= {"weights": space, "shifts": shifts}
    lowest = np.empty((threads, 1))
    _by_rows(kernels.evaluation(shape, target), arguments, len(values), "lowest", lowest)
    return Weights(space, shifts, min(lowest.tolist())[0])


def quadratic_sums(form: Form, values: Floats, posterior: Floats, threads: int = 1) -> Floats:
    """Return the posterior sum of each part's features, in the shape of the coefficients."""
    shape, arguments = _quadratic_arguments(form, values)
    arguments["posterior"], sums = posterior, np.empty((threads, *shape[:3]))
    _by_rows(kernels.summation(shape), arguments, len(values), "sums", sums)
    return np.add.reduce(sums)


def _by_rows(
    function: Function, arguments: dict[str, Any], rows: int, name: str, results: Floats
) -> None:
    """Share out a kernel's rows, a part for each of the `results`, which it takes by that name."""
    parts = []
    for part, arguments[name] in enumerate(results):
        arguments["first"] = rows * part // len(results)
        arguments["stop"] = rows * (part + 1) // len(results)
        parts.append(_with_spaces(function, arguments))
    together(compiled(function), parts)


def _with_kernels(chain: Chain) -> Chain:
    """Return the chain with each density that can be compiled in that form."""
    if (twin := chain.memo.get(_with_kernels)) is None:
        own = {place: getattr(each, "compiled", each) for place, each in chain.weights.items()}
        twin = chain.memo[_with_kernels] = Chain(chain.step, own)
    return twin


def call(function: Function, arguments: dict[str, Any]) -> None:
    """Run a kernel on arguments by name, with any working space that it needs."""
    compiled(function)(_with_spaces(function, arguments))


def _with_spaces(function: Function, arguments: dict[str, Any]) -> tuple[Any, ...]:
    for name, size in function.spaces.items():
        arguments[name] = aligned(size)
    return function.ordered(arguments)


def _between(
    kernel: Function,
    bank: Bank,
    job: Job,
    rows: slice,
    by_row: Floats,
    table: Floats,
) -> None:
    entries = bank.entries(job.data, rows)
    arguments = {"rows": len(entries), "entries": entries, "by_row": by_row, "table": table}
    call(kernel, arguments | {"size": bank.size})


def _quadratic_arguments(form: Form, values: Floats) -> tuple[Shape, dict[str, Any]]:
    centre, pairs, coefficients = form
    shape = Shape._make((*coefficients.shape, len(centre)))
    return shape, {
        "values": values.ravel(),
        "centre": centre,
        "pairs": pairs,
        "coefficients": coefficients.ravel(),
    }
