"""Turn a slot's computed log weights into an arithmetic's numbers, and collect its sums."""

from __future__ import annotations

from typing import Any

import numpy as np

from dagmm.engine.banks import Bank, Totals
from dagmm.engine.jit.arithmetic import LOGS, Arithmetic
from dagmm.engine.jit.cache import compiled
from dagmm.engine.jit.density_kernels import PITCH, ROWS, Shape, conversion, evaluation, summation
from dagmm.engine.jit.source import Rendered
from dagmm.engine.jit.tables import aligned
from dagmm.support.arrays import Floats


def weights(bank: Bank, data: Any, rows: slice, target: Arithmetic) -> tuple[Floats, Floats, float]:
    """Return the rows' weights, each row's shift, and the log of the smallest positive weight.

    Each row is scaled to a peak of about one, unless the numbers are logarithms.
    """
    count, planes = rows.stop - rows.start, len(target.zero)
    shifts, lowest = np.empty(count), np.zeros(1)
    if bank.quadratic:
        shape, arguments = _quadratic_arguments(bank, data, rows)
        values = aligned(planes * count * shape.states)
        arguments["turned"] = aligned(planes * shape.states * PITCH)
        kernel = evaluation(shape, target)
    else:
        values = logs = bank.log_weights(data, rows).reshape(-1)
        if target is LOGS:
            return logs, shifts, 0.0
        values = logs if planes == 1 else aligned(planes * len(logs))
        kernel, arguments = conversion(len(logs) // count, target), {"given": logs, "rows": count}
    _call(kernel, arguments | {"weights": values, "shifts": shifts, "lowest": lowest})
    return values, shifts, float(lowest[0])


def collect(bank: Bank, data: Any, rows: slice, posterior: Floats) -> Totals:
    """Return what `Bank.collect` does, or a `Quadratic` term's sums."""
    if not bank.quadratic:
        return bank.collect(data, rows, posterior)
    shape, arguments = _quadratic_arguments(bank, data, rows)
    sums = np.zeros(shape[:3])
    own = {"posterior": posterior.ravel(), "turned": aligned(shape.states * PITCH)}
    _call(summation(shape), arguments | own | {"sums": sums.ravel()})
    return {(bank.terms[0], "quadratic"): sums[np.argsort(bank.state_order)]}


def _call(rendered: Rendered, arguments: dict[str, Any]) -> None:
    compiled(rendered)(*[arguments[name] for name, _ in rendered.arguments])


def _quadratic_arguments(bank: Bank, data: Any, rows: slice) -> tuple[Shape, dict[str, Any]]:
    assert bank.quadratic
    values, centre, (left, right), coefficients = bank.quadratic
    shape = Shape._make((*coefficients.shape, len(centre)))
    lines = 1 + shape.columns + shape.features + shape.states * shape.parts
    return shape, {
        "values": values(data, rows).ravel(),
        "rows": rows.stop - rows.start,
        "centre": centre,
        "left": left,
        "right": right,
        "coefficients": coefficients.ravel(),
        "work": aligned(lines * ROWS),
    }
