"""Tables that are mostly zeros, stored as the diagonals that are not.

The result is cut into tiles. A term multiplies a run of the other operand by a tile of weights, so
a band of any length costs one term a diagonal and tile, and no pattern costs more than a term for
each weight.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dagmm.arrays import Floats, Ints, ravel, unravel
from dagmm.compiler import Axis, Contraction, Plan, Scope, Tensor
from dagmm.engine.jit.frame import TILE


class Diagonals(NamedTuple):
    """A table's terms for one contraction.

    Attributes:
        starts: the first term of each entry and tile, and then the number of terms.
        at: where each term's run starts in the other operand.
        cells: (terms, TILE) flat places in the table, or -1 for a zero.
    """

    starts: NDArray[np.int32]
    at: NDArray[np.int32]
    cells: Ints


def diagonals(plan: Plan, step: Contraction, slot: Tensor, table: Floats) -> Diagonals:
    """Return the terms of `step`, whose operand `slot` has this (entries, ...) table of logs."""
    other = next(tensor for tensor in step.operands if tensor != slot)
    cells = np.flatnonzero(table > -np.inf)[:, None]
    entries, within = np.divmod(cells, plan.size(slot.axes))
    free = tuple(axis for axis in step.clique if axis not in slot.axes)
    states = _states(plan, slot.axes, within) | _states(plan, free, np.arange(plan.size(free)))
    shape = (len(cells), plan.size(free))
    target, origin = (_flat(plan, t.axes, states, shape) for t in (step.result, other))

    tiles = -(-plan.size(step.result.axes) // TILE)
    tile, lane = np.divmod(target, TILE)
    span = plan.size(other.axes) + TILE
    keys = ((entries * tiles + tile) * span + origin - lane + TILE).ravel()
    # Weights that differ only on axes of the table's own need separate terms.
    own = tuple(a for a in slot.axes if a not in other.axes and a not in step.result.axes)
    keys = keys * plan.size(own) + _flat(plan, own, states, shape).ravel()
    distinct, terms = np.unique(keys, return_inverse=True)
    packed = np.full((len(distinct), TILE), -1)
    packed[terms, lane.ravel()] = np.broadcast_to(cells, shape).ravel()
    owners, at = np.divmod(distinct // plan.size(own), span)
    starts = owners.searchsorted(np.arange(len(table) * tiles + 1))
    return Diagonals(starts.astype(np.int32), (at - TILE).astype(np.int32), packed)


def _states(plan: Plan, axes: Scope, flat: Ints) -> dict[Axis, Ints]:
    return dict(zip(axes, unravel(flat, plan.shape(axes)), strict=True))


def _flat(plan: Plan, axes: Scope, states: dict[Axis, Ints], shape: tuple[int, int]) -> Ints:
    return ravel([states[axis] for axis in axes], plan.shape(axes), shape)
