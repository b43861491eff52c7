"""The dense potential: an array with a name for each axis.

`Dense` holds logarithms, which inference needs because long products underflow. `WeightTable`
holds the weights themselves, as a model stores them and as proofs compare them. Both, and the
engines' bare arrays, line their axes up by `align`.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import lru_cache
from math import prod
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dagmm.support import limbs
from dagmm.support.arrays import Floats, log_sum
from dagmm.support.limits import check_entries

Axes = Sequence[Hashable]
_size = attrgetter("logs.size")
_LARGE = 400  # entries, from which a matrix product repays the reshaping that it needs
_SAFE_RANGE = 600  # nats; floats underflow at 708


def align(array: NDArray[Any], own: Axes, axes: Axes) -> NDArray[Any]:
    """View an array whose last axes are `own` so that it broadcasts to `axes`, which hold them."""
    if own == axes:
        return array
    order, index = _view(tuple(map(axes.index, own)), len(axes), array.ndim - len(own))
    return (array.transpose(order) if order else array)[index]


@lru_cache(maxsize=4096)
def _view(places: tuple[int, ...], count: int, lead: int) -> tuple[list[int], tuple[Any, ...]]:
    """Return the transposition, if any, and the index that put axes at `places` of `count`."""
    order = [*range(lead), *(lead + places.index(place) for place in sorted(places))]
    order = [] if order == sorted(order) else order
    return order, (..., *(slice(None) if place in places else None for place in range(count)))


def project(array: Floats, own: Axes, axes: Axes) -> Floats:
    """Sum an array whose last axes are `own` down to `axes`, in their order."""
    if own == axes:
        return array
    lead = array.ndim - len(own)
    summed = array.sum(tuple(lead + i for i, axis in enumerate(own) if axis not in axes))
    return align(summed, [axis for axis in own if axis in axes], axes)


class Dense(NamedTuple):
    """Log weights over named axes. Its methods are all that exact inference asks of a potential.

    Logarithms too large to add may be cut into limbs (`support.limbs`), along an unnamed first
    axis. Potentials that are multiplied must have the same limbs.
    """

    axes: tuple[Any, ...]
    logs: Floats

    def product(self, other: Dense) -> Dense:
        return product((self, other))

    def eliminate(self, axes: Collection[Hashable], operator: str = "sum") -> Dense:
        """Sum these axes out, or maximise over them."""
        return self.project([axis for axis in self.axes if axis not in axes], operator)

    def project(self, axes: Axes, operator: str = "sum") -> Dense:
        """Eliminate all but these axes, and put them in this order."""
        gone = [axis for axis in self.axes if axis not in axes]
        logs = align(self.logs, self.axes, (*gone, *axes))
        if logs.ndim == len(self.axes):
            return Dense(tuple(axes), log_sum(logs, len(gone), operator))
        flat = logs.reshape(len(logs), -1, *logs.shape[1 + len(gone) :])
        return Dense(tuple(axes), limbs.eliminate(flat, operator))

    def condition(self, states: Mapping[Any, int]) -> Dense:
        """Keep only the given state of each of some axes, which then go."""
        index = (..., *[states.get(axis, slice(None)) for axis in self.axes])
        return Dense(tuple([axis for axis in self.axes if axis not in states]), self.logs[index])

    def moments(self, axes: Axes) -> Floats:
        """Return the expected indicators of the states of `axes`: their probabilities."""
        kept = self if axes == self.axes else self.project(axes)
        plain = kept.logs.ndim == len(axes)
        weights = np.exp(kept.logs - kept.logs.max() if plain else kept.from_peak(axes))
        return weights / weights.sum()

    def from_peak(self, axes: Axes) -> Floats:
        """Return ordinary logarithms, less their maximum over `axes`. They are NaN if all zero."""
        peak = self.eliminate(axes, "max")
        logs = self.logs - align(peak.logs, peak.axes, self.axes)
        return logs if logs.ndim == len(self.axes) else limbs.collapse(logs)


def product(potentials: Sequence[Dense], first: Axes = ()) -> Dense:
    """Multiply potentials. The axes `first` lead in the result."""
    axes = tuple(first)
    for own, _ in potentials:
        for axis in own:
            if axis not in axes:
                axes += (axis,)
    if len(potentials) > 2:  # the small ones meet each other before they are spread out
        potentials = sorted(potentials, key=_size)
    total = None
    for own, logs in potentials:
        logs = logs if own == axes else align(logs, own, axes)
        total = logs if total is None else total + logs
    return Dense(axes, np.asarray(0.0 if total is None else total))


def sum_product(potentials: Sequence[Dense], axis: Hashable) -> Dense:
    """Multiply potentials that all have `axis`, and sum it out."""
    if potentials[0].logs.ndim > len(potentials[0].axes):  # in limbs
        return product(potentials).eliminate([axis])
    if len(potentials) > 1 and max(map(_size, potentials)) >= _LARGE:
        *others, largest = sorted(potentials, key=_size)
        potentials = [product(others), largest]
        ranges = [x.max() - x.min(initial=np.inf, where=x > -np.inf) for _, x in potentials]
        if 0 <= sum(ranges) < _SAFE_RANGE:
            return _matrix_product(potentials, axis)
    axes, logs = product(potentials, (axis,))
    return Dense(axes[1:], log_sum(logs, 1))


@np.errstate(divide="ignore")
def _matrix_product(pair: Sequence[Dense], axis: Hashable) -> Dense:
    """Sum an axis out of two potentials outside the logarithms, which must not underflow."""
    shared = [a for a in pair[0].axes if a != axis and a in pair[1].axes]
    sizes = {a: size for axes, logs in pair for a, size in zip(axes, logs.shape, strict=True)}
    kept, matrices, scale = list(shared), [], 0.0
    for axes, logs in pair:
        own, peak = [a for a in axes if a != axis and a not in shared], logs.max()
        weights = align(np.exp(logs - peak), axes, (*shared, axis, *own))
        matrices.append(weights.reshape(prod(sizes[a] for a in shared), sizes[axis], -1))
        kept, scale = kept + own, scale + peak
    logs = np.log(matrices[0].mT @ matrices[1]).reshape([sizes[a] for a in kept]) + scale
    return Dense(tuple(kept), logs)


class WeightTable(NamedTuple):
    """Weights over named axes. A conditional distribution has its child's axis last.

    Axes that share a name are one variable, so only their diagonal counts.
    """

    axes: tuple[Any, ...]
    values: NDArray[Any]

    def over(self, axes: Axes) -> NDArray[Any]:
        """Return a view along `axes`, which include its own. The others have length 1."""
        own = list(dict.fromkeys(self.axes))
        diagonal = np.einsum(self.values, [*map(own.index, self.axes)], range(len(own)))
        return align(np.asarray(diagonal), own, axes)


def contract(tables: Sequence[WeightTable], axes: Axes) -> Floats:
    """Return the product of the tables, summed over all but `axes`. Absent ones have length 1."""
    import opt_einsum

    numbers: dict[Hashable, int] = {}
    operands: list[Any] = [np.ones(()), []]
    for table in tables:
        operands += [table.values, [numbers.setdefault(axis, len(numbers)) for axis in table.axes]]
    present = tuple(axis for axis in axes if axis in numbers)
    operands.append([numbers[axis] for axis in present])
    path, cost = opt_einsum.contract_path(*operands, optimize="greedy")
    check_entries(int(cost.largest_intermediate), "A product of tables", "Use fewer labels.")
    return align(np.asarray(opt_einsum.contract(*operands, optimize=path)), present, axes)
