"""The dense potential: an array with a name for each axis."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dagmm.support.arrays import Floats, log_sum

Axes = Sequence[Hashable]


def align(array: NDArray[Any], own: Axes, axes: Axes) -> NDArray[Any]:
    """View an array whose last axes are `own` so that it broadcasts to `axes`, which hold them."""
    if own == axes:
        return array
    lead = array.ndim - len(own)
    order = [*range(lead), *(lead + own.index(axis) for axis in axes if axis in own)]
    return array.transpose(order)[(..., *(slice(None) if a in own else None for a in axes))]


def project(array: Floats, own: Axes, axes: Axes) -> Floats:
    """Sum an array whose last axes are `own` down to `axes`, in their order."""
    if own == axes:
        return array
    lead = array.ndim - len(own)
    summed = array.sum(tuple(lead + i for i, axis in enumerate(own) if axis not in axes))
    return align(summed, [axis for axis in own if axis in axes], axes)


class Dense(NamedTuple):
    """Log weights over named axes. Its methods are all that exact inference asks of a potential."""

    axes: tuple[Any, ...]
    logs: Floats

    def product(self, other: Dense) -> Dense:
        axes = tuple(dict.fromkeys((*self.axes, *other.axes)))
        return Dense(axes, align(self.logs, self.axes, axes) + align(other.logs, other.axes, axes))

    def eliminate(self, axes: Collection[Hashable], operator: str = "sum") -> Dense:
        """Sum these axes out, or maximise over them."""
        return self.project([axis for axis in self.axes if axis not in axes], operator)

    def project(self, axes: Axes, operator: str = "sum") -> Dense:
        """Eliminate all but these axes, and put them in this order."""
        gone = [axis for axis in self.axes if axis not in axes]
        logs = align(self.logs, self.axes, (*gone, *axes))
        return Dense(tuple(axes), log_sum(logs, len(gone), operator))

    def condition(self, states: Mapping[Any, int]) -> Dense:
        """Keep only the given state of each of some axes, which then go."""
        index = tuple(states.get(axis, slice(None)) for axis in self.axes)
        return Dense(tuple(axis for axis in self.axes if axis not in states), self.logs[index])

    def moments(self, axes: Axes) -> Floats:
        """Return the expected indicators of the states of `axes`: their probabilities."""
        return np.exp(self.project(axes).logs - self.project(()).logs)
