"""Two ways to find the message that enters each row of a block, up to scale."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from dagmm.compiler import Contraction, Plan, Tensor
from dagmm.engine.einsum.contract import Values, evaluate, normalised, reduced, trusted
from dagmm.support.arrays import Floats, Ints, ravel, unravel

_STEPPED_ROWS = 4  # for so few, pairing takes more NumPy calls than it saves


def by_steps(
    advance: Callable[[Floats, Ints], Floats], first: Floats, starts: Ints, lengths: Ints, way: int
) -> Floats:
    """Advance all pieces together from their `starts`, one row at a time, `way` being 1 or -1."""
    order = np.argsort(-lengths, kind="stable")
    starts, lengths = starts[order], lengths[order]
    messages = np.empty((*first.shape, lengths.sum()))
    message = messages[..., starts] = first[..., None].repeat(len(starts), -1)
    for step, active in enumerate(np.searchsorted(-lengths, -np.arange(1, lengths[0]))):
        rows = starts[:active] + way * step
        message = normalised(advance(message[..., :active], rows), "max")[0]
        messages[..., rows + way] = message
    return messages


def transfer_matrices(plan: Plan, weights: Values, limbs: int, rows: int) -> Floats:
    """Return each row's weights between the interface's states, as (from, to, limbs, rows)."""
    steps, origins, targets = _opened(plan)
    values = evaluate(
        plan, steps, {**weights, Tensor(plan.incoming.name, ()): np.zeros((limbs, 1))}
    )
    states = plan.size(plan.interface)
    transfers = np.zeros((states, states, limbs, rows))
    transfers[:, :, -1] = -np.inf
    transfers[origins, targets] = values[steps[-1].result].reshape(len(origins), limbs, -1)
    return transfers


@lru_cache(maxsize=256)
def _opened(plan: Plan) -> tuple[list[Contraction], Ints, Ints]:
    """Return the steps without the incoming message, its axes kept, and where the result goes."""
    renamed, steps = {plan.incoming: Tensor(plan.incoming.name, ())}, []
    for step in plan.steps:
        if renamed.keys() & step.operands:
            axes = tuple(dict.fromkeys((*plan.incoming.axes, *step.result.axes)))
            renamed[step.result] = step.result._replace(axes=axes)
        result, *operands = (renamed.get(t, t) for t in (step.result, *step.operands))
        steps.append(Contraction(result, tuple(operands), step.operator))
    size = plan.size(axes)
    states = dict(zip(axes, unravel(np.arange(size), plan.shape(axes)), strict=True))
    origins, targets = (
        ravel([states[axis] for axis in end.axes], plan.shape(end.axes), (size,))
        for end in (plan.incoming, plan.outgoing)
    )
    return steps, origins, targets


def _products(earlier: Floats, later: Floats, operator: str) -> Floats:
    if operator == "sum" and len(earlier) > 2 and earlier.shape[2] == 1:
        left, right = (np.exp(x[:, :, 0].transpose(2, 0, 1), order="C") for x in (earlier, later))
        if trusted(products := left @ right, (earlier, later)):
            return np.log(products.transpose(1, 2, 0), order="C")[:, :, None]
    return reduced(earlier.swapaxes(0, 1)[:, :, None] + later[:, None], 1, operator)


def by_scan(transfers: Floats, first: Floats, restarts: NDArray[np.bool_], operator: str) -> Floats:
    """Multiply the matrices in pairs, so that NumPy is called only log(rows) times.

    The row after one marked in `restarts` begins again from `first`.
    """
    transfers = np.where(restarts, first[..., None], transfers)
    transfers = normalised(transfers, "max")[0]
    return _scan(transfers, first[..., None], restarts, operator)


def _scan(transfers: Floats, first: Floats, restarts: NDArray[np.bool_], operator: str) -> Floats:
    """Return every row's incoming message, by multiplying neighbouring transfers in pairs."""

    def carried(messages: Floats, rows: slice) -> Floats:
        # A restart's matrix has equal rows, and must not inherit an impossible past.
        messages = np.where(restarts[rows], 0.0, messages)
        products = messages[:, None] + transfers[..., rows]
        return normalised(reduced(products, 1, operator), "max")[0]

    count = len(restarts)
    messages = np.empty((*first.shape[:2], count))
    if count <= _STEPPED_ROWS:
        messages[..., :1] = first
        for row in range(count - 1):
            messages[..., row + 1, None] = carried(messages[..., row, None], slice(row, row + 1))
        return messages
    even, odd = slice(0, count - 1, 2), slice(1, None, 2)
    earlier = np.where(restarts[odd], 0.0, transfers[..., even])
    pairs = _products(earlier, transfers[..., odd], operator)
    pairs, paired = normalised(pairs, "max")[0], restarts[even] | restarts[odd]
    if count % 2:
        pairs = np.concatenate([pairs, transfers[..., -1:]], axis=-1)
        paired = np.append(paired, False)
    messages[..., ::2] = _scan(pairs, first, paired, operator)
    messages[..., odd] = carried(messages[..., even], even)
    return messages
