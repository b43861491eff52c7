"""Contractions of log tensors. Each array has its tensor's axes, its limbs, and a batch axis."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce
from math import prod
from typing import Any

import numpy as np

from dagmm.compiler import Contraction, Plan, Tensor
from dagmm.support import limbs
from dagmm.support.arrays import LOWEST, Floats, log_sum

Values = dict[Tensor, Floats]

_CHUNK_ENTRIES = 2**22  # 32 MB: a larger clique is summed a slice at a time
_BLAS_ENTRIES = 512  # from here a matrix product repays the exponentials around it
_TRUSTED = 1e-280  # what underflows is 1e-28 of a sum this large


def reduced(array: Floats, count: int, operator: str = "sum") -> Floats:
    """Do what `log_sum` does, to an array that may have several limbs."""
    if array.shape[-2] == 1 or not count:
        return log_sum(array, count, operator)
    flat = array.reshape(-1, *array.shape[count:])
    return np.moveaxis(limbs.eliminate(np.moveaxis(flat, -2, 0), operator), 0, -2)


def collapsed(array: Floats) -> Floats:
    """Return ordinary logarithms, without the axis of limbs."""
    return limbs.collapse(np.moveaxis(array, -2, 0))


def normalised(array: Floats, operator: str = "sum") -> tuple[Floats, Floats]:
    """Return a log array scaled to a total of one in each batch, and the totals."""
    total = reduced(array, array.ndim - 2, operator)
    return array - np.maximum(total, LOWEST), total


def evaluate(plan: Plan, steps: Iterable[Contraction], values: Values) -> Values:
    """Run `steps` in order, adding each result to `values`."""
    for step in steps:
        values[step.result] = contract(plan, step, [values[tensor] for tensor in step.operands])
    return values


def contract(plan: Plan, step: Contraction, operands: Sequence[Floats]) -> Floats:
    """Run one contraction in logarithms: through BLAS if that is safe, or else in chunks."""
    views, count, shape, size = _layout(plan, step)
    plain = len(operands) == 2 and operands[0].shape[-2] == 1
    if size >= _BLAS_ENTRIES and count and step.operator == "sum" and plain:
        result = _by_einsum(step, operands)
        if result is not None:
            return _filled(result, shape)
    spread = [x.transpose(order)[new] for x, (order, new) in zip(operands, views, strict=True)]
    if size <= _CHUNK_ENTRIES or not count:
        return _filled(reduced(reduce(np.add, spread), count, step.operator), shape)

    def combine(*pair: Floats) -> Floats:
        return reduced(np.stack(pair), 1, step.operator)

    parts = (
        reduced(reduce(np.add, (x[i % len(x)] for x in spread)), count - 1, step.operator)
        for i in range(plan.sizes[step.eliminated[0].name])
    )
    return _filled(reduce(combine, parts), shape)


def _filled(result: Floats, shape: tuple[int, ...]) -> Floats:
    """Broadcast over the axes that no operand had."""
    if result.shape[:-2] == shape:
        return result
    return np.broadcast_to(result, (*shape, *result.shape[-2:]))


@lru_cache(maxsize=4096)
def _layout(plan: Plan, step: Contraction) -> tuple[list[Any], int, tuple[int, ...], int]:
    """Return how to view each operand on the clique, with the eliminated axes first."""
    clique = (*step.eliminated, *step.result.axes)
    views = [
        (
            [*(tensor.axes.index(a) for a in clique if a in tensor.axes), -2, -1],
            tuple(slice(None) if a in tensor.axes else None for a in clique),
        )
        for tensor in step.operands
    ]
    return views, len(step.eliminated), plan.shape(step.result.axes), plan.size(clique)


def trusted(result: Floats, factors: Iterable[Floats]) -> bool:
    """Whether sums of products of probabilities, given as logs of at most 0, have lost nothing."""
    smallest = (np.exp(x.min(where=x > -np.inf, initial=0)) for x in factors)
    return bool(result.min() >= _TRUSTED or prod(smallest) >= _TRUSTED)


def _by_einsum(step: Contraction, operands: Sequence[Floats]) -> Floats | None:
    """Contract as probabilities, which BLAS can do, unless that might have lost an entry."""
    number = {axis: i for i, axis in enumerate(step.clique)}
    batch = [len(number)]
    scaled, shift = [], np.zeros(1)
    arguments: list[Any] = []
    for tensor, array in zip(step.operands, operands, strict=True):
        logs, peak = normalised(array, "max")
        logs, shift = logs[..., 0, :], shift + peak[0]
        scaled.append(logs)
        axes = [number[axis] for axis in tensor.axes]
        shared = array.shape[-1] == 1
        arguments += [np.exp(logs[..., 0]), axes] if shared else [np.exp(logs), axes + batch]
    present = {axis for tensor in step.operands for axis in tensor.axes}
    output = [number[a] for a in step.result.axes if a in present] + batch * (len(shift) > 1)
    result = np.einsum(*arguments, output, optimize=True)
    if not trusted(result, scaled):
        return None
    result = np.log(result if len(shift) > 1 else result[..., None]) + shift
    return result[(*(slice(None) if a in present else None for a in step.result.axes), None)]
